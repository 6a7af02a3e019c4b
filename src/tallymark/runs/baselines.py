"""Which run a baseline's name stands for, as runs pass, fail and are accepted."""

import os
import re
import time
from collections.abc import Iterator

from msgspec.structs import replace

from tallymark.analysis.decision import Decision
from tallymark.analysis.trust import Rules, distrust, unfinished
from tallymark.core.errors import EvalError, NotFoundError, UsageError
from tallymark.core.files import PathLike, is_taken, replacing, spare
from tallymark.core.location import Location
from tallymark.core.run import LATEST, PUBLISHED, RunInfo, check_run_name, is_export
from tallymark.reports.baseline_file import MARK, write_baseline
from tallymark.runs.lookup import Results, run_or_export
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
    line = (info for info in _line(baseline, ref) if current is None or info.id != current.info.id)
    chosen, accepted = _choose(line, ref) or (baseline.info, _first_of_line([baseline.info], ref))
    if (
        chosen.rejection
        and chosen.rejection.baseline
        and not (current and current.info.id == chosen.id)
    ):
        raise NotFoundError(
            f"No run that {ref!r} could stand for has passed its gate. Accept one as the baseline "
            "with `tallymark eval accept RUN`, or give the baseline by its id."
        )
    if chosen.id != baseline.info.id:
        baseline = _earlier(baseline, ref, chosen.id)
    first = None if accepted in (None, chosen.id) else _earlier(baseline, ref, str(accepted))
    return replace(rules, baseline=baseline, accepted=first, name=ref)


def check_baseline(rules: Rules, resumed: StoredRun | None = None) -> None:
    """Refuse, before a run is paid for, a baseline that it could never pass against."""
    if rules.baseline and resumed and rules.baseline.info.id == resumed.info.id:
        raise UsageError(f"The run to resume, {resumed.info.label}, is the baseline itself.")
    if rules.baseline and (state := unfinished(rules.baseline)):
        raise EvalError(f"The baseline {rules.baseline.info.label} {state}. Resume it first.")


def record_outcome(decision: Decision, rules: Rules) -> str | None:
    """Store a gate's outcome with its run, and say so if the run has lost its name by it.

    A run that failed against a name, or has only some of its cases, does not take that name.
    """
    run, outcome, baseline = decision.run, decision.report.outcome, rules.baseline
    given = name = own_name(run.info)
    gated = run.info.gated
    # An outcome is overturned only by a gate that asks as much.
    has_missed_a_threshold = gated and gated.outcome == "failed" and not rules.fail_under
    if baseline or not (has_missed_a_threshold or (gated and gated.baseline)):
        ran_out = gated.ran_out if gated else None
        run.info.gated = replace(rules.gated(), outcome=outcome, ran_out=ran_out)
    if outcome == "passed" and decision.comparison and decision.comparison.changed_scorers:
        run.info.accepted_at = time.time()  # earlier runs cannot be compared with those to come
    if baseline is None and gated and gated.baseline:
        given = name = run.info.name
    elif name is not None and not run.info.accepted_at:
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
    run, gated, baseline = decision.run, decision.run.info.rejection, rules.baseline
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
    if file is not None and is_taken(file) and not _is_a_run(file):
        raise UsageError(f"{os.fspath(file)} holds something other than a run. Name another file.")
    if problems := distrust(run, Rules(max_error_rate=1, max_skip_rate=1)):
        raise UsageError(f"The run {run.info.label} cannot be a baseline: {'; '.join(problems)}.")
    line = run.info.gated.name if run.info.gated else None
    line = None if line is None or line.endswith(LATEST) else line.removeprefix(PUBLISHED)
    name = name or line or own_name(run.info) or _USUAL_NAME
    run.info.former_names.pop(name, None)
    if run.info.name not in (None, name) and run.info.name == own_name(run.info):
        run.info.former_names[str(run.info.name)] = run.info.accepted_at
    run.info.name, run.info.accepted_at = name, time.time()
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


def _is_a_run(file: PathLike) -> bool:
    """Tell whether a file is an export or a baseline, even a damaged one, or is empty."""
    with open(os.path.expanduser(file), "rb") as opened:
        start = opened.read(100_000).replace(b"\0", b"")
    return (
        not start.strip() or b'"attempts"' in start or b'"gate"' in start or MARK.encode() in start
    )


def _line(newest: StoredRun, ref: str) -> Iterator[RunInfo]:
    """Yield the runs that a name could stand for, the last to be given it or accepted first."""
    if ref.startswith(PUBLISHED):
        from tallymark.remote.runs import fetch_line

        yield from fetch_line(ref.removeprefix(PUBLISHED))
    elif ref == LATEST:
        yield from (run.info for run in newest.store.all_runs())
    else:
        infos = (run.info for run in newest.store.runs_named(ref))
        named = (replace(i, accepted_at=i.former_names.get(ref, i.accepted_at)) for i in infos)
        yield from sorted(named, key=lambda info: -(info.accepted_at or info.started_at))


def _choose(line: Iterator[RunInfo], ref: str) -> tuple[RunInfo, str | None] | None:
    """Return the last whole run that did not fail its gate, and the id of the accepted one."""
    failed = None
    for info in (info for info in line if info.settled is None):
        if info.rejection is None:
            earlier = [info] if ref.removeprefix(PUBLISHED) == LATEST else [info, *line]
            accepted = next((one.id for one in earlier if one.accepted_at), None)
            return info, accepted or _first_of_line(earlier, ref)
        # With no better run, one that only missed a threshold is still something to improve on.
        failed = failed or (info if info.rejection.baseline is None else None)
    return (failed, None) if failed else None


def _first_of_line(line: list[RunInfo], ref: str) -> str | None:
    """Return the id of the run that the gates against a name began with."""
    for gated in (info.gated for info in line if not info.accepted_at):
        if gated and gated.name:
            is_same_place = gated.name.startswith(PUBLISHED) == ref.startswith(PUBLISHED)
            if gated.name == ref or (is_same_place and ref.removeprefix(PUBLISHED) == LATEST):
                return gated.accepted or gated.baseline
    return None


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
