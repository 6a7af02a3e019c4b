"""Turns trials into results: calls the agent, then the scorers, many cases at a time."""
