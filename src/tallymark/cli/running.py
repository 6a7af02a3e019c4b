"""The commands that make a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tallymark.analysis.decision import apply_rules
from tallymark.analysis.thresholds import check_slices, parse_thresholds
from tallymark.cli import options
from tallymark.cli.gating import Gate
from tallymark.cli.output import say
from tallymark.core.errors import UsageError, suggest
from tallymark.core.files import shell_command
from tallymark.core.records import RETRIED
from tallymark.core.run import PUBLISHED
from tallymark.core.secrets import scrub
from tallymark.core.values import count
from tallymark.reports.terminal import blocks
from tallymark.reports.text import printable
from tallymark.runs.baselines import check_baseline, record_outcome
from tallymark.runs.options import DECLARED
from tallymark.runs.results import EvalResults
from tallymark.scorers.parsing import load_judge, load_scorers
from tallymark.store.runs import Store

if TYPE_CHECKING:
    from tallymark.datasets.dataset import Dataset


@click.command()
@click.option(
    "--agent",
    metavar="FILE.py:NAME",
    help="The function or object to evaluate. Without it, the dataset's own outputs are scored.",
)
@click.option("--dataset", required=True, metavar="FILE", help="JSONL, JSON, CSV, TSV or xlsx.")
@options.reading
@click.option("--tag", multiple=True, help="Only the cases with this tag. May be repeated.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N cases.")
@options.params
@options.run_options()
@click.option(
    "--stop-early/--no-stop-early",
    help="Run cases in a random order, until the gate is settled.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Chooses that order.")
@options.scoring
@options.gate
def run(agent: str | None, dataset: str, tag: Sequence[str], limit: int | None, **rest: Any) -> int:
    """Evaluate an agent on a dataset, and gate on the result."""
    from tallymark.datasets.dataset import Dataset
    from tallymark.runs.evaluate import evaluation

    gate = Gate(rest, dataset=dataset)
    rest["stop_early"] = rest["stop_early"] and (gate.rules.fail_under or True)
    cases = Dataset.load(dataset, **options.how_to_read(rest))
    cases = _selected(cases, tag, limit)
    return _carry_out(evaluation, gate, agent, cases, **rest)


@click.command()
@click.argument("run")
@options.run_options("timeout", "repeats", "max_reruns")
@options.scoring
@options.gate
def rescore(run: str, **rest: Any) -> int:
    """Score the outputs of a stored RUN again, as a new run. No agent is called."""
    from tallymark.runs.rescore import rescoring

    gate = Gate(rest)
    if not rest["scorers"]:
        raise UsageError("Name the scorers to apply, with --scorers.")
    if rest["resume"] and run == "latest":  # "latest" is the run being resumed
        run = Store.existing(rest["db"]).run(rest["resume"]).info.spec.source_run or run
    return _carry_out(rescoring, gate, run, **rest)


@click.command()
@click.argument("scenarios")
@click.option(
    "--agent",
    required=True,
    metavar="FILE.py:NAME",
    help="An Agent, or a function of the messages.",
)
@options.params
@options.run_options()
@options.scoring
@options.gate
def simulate(scenarios: str, agent: str, **rest: Any) -> int:
    """Rehearse the conversations in the file SCENARIOS. Unless told otherwise, all must pass."""
    from tallymark.simulation.simulate import simulation

    if not rest["fail_under"] and not rest["baseline"]:
        rest["fail_under"] = ["cases.pass_rate=1"]
    gate = Gate(rest, dataset=scenarios)
    return _carry_out(simulation, gate, scenarios, agent, **rest)


def _selected(cases: "Dataset", tags: Sequence[str], limit: int | None) -> "Dataset":
    if tags:
        known = cases.tags
        for tag in tags:
            if tag not in known:
                raise UsageError(
                    f"No case of {cases.name} has the tag {tag!r}.{suggest(tag, known)} "
                    f"Its tags are: {', '.join(known[:30]) or 'none'}."
                )
        cases = cases.filter(tags=tags)
    return cases[:limit] if limit else cases


def _carry_out(
    plan: Any,
    gate: Gate,
    *subjects: Any,
    scorers: Sequence[str],
    keywords: Sequence[str],
    dry_run: bool,
    publish: bool,
    **settings: Any,
) -> int:
    from tallymark.runs.job import Job

    fields = options.values_by_name(keywords, "locale=en")
    for name in fields.keys() & {*DECLARED, *settings, "agent_fn", "dataset", "scorers", "run"}:
        raise UsageError(f"{name} is an option, not a field; write --{name.replace('_', '-')}.")
    settings["judge"] = load_judge(settings["judge"])
    resumed = settings["resume"] and Store.existing(settings["db"]).run_to_resume(
        settings["resume"]
    )
    gate.find_baseline(resumed or None)
    check_baseline(gate.rules, resumed or None)
    if "max_reruns" in settings and gate.rules.baseline:
        settings["baseline"] = gate.rules
    job = Job(request := plan(*subjects, load_scorers(scorers) or None, **settings, **fields))
    thresholds = parse_thresholds(gate.rules.fail_under, job.spec.scorer_names)
    check_slices(thresholds, (trial.case for trial in request.trials()))
    if publish:
        from tallymark.remote.connection import connection

        connection().check_can_write()
    if dry_run:
        size, names = count(job.spec.dataset.size, "case"), ", ".join(job.spec.scorer_names)
        repeats = f", {job.spec.repeats} times each" if job.spec.repeats > 1 else ""
        say(f"Ready to run {size}{repeats}, scored by {names}. Nothing was called or stored.")
        for model, calls in job.judge_calls().items():
            say(f"{model}: about {count(calls, 'judge call')}, less any that are cached or done.")
        return 0
    job.resume_hint = again = _resume_command
    try:
        results = EvalResults(job.run())
    finally:
        click.get_current_context().obj.abandoned = job.abandoned
    decision = apply_rules(results.stored, gate.rules)
    renamed = record_outcome(decision, gate.rules)
    say("\n\n".join(blocks(decision, gate.show)))
    code = gate.conclude(decision)
    if renamed:
        say(printable(renamed))
    if results.stored.store.lasting:
        if results.info.settled:
            say(f"\nTo run the rest: {again(results.run_id)} --no-stop-early")
        elif results.info.stop_reason or (decision.verdict == "unsettled" and request.agent):
            say(f"\nTo go on: {again(results.run_id)}")
        elif results.stored.totals.problems.keys() & RETRIED:
            say(f"\nTo retry the errored cases: {again(results.run_id)}")
        elif decision.verdict == "worse":
            say(f"\nIf this change is meant: {_accept_command(gate, results.run_id)}")
    if publish:
        say(printable(f"\nPublished {results.publish()}"))
    return code


def _accept_command(gate: Gate, run_id: str) -> str:
    command, baseline = ["tallymark", "eval", "accept", run_id], gate.baseline or ""
    command += ["--file", baseline] * baseline.lower().endswith(".json")
    command += ["--publish"] * baseline.startswith(PUBLISHED)
    if db := click.get_current_context().params["db"]:
        command += ["--db", scrub(db)]
    return printable(shell_command(command))


def _resume_command(run_id: str) -> str:
    args: list[str] = click.get_current_context().obj.args
    kept = [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if "--resume" not in (before, arg.partition("=")[0])
    ]
    return shell_command(["tallymark", *map(scrub, kept), "--resume", run_id])
