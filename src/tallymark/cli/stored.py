"""The commands that read and remove stored runs."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from tallymark.cli import options
from tallymark.cli.gating import FORMATS, Gate
from tallymark.cli.output import say
from tallymark.core.errors import UsageError
from tallymark.core.location import locate
from tallymark.core.run import LATEST, PUBLISHED
from tallymark.core.secrets import scrub
from tallymark.core.values import count
from tallymark.reports import text
from tallymark.reports.comparison_text import comparison_text, regression_text
from tallymark.reports.terminal import blocks
from tallymark.runs.lookup import run_or_export, scorer_of
from tallymark.runs.verdicts import load_run
from tallymark.store.database import exists
from tallymark.store.deleting import delete_run
from tallymark.store.runs import Store
from tallymark.store.space import release_reserve


@click.command("list")
@click.option("--last", type=click.IntRange(min=1), default=20, metavar="N", help="[default: 20]")
@options.db
def list_runs(last: int, db: str | None) -> None:
    """List the stored runs, newest first."""
    runs = Store.open(db).runs(last + 1) if exists(db) else []
    if not runs:
        place = text.printable(scrub(locate(db)))
        say(f"No runs in {place} yet. Start one with: tallymark eval run")
        return
    say(text.run_table(runs[:last]))
    if len(runs) > last:
        say(f"There are older runs; --last {last * 5} shows more.")


@click.command()
@click.argument("run", default=LATEST)
@click.option("--case", metavar="ID|NUMBER", help="Show all of one case, tracebacks included.")
@click.option("--scorer", metavar="NAME", help="Show the cases that this scorer did not pass.")
@options.gate
@options.db
def show(run: str, case: str | None, scorer: str | None, **rest: Any) -> int:
    """Show a RUN, by id or name, or the latest one. With --fail-under or --baseline, gate on it."""
    if case is not None and any(rest[name] for name in ("fail_under", "baseline", *FORMATS)):
        raise UsageError("--case shows one case, and gives no verdict or report. Leave it out.")
    gate = Gate(rest)
    results = load_run(run, db=rest["db"])
    if case is not None:
        trials = results.stored.results_of([case])
        if not trials and case.isdecimal() and len(case) < 10:
            trials = results.stored.results_at(int(case) - 1)
        if not trials:
            raise UsageError(
                f"The run {results.info.label} has no case with the id or number {case!r}."
            )
        say("\n\n".join(text.case_text(trial, full=True) for trial in trials))
        return 0
    scorer = scorer and scorer_of(results.stored, scorer)
    decision = gate.decide(results.stored)
    parts = [text.provenance(results.stored), *blocks(decision, gate.show, scorer)]
    if by_tag := results.by_tag():
        parts.append(text.table(*text.tag_cells(by_tag)))
    say("\n\n".join(parts))
    return gate.conclude(decision) if gate.is_asked_for else 0


@click.command()
@click.argument("baseline")
@click.argument("current", default=LATEST)
@options.against
@click.option(
    "--fail-on-regression/--no-fail-on-regression",
    default=True,
    help="Exit 1 on a drop past the tolerance.  [default: on]",
)
@options.validity
@options.reports
@options.show
@options.db
def compare(current: str, fail_on_regression: bool, **rest: Any) -> int:
    """Compare the run CURRENT, or the latest one, with BASELINE. Either may be an exported file."""
    gate = Gate(rest, run=current)
    decision = gate.decide(run_or_export(current, rest["db"]))
    if found := decision.comparison:
        for change in found.regressed[: gate.show]:
            say(regression_text(found, change) + "\n")
        say(comparison_text(found))
    code = gate.conclude(decision)
    if decision.report.outcome == "failed" and not fail_on_regression:
        say("Exiting with 0 all the same, as --no-fail-on-regression asks.")
        return 0
    return code


@click.command()
@click.argument("run")
@click.argument("file")
@click.option(
    "--format",
    type=click.Choice(["json", "jsonl", "csv", "html", "md", "xml"]),
    help="json: results by scorer. jsonl: whole cases. csv: a table. html, md, xml (JUnit): "
    "reports.  [default: by FILE's name]",
)
@options.db
def export(run: str, file: str, format: str | None, db: str | None) -> None:
    """Write a RUN to a FILE."""
    results = load_run(run, db=db)
    results.export(file, format)
    written = f"Wrote {count(len(results.cases), 'result')} of {results.info.label} to {file}."
    click.echo(text.printable(written), err=True)


@click.command()
@click.argument("run", default=LATEST)
@click.option(
    "--name", metavar="NAME", help="[default: that of its baseline, else its own, else main]"
)
@click.option(
    "--file", metavar="FILE.json", help="Also write its verdicts to a small file to commit."
)
@click.option("--publish", "is_shared", is_flag=True, help="Also send it to the team server.")
@options.db
def accept(run: str, name: str | None, file: str | None, is_shared: bool, db: str | None) -> None:
    """Make a RUN, or the latest one, the baseline. Later runs are held to it."""
    results = load_run(run, db=db)
    name = results.accept(name, file=file)
    ref = file or PUBLISHED * is_shared + name
    say(text.printable(f"Accepted {results.info.label}. Gate on it with --baseline {ref}"))
    if is_shared:
        say(text.printable(f"Published {results.publish(name)}"))


@click.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.db
def delete(runs: Sequence[str], yes: bool, db: str | None) -> None:
    """Delete RUNS with their results and traces, for good. A name means its newest run."""
    release_reserve(locate(db))  # on a full disk, even opening the store needs room
    store = Store.existing(db)
    found = {run.info.id: run for run in map(store.run, runs)}
    labels = ", ".join(run.info.label for run in found.values())
    if not yes:
        if not sys.stdin.isatty():
            raise UsageError(f"Nobody is here to confirm. Add --yes to delete {labels}.")
        if not click.confirm(f"Delete {labels}?"):
            return
    for run in found.values():
        delete_run(run)
    say(f"Deleted {labels}.")
