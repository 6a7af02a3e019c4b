"""`python -m tallymark` is the `tallymark` command."""

from tallymark.cli.main import main

main()
