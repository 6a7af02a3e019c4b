"""The `tallymark` command."""
