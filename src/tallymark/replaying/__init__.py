"""Runs a stored trace again, from any of its steps."""
