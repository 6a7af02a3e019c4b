"""The commands that read and remove stored runs."""

import sys
from collections.abc import Sequence

import click

from tallymark.cli import options
from tallymark.cli.output import conclude, say, show_worst
from tallymark.core.errors import UsageError
from tallymark.core.secrets import scrub
from tallymark.core.values import count
from tallymark.reports import text
from tallymark.results.run import load_run
from tallymark.store.database import exists, locate
from tallymark.store.runs import LATEST, Store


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
def show(
    run: str,
    case: str | None,
    scorer: str | None,
    fail_under: Sequence[str],
    max_error_rate: float,
    json_path: str | None,
    show: int,
    db: str | None,
) -> int:
    """Show a RUN, by id or name, or the latest one. With --fail-under, gate on it too."""
    results = load_run(run, db=db)
    if case is not None:
        trials = list(results.stored.results(case_id=case))
        if not trials and case.isdecimal() and len(case) < 10:
            trials = results.stored.results_at(int(case) - 1)
        if not trials:
            raise UsageError(
                f"The run {results.info.label} has no case with the id or number {case!r}."
            )
        say("\n\n".join(text.case_text(trial, full=True) for trial in trials))
        return 0
    say(text.provenance(results.stored) + "\n")
    show_worst(results, show, scorer)
    if by_tag := results.by_tag():
        say(text.tag_table(by_tag) + "\n")
    say(results.summary())
    if fail_under or json_path:
        return conclude(results, fail_under, max_error_rate, json_path).exit_code
    return 0


@click.command()
@click.argument("baseline")
@click.argument("current", default=LATEST)
@click.option(
    "--tolerance",
    type=float,
    default=0.0,
    metavar="SHARE",
    help="How far a scorer's pass rate may drop.  [default: 0]",
)
@click.option(
    "--fail-on-regression/--no-fail-on-regression",
    default=True,
    help="Exit 1 on a drop past the tolerance.  [default: on]",
)
@click.option(
    "--allow-changes",
    is_flag=True,
    help="Judge by the cases and scorers that both runs have, whatever else has changed.",
)
@options.max_error_rate
@options.show
@options.db
def compare(
    baseline: str,
    current: str,
    tolerance: float,
    fail_on_regression: bool,
    allow_changes: bool,
    max_error_rate: float,
    show: int,
    db: str | None,
) -> int:
    """Compare the run CURRENT, or the latest one, with BASELINE, case by case."""
    from tallymark.results.comparison import compare_runs

    comparison = compare_runs(baseline, current, db=db)
    report = comparison.gate(tolerance, max_error_rate, allow_changes=allow_changes)
    for change in comparison.regressed[:show]:
        say(text.regression_text(change, *comparison.trials(change)) + "\n")
    say(f"{comparison}\n\n{text.printable(str(report))}")
    if report.outcome == "failed" and not fail_on_regression:
        say("Exiting with 0 all the same, as --no-fail-on-regression asks.")
        return 0
    return report.exit_code


@click.command()
@click.argument("run")
@click.argument("file")
@click.option(
    "--format",
    type=click.Choice(["json", "jsonl", "csv"]),
    help="json: results by scorer. jsonl: whole cases. csv: a table.  [default: by FILE's name]",
)
@options.db
def export(run: str, file: str, format: str | None, db: str | None) -> None:
    """Write a RUN to a FILE."""
    results = load_run(run, db=db)
    results.export(file, format)
    written = f"Wrote {count(len(results.cases), 'result')} of {results.info.label} to {file}."
    click.echo(text.printable(written), err=True)


@click.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.db
def delete(runs: Sequence[str], yes: bool, db: str | None) -> None:
    """Delete RUNS and their results, for good. A name means the newest run of that name."""
    store = Store.existing(db)
    found = {run.info.id: run for run in map(store.run, runs)}
    labels = ", ".join(run.info.label for run in found.values())
    if not yes:
        if not sys.stdin.isatty():
            raise UsageError(f"Nobody is here to confirm. Add --yes to delete {labels}.")
        if not click.confirm(f"Delete {labels}?"):
            return
    for run in found.values():
        run.delete()
    say(f"Deleted {labels}.")
