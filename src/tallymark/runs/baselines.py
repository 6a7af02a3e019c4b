"""Which run a baseline's name stands for, as runs pass, fail and are accepted."""

import os
import re
import time
from collections.abc import Iterator

from msgspec.structs import replace

from tallymark.analysis.decision import Decision
from tallymark.analysis.trust import Rules, distrust, unfinished
from tallymark.core.errors import EvalError, NotFoundError, UsageError
from tallymark.core.files import PathLike, replacing, spare
from tallymark.core.run import LATEST, PUBLISHED, Gated, RunInfo, check_run_name, is_export
from tallymark.reports.baseline_file import write_baseline
from tallymark.runs.lookup import Results, run_or_export
from tallymark.store.database import Location
from tallymark.store.runs import StoredRun

_USUAL_NAME = "main"


def with_baseline(
    rules: Rules, ref: Results | PathLike | None, db: Location, current: StoredRun | None = None
) -> Rules:
    """Return the rules with the baseline that `ref` stands for, for a new or a `current` run.

    A name stands for one run after another. So that small drops cannot add up, the run is then also
    held to the last one that a person accepted, or else to the first of the line.
    """
    if ref is None:
        return rules
    baseline = run_or_export(ref, db, current.store if current else None)
    if (
        not isinstance(ref, str)
        or is_export(ref)
        or ref.removeprefix(PUBLISHED) == baseline.info.id
    ):
        return replace(rules, baseline=baseline)
    accepted = None
    if ref.startswith(PUBLISHED):
        from tallymark.remote.runs import accepted_id

        while ref == PUBLISHED + LATEST and (gated := _rejection(baseline.info)) and gated.baseline:
            baseline = _earlier(baseline, ref, gated.baseline)
        if (id := accepted_id(ref.removeprefix(PUBLISHED))) not in (None, baseline.info.id):
            accepted = _earlier(baseline, ref, str(id))
    else:
        baseline, accepted = _in_line(baseline, ref, current)
    if accepted is None and not baseline.info.accepted_at:
        if (gated := baseline.info.gated) and gated.name == ref:
            accepted = _earlier(baseline, ref, gated.accepted or str(gated.baseline))
    is_itself = accepted is not None and accepted.info.id == baseline.info.id
    return replace(rules, baseline=baseline, accepted=None if is_itself else accepted, name=ref)


def check_baseline(rules: Rules) -> None:
    """Refuse, before a run is paid for, a baseline that it could never pass against."""
    if rules.baseline and (state := unfinished(rules.baseline)):
        raise EvalError(f"The baseline {rules.baseline.info.label} {state}. Resume it first.")


def record_outcome(decision: Decision, rules: Rules) -> str | None:
    """Store a gate's outcome with its run, and say so if the run has lost its name by it.

    A run that failed against a name, or has only some of its cases, does not take that name.
    """
    run, outcome, baseline = decision.run, decision.report.outcome, rules.baseline
    given = name = own_name(run.info)
    if baseline or rules.fail_under:
        has_run_out = bool(run.info.gated and run.info.gated.ran_out)
        run.info.gated = replace(rules.gated(), outcome=outcome, ran_out=has_run_out)
    if outcome == "passed" and decision.comparison and decision.comparison.changed_scorers:
        run.info.accepted_at = time.time()  # earlier runs cannot be compared with those to come
    if name is not None:
        is_its_line = name == (rules.name or "").removeprefix(PUBLISHED)
        if is_its_line and outcome != "passed":
            given = f"{name} ({outcome})"
        elif _is_part_of(run, baseline if is_its_line else _namesake(run, name)):
            given = f"{name} (part)"
    run.rename(given)
    return None if given == name else f"The run is named {given!r}, so that it is no baseline."


def record_if_in_line(decision: Decision, rules: Rules) -> None:
    """Store the outcome of a gate on an earlier run, if that makes or unmakes it a baseline.

    That is so if the run is the next of the baseline's name, or if it now passes the gate that it
    had failed. Comparing any other two runs changes nothing.
    """
    run, gated, baseline = decision.run, _rejection(decision.run.info), rules.baseline
    if baseline is None or not run.store.lasting or run.info.status == "running":
        return
    if rules.name is None and gated and gated.baseline == baseline.info.id:
        accepted = run.store.with_id(gated.accepted) if gated.accepted else None
        record_outcome(decision, replace(rules, name=gated.name, accepted=accepted))
    elif rules.name is not None and rules.name in (LATEST, own_name(run.info)):
        if run.info.started_at > baseline.info.started_at and not run.info.accepted_at:
            record_outcome(decision, rules)


def accept(run: StoredRun, name: str | None, file: PathLike | None) -> str:
    """Make a run the baseline that a name stands for, and a file too. Returns the name."""
    check_run_name(name)
    if file is not None and not os.fspath(file).lower().endswith(".json"):
        raise UsageError(f"A baseline's file is named like baseline.json, not {os.fspath(file)}.")
    if problems := distrust(run, Rules(max_error_rate=1, max_skip_rate=1)):
        raise UsageError(f"The run {run.info.label} cannot be a baseline: {'; '.join(problems)}.")
    line = run.info.gated.name if run.info.gated else None
    line = None if line is None or line.endswith(LATEST) else line.removeprefix(PUBLISHED)
    name, run.info.accepted_at = name or line or own_name(run.info) or _USUAL_NAME, time.time()
    run.info.name = name
    if file is not None:
        spare(file, run.info.spec.dataset.name, "dataset")
        with replacing(file) as opened:
            write_baseline(run, opened)
    run.save_info()
    return name


def own_name(info: RunInfo) -> str | None:
    """Return the name that a run was given, without the mark of a gate that it did not pass."""
    return (
        info.name and re.sub(r" \((failed|invalid)\)$", "", info.name) if info.gated else info.name
    )


def _rejection(info: RunInfo) -> Gated | None:
    """Return the gate that a run did not pass, unless a person has accepted the run since."""
    is_rejected = info.gated and info.gated.outcome != "passed" and not info.accepted_at
    return info.gated if is_rejected else None


def _in_line(
    newest: StoredRun, name: str, current: StoredRun | None
) -> tuple[StoredRun, StoredRun | None]:
    """Return the last run of a name that did not fail its gate, and the last that was accepted."""
    runs: Iterator[StoredRun] = newest.store.all_runs()
    if name != LATEST:  # accepting an older run goes back to it
        named = newest.store.runs_named(name)
        runs = iter(sorted(named, key=lambda run: -(run.info.accepted_at or run.info.started_at)))
    others = (run for run in runs if current is None or run.info.id != current.info.id)
    failed = None
    for run in others:
        if (gated := _rejection(run.info)) is None:
            later = () if name == LATEST else others
            return run, next((one for one in (run, *later) if one.info.accepted_at), None)
        # With no better run, one that only missed a threshold is still something to improve on.
        failed = failed or (run if gated.baseline is None else None)
    if failed is None and (current is None or newest.info.id != current.info.id):
        raise NotFoundError(
            f"No run that {name!r} could stand for has passed its gate. Accept one as the baseline "
            "with `tallymark eval accept RUN`, or give the baseline by its id."
        )
    return failed or newest, None


def _earlier(run: StoredRun, ref: str, id: str) -> StoredRun:
    """Return a run that another was held to, from the same store or team server."""
    try:
        return (
            run_or_export(PUBLISHED + id, None) if ref.startswith(PUBLISHED) else run.store.run(id)
        )
    except NotFoundError:
        raise NotFoundError(
            f"The baseline {run.info.label} was held to the run {id}, which is gone. To start anew "
            f"from it, accept it: tallymark eval accept {run.info.id}"
        ) from None


def _namesake(run: StoredRun, name: str) -> StoredRun | None:
    """Return the most recent earlier run with this name, if there is one."""
    return run.store.find(name, before=run) if run.store.lasting else None


def _is_part_of(run: StoredRun, other: StoredRun | None) -> bool:
    if other is None:
        return False
    ours, theirs = run.info.spec.dataset, other.info.spec.dataset
    is_chosen = ours.selection not in (None, theirs.selection) and ours.key == theirs.key
    return is_chosen and ours.size < theirs.size
