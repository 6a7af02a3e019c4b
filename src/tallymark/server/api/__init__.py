"""The JSON API, and the intake of traces."""
