"""The values of a run that its thresholds are held to."""

import math
from array import array
from collections.abc import Sequence

from msgspec import Struct

from tallymark.analysis.metrics import error_rate, pooled, summarise
from tallymark.analysis.thresholds import Threshold, check_slices
from tallymark.analysis.trust import SLACK, Rules, heavy_skips
from tallymark.core.records import CaseResult
from tallymark.core.totals import Totals
from tallymark.core.values import count, percent
from tallymark.store.runs import StoredRun


class Reading(Struct):
    """A threshold's measure, which is `None` if there is nothing behind it."""

    value: float | None
    remark: str = ""
    problems: list[str] = []
    """Why the value cannot be trusted."""


def read_measures(run: StoredRun, thresholds: Sequence[Threshold], rules: Rules) -> list[Reading]:
    """Return each threshold's measure. Slices and ceilings take one pass over the results."""
    if run.complete:
        check_slices(thresholds, run.results())
    counters = {one.slice: run.counter() for one in thresholds if one.slice}
    amounts = {one: array("d") for one in thresholds if one.is_ceiling}
    for result in run.results() if counters or amounts else ():
        for chosen, counter in counters.items():
            counter.add([result] * chosen.holds(result))
        for ceiling, values in amounts.items():
            if ceiling.holds(result):
                values.extend(_amounts(run, result, ceiling.subject))
    readings = []
    for one in thresholds:
        totals = counters[one.slice].close() if one.slice else run.totals
        reading = _of_amounts(one, amounts[one]) if one.is_ceiling else _of_verdicts(one, totals)
        if one.slice:  # errors and skips that are few in all may be most of one slice
            faults = (
                heavy_skips(totals, rules.max_skip_rate) if one.subject in totals.scorers else []
            )
            faults = [fault for fault in faults if fault.startswith(one.subject)]
            if error_rate(totals) > rules.max_error_rate + SLACK >= error_rate(run.totals):
                faults.append(f"the error rate is {percent(error_rate(totals))}")
            reading.problems += [f"in the slice [{one.slice.text}], {fault}" for fault in faults]
        readings.append(reading)
    return readings


def _of_verdicts(threshold: Threshold, totals: Totals) -> Reading:
    tally = {**totals.scorers, "overall": pooled(totals), "cases": totals.cases}[threshold.subject]
    remark = f" (the slice has {count(totals.trials, 'trial')})" if threshold.slice else ""
    if tally.skipped:
        remark = f" ({tally.skipped} of {totals.trials} were skipped)"
    return Reading(getattr(summarise("", tally), threshold.measure), remark)


def _amounts(run: StoredRun, result: CaseResult, subject: str) -> list[float]:
    """Return a trial's latency or cost, NaN if that is not known, and nothing if the agent failed.

    A call that timed out took at least the timeout, so it counts as that.
    """
    amount = result.latency_ms if subject == "latency_ms" else result.cost
    if amount is None and result.error is not None:
        has_timed_out = subject == "latency_ms" and result.error.startswith(
            "TimeoutError: no answer"
        )
        return [1000 * (run.info.attempts[-1].timeout or 0)] * has_timed_out
    return [math.nan if amount is None else amount]


def _of_amounts(ceiling: Threshold, amounts: "array[float]") -> Reading:
    if unknown := sum(map(math.isnan, amounts)):
        remedy = "report it in an AgentResult, or give the agent's model a price"
        fault = f"{ceiling.subject} is unknown for {unknown} of {count(len(amounts), 'trial')}"
        return Reading(None, problems=[f"{fault}, so {ceiling} cannot be checked; {remedy}"])
    if not amounts or ceiling.measure == "mean":
        return Reading(math.fsum(amounts) / len(amounts) if amounts else None)
    share = float({"median": "50", "max": "100"}.get(ceiling.measure, ceiling.measure[1:])) / 100
    return Reading(sorted(amounts)[max(math.ceil(share * len(amounts) - SLACK), 1) - 1])
