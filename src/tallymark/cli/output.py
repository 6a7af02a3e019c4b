"""Prints results, with colour where there is a terminal."""

import re

import click

from tallymark.core.values import for_stdout

_VERDICTS = r"(?m)^(?:Gate: )?(PASSED|FAILED|REGRESSED|ERRORED|INVALID)\b"
_COLOURS = {"PASSED": "green", "FAILED": "red", "REGRESSED": "red"}


def say(block: str) -> None:
    """Print a block of a report, and colour the words of ours that start its lines."""
    click.echo(re.sub(_VERDICTS, _coloured, for_stdout(block)))


def _coloured(found: re.Match[str]) -> str:
    return click.style(found[0], fg=_COLOURS.get(found[1], "yellow"), bold=True)
