"""The options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tallymark.analysis.trust import MAX_SKIP_RATE
from tallymark.store.cache import DEFAULT_DAYS
from tallymark.workflows.references import pairs

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make one decorator of several options."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


db = click.option(
    "--db", metavar="PATH|URL", help="The store.  [default: TALLYMARK_DB, else .tallymark/local.db]"
)
reading = together(
    click.option(
        "--column",
        multiple=True,
        metavar="FIELD=COLUMN",
        help="The file's name for a field, such as input=Question. May be repeated.",
    ),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet, if several have cases."),
    click.option("--encoding", metavar="NAME", help="The file's encoding, if it is read wrongly."),
)


def how_to_read(given: dict[str, Any]) -> dict[str, Any]:
    """Take the options of `reading` out of those `given`, as the keywords of `Dataset.load`."""
    columns = pairs(given.pop("column"), "input=Question")
    return {"columns": columns, "sheet": given.pop("sheet"), "encoding": given.pop("encoding")}


backend = click.option(
    "--backend",
    type=click.Choice(["local", "ray"]),
    default="local",
    help="ray: on the cluster of RAY_ADDRESS, else on this machine's cores.  [default: local]",
)
validity = together(
    click.option(
        "--max-error-rate",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="The share of cases that may error before the run is invalid.  [default: 0]",
    ),
    click.option(
        "--max-skip-rate",
        type=float,
        default=MAX_SKIP_RATE,
        metavar="SHARE",
        help="The share of its cases that a scorer may skip before the run is invalid.  "
        f"[default: {MAX_SKIP_RATE}]",
    ),
)
show = click.option(
    "--show",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    help="How many of the worst cases to show.  [default: 5]",
)
against = together(
    click.option(
        "--tolerance",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="How far a scorer's pass rate may drop from the baseline's.  [default: 0]",
    ),
    click.option(
        "--allow-changes",
        is_flag=True,
        help="Judge by the cases and scorers that both runs have, whatever else has changed.",
    ),
)
reports = together(
    click.option("--json", metavar="FILE", help="Write the gate, rates and cases as JSON."),
    click.option("--junit", "xml", metavar="FILE", help="Write them as JUnit XML."),
    click.option("--markdown", "md", metavar="FILE", help="Write a report for a pull request."),
    click.option("--html", metavar="FILE", help="Write a page that needs no other file."),
    click.option("--csv", metavar="FILE", help="Write a row for each trial."),
)
gate = together(
    click.option(
        "--fail-under",
        multiple=True,
        metavar="METRIC=MIN",
        help="Exit 1 if overall.pass_rate, cases.pass_rate, a scorer's NAME or NAME.avg_score "
        "is under MIN. May be repeated.",
    ),
    click.option(
        "--baseline",
        metavar="RUN|FILE",
        help="Exit 1 on a regression from this run: its id or name, an export, or platform:NAME.",
    ),
    against,
    validity,
    reports,
    show,
)
carrying_out = together(
    click.option("--judge", metavar="PROVIDER:MODEL", help="The model for judges that have none."),
    click.option("--cache/--no-cache", default=True, help="Use the judge cache.  [default: on]"),
    click.option(
        "--cache-days",
        type=float,
        default=DEFAULT_DAYS,
        metavar="DAYS",
        help=f"Use no cached reply that is older.  [default: {DEFAULT_DAYS:g}]",
    ),
    click.option(
        "--check-judges/--no-check-judges",
        default=True,
        help="Show wrong answers to a judge that passes nearly everything.  [default: on]",
    ),
    click.option("--max-cost-usd", type=float, metavar="USD", help="Stop once this is spent."),
    backend,
    click.option("--persist/--no-persist", default=True, help="Store the run.  [default: on]"),
)
scoring = together(
    click.option(
        "--scorers",
        multiple=True,
        metavar="LIST",
        help="Names and file.py:name references, with commas between and arguments in brackets: "
        "'contains,length_between(max_len=80),checks.py:polite'.  [default: exact_match]",
    ),
    click.option(
        "--set",
        "keywords",
        multiple=True,
        metavar="FIELD=VALUE",
        help="A field, as text or JSON, for every case that has none. May be repeated.",
    ),
    carrying_out,
    click.option("--dry-run", is_flag=True, help="Check everything, and call nothing."),
    click.option("--concurrency", type=int, default=4, show_default=True, help="Cases at a time."),
    click.option("--run-name", metavar="NAME", help="A name to find the run by."),
    click.option("--resume", metavar="RUN", help="Do what is missing or errored in this run."),
    click.option("--publish/--no-publish", help="Send the run to the team server.  [default: off]"),
    db,
    click.option("--progress/--no-progress", default=None, help="[default: on a terminal]"),
)
