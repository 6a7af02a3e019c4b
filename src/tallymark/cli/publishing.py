"""The commands that send things to the team server that the environment names."""

import os
from typing import Any

import click

from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.errors import UsageError
from tallymark.core.run import LATEST, PUBLISHED
from tallymark.core.values import count
from tallymark.reports.text import printable
from tallymark.scorers.parsing import load_scorers


@click.group()
def publish() -> None:
    """Share with the team server of TALLYMARK_URL and TALLYMARK_API_KEY. Safe to repeat."""


@publish.command("run")
@click.argument("run", default=LATEST)
@click.option("--name", metavar="NAME", help="The run's name there.  [default: its own]")
@options.db
def publish_run(run: str, name: str | None, db: str | None) -> None:
    """Publish a stored RUN, or the latest one."""
    from tallymark.runs.verdicts import load_run

    say(printable(f"Published {load_run(run, db=db).publish(name)}"))


@publish.command("dataset")
@click.argument("file")
@click.option("--name", metavar="NAME", help="[default: the file's, without its ending]")
@options.reading
def publish_dataset(file: str, name: str | None, **rest: Any) -> None:
    """Publish the cases of a FILE as a dataset's next version."""
    from tallymark.datasets.dataset import Dataset

    cases = Dataset.load(file, **options.how_to_read(rest))
    shared = cases.publish(name or os.path.splitext(os.path.basename(file))[0])
    say(printable(f"Published {count(len(shared), 'case')} as {PUBLISHED}{shared.info.label}"))


@publish.command("scorer")
@click.argument("scorer")
@click.option("--name", metavar="NAME", help="[default: the scorer's own]")
def publish_scorer(scorer: str, name: str | None) -> None:
    """Publish the settings of a built-in SCORER, written as in --scorers."""
    from tallymark.scorers.resolving import resolve

    if len(found := load_scorers([scorer])) != 1:
        raise UsageError("Publish one scorer at a time.")
    one = resolve(found[0])
    say(printable(f"Published {PUBLISHED}{name or one.name}@{one.publish(name)}"))
