"""The options that several commands share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, get_args

import click

from tallymark.analysis.trust import MAX_SKIP_RATE
from tallymark.core.values import decode
from tallymark.runs.options import DECLARED, Options
from tallymark.scorers.parsing import pairs

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Make one decorator of several options."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def run_options(*leave_out: str, **defaults: Any) -> Callable[[F], F]:
    """Make a flag of each option of a run, from its declaration."""
    leave_out += ("baseline", "baseline_tolerance")  # these are among the options of `gate`
    return together(*(_flag(name, defaults) for name in DECLARED if name not in leave_out))


def _flag(name: str, defaults: dict[str, Any]) -> Callable[[F], F]:
    option, flag = DECLARED[name], name.replace("_", "-")
    annotation = get_args(Options.__annotations__[name])[0]
    kind = next((k for k in (bool, int, float) if k in (annotation, *get_args(annotation))), str)
    return click.option(
        f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}",
        type=kind,
        default=defaults.get(name, option.default),
        show_default=True,
        metavar=option.metavar,
        help=option.help,
    )


def values_by_name(texts: Sequence[str], example: str) -> dict[str, Any]:
    """Read the values of an option that is given as `NAME=VALUE`, each as JSON or else as text."""
    values: dict[str, Any] = pairs(texts, example)
    for name, text in values.items():
        with suppress(ValueError, RecursionError):
            values[name] = decode(text)
    return values


db = _flag("db", {})
params = click.option(
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda _, __, texts: values_by_name(texts, "depth=5"),
    help="A keyword for the agent, as text or JSON. May be repeated.",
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
        help="How far a scorer's pass rate or average may drop from the baseline's.  [default: 0]",
    ),
    click.option(
        "--allow-changes",
        is_flag=True,
        help="Accept a run that was resumed with another agent; and judge by the cases and "
        "scorers that both runs have, whatever else has changed.",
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
        "is under MIN. NAME[TAG] and NAME[FIELD=VALUE] are slices, and 'latency_ms.p95<=2000' and "
        "'cost.mean<=0.01' are ceilings. May be repeated.",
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
    click.option("--dry-run", is_flag=True, help="Check everything, and call nothing."),
    click.option("--publish/--no-publish", help="Send the run to the team server.  [default: off]"),
)
