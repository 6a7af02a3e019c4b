"""The commands for stored traces."""

from collections.abc import Sequence
from typing import Any

import click

from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.run import LATEST
from tallymark.core.secrets import scrub
from tallymark.core.values import count
from tallymark.reports.text import printable

choosing = options.together(
    click.option(
        "--filter",
        "-f",
        default="all",
        type=click.Choice(["all", "favorites", "noted", "guardrail", "failed"]),
        help="[default: all]",
    ),
    click.option("--agent", metavar="NAME", help="Only the traces of the agent with this name."),
    click.option(
        "--since", "since_hours", type=float, metavar="HOURS", help="Only so recent ones."
    ),
    options.db,
)


@click.group()
def traces() -> None:
    """Import traces, and work with the stored ones."""


@traces.command("import")
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--content/--no-content", default=True, help="Keep prompts and answers.  [default: on]"
)
@options.db
def import_files(files: Sequence[str], content: bool, db: str | None) -> None:
    """Store the spans of OTLP (JSON, or protobuf named .pb) and Jaeger FILES, up to a bad one."""
    from tallymark.tracing.stored import import_traces

    for file in files:
        found = import_traces(file, content=content, db=db)
        size = f"{count(found.spans, 'span')} of {count(len(found.trace_ids), 'trace')}"
        say(printable(f"{file}: {size}, {found.new_spans} new"))
        for what, traces in list(found.unread.items())[:10]:
            say(printable(f"  Not understood, in {count(traces, 'trace')}: {what}"))


@traces.command("list")
@choosing
@click.option("--last", type=click.IntRange(min=1), default=20, metavar="N", help="[default: 20]")
def list_stored(last: int, **chosen: Any) -> None:
    """List the stored traces, newest first."""
    from tallymark.core.location import locate
    from tallymark.reports.trace_text import trace_table
    from tallymark.store.database import exists
    from tallymark.tracing.stored import list_traces

    found = list_traces(limit=last, **chosen) if exists(chosen["db"]) else []
    place = printable(scrub(locate(chosen["db"])))
    say(trace_table(found) if found else f"No such traces in {place}. See: tallymark traces import")


@traces.command()
@click.argument("trace", default=LATEST)
@click.option("--full", is_flag=True, help="Show whole texts, and all that each model was sent.")
@options.db
def show(trace: str, full: bool, db: str | None) -> None:
    """Show the steps of a TRACE, by its id or the start of it, or of the latest one."""
    from tallymark.reports.trace_text import trace_text
    from tallymark.tracing.stored import load_trace

    say(trace_text(load_trace(trace, db=db), full=full))


@traces.command()
@click.argument("trace")
@click.option("--favorite/--no-favorite", default=None, help="Its answer is one to keep.")
@click.option("--note", metavar="TEXT", help="An empty one removes the note.")
@options.db
def mark(trace: str, favorite: bool | None, note: str | None, db: str | None) -> None:
    """Make a TRACE a favourite, or put a note on it."""
    from tallymark.tracing.stored import mark_trace

    if favorite is None and note is None:
        raise click.UsageError("Give --favorite, --no-favorite or --note.")
    mark_trace(trace, favorite=favorite, note=note, db=db)


@traces.command()
@click.option("--older-than-days", type=float, required=True, metavar="DAYS")
@options.db
def prune(older_than_days: float, db: str | None) -> None:
    """Delete old traces, for good. Favourites and noted ones stay."""
    from tallymark.tracing.stored import prune_traces

    say(f"Deleted {count(prune_traces(older_than_days, db=db), 'trace')}.")


@click.command()
@click.option("--out", "-o", required=True, metavar="FILE.jsonl", help="The file of cases.")
@choosing
@click.option("--limit", type=click.IntRange(min=1), default=200, show_default=True, help="Cases.")
@click.option("--append", is_flag=True, help="Add the traces that the file does not have.")
@click.option(
    "--output-as-expected/--needs-review",
    "mark_output_as_expected",
    default=None,
    help="Expect the observed answers.  [default: with --filter favorites]",
)
@click.option("--dedup-by", type=click.Choice(["none", "input"]), default="none", show_default=True)
@click.option("--include-experiments", is_flag=True, help="Also traces of evaluations and replays.")
@click.option("--recorded", is_flag=True, help="Keep outputs and tool calls, to score as they are.")
def curate(out: str, append: bool, **chosen: Any) -> None:
    """Make cases of stored traces."""
    from tallymark.datasets.curated_files import curate_to_file

    cases = curate_to_file(out, append, **chosen)
    wrote = f"{'Added' if append else 'Wrote'} {count(len(cases), 'case')} to {out}."
    say(printable(wrote if cases else f"No trace gave a case, so {out} was not written."))
    if cases.dropped:
        say(f"Left out: {', '.join(f'{n} {why}' for why, n in cases.dropped.items())}.")
    if waiting := sum(bool(case.get("needs_review")) for case in cases):
        say(f"{waiting} to review: give each its expected answer, and remove its needs_review.")
