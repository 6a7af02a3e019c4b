"""Reads what agents say and do: chat messages, frameworks' results, and the steps of traces."""
