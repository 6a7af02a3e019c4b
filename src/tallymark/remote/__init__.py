"""The way to a team server."""
