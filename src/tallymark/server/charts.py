"""The figures behind the charts. Places are percentages, so a chart fits any width."""

from collections.abc import Sequence
from math import ceil, floor

from msgspec import Struct

from tallymark.analysis.metrics import MetricSummary, summarise
from tallymark.core.totals import STEPS_PER_DOUBLING, Totals
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.store.runs import StoredRun
from tallymark.store.selection import ORDER

_LATENCY_BARS = 24


class Point(Struct, frozen=True):
    """One run in a trend."""

    run: StoredRun
    metric: MetricSummary
    across: float
    is_joined: bool
    """Whether it has the cases and the scorer of the run before, so that the two compare."""


class Trend(Struct, frozen=True):
    """One scorer's pass rate over runs, on an axis from `low` to `high`."""

    scorer: str
    points: list[Point]
    low: float
    high: float

    def down(self, rate: float) -> float:
        """Return how far from the top a rate is."""
        return round(6 + 88 * (self.high - rate) / (self.high - self.low), 2)


def trends(runs: Sequence[StoredRun]) -> list[Trend]:
    """Return a trend for each scorer of the last of some whole runs."""
    found = []
    for name in runs[-1].info.spec.scorer_names if runs else ():
        points, before, ends = [], None, list[float]()
        for place, run in enumerate(runs):
            tally, spec = run.totals.scorers.get(name), run.info.spec
            if tally and (metric := summarise(name, tally)).interval:
                terms = (spec.dataset.fingerprint, spec.scorer(name))
                across = round(100 * (place + 0.5) / len(runs), 2)
                points.append(Point(run, metric, across, terms == before))
                before, ends = terms, [*ends, *metric.interval]
        if points:
            found.append(Trend(name, points, floor(min(ends) * 10) / 10, ceil(max(ends) * 10) / 10))
    return found


def outcomes(totals: Totals, scorer: str = "") -> dict[str, int]:
    """Count the trials, or one scorer's verdicts, by outcome."""
    tally = totals.scorers[scorer] if scorer else totals.cases
    return {name: getattr(tally, name) for name in ORDER if scorer or name != "skipped"}


def latency_at(totals: Totals, share: float) -> float:
    """Return the latency that a share of the trials stay under, to within 5%."""
    seen = 0
    for step in sorted(totals.latencies):
        seen += totals.latencies[step]
        if seen >= share * totals.timed:
            break
    return _ms(step)


def latency_bars(totals: Totals) -> list[tuple[float, float, int]]:
    """Return ranges of latency, on a logarithmic scale, with the number of trials in each."""
    first, last = min(totals.latencies), max(totals.latencies)
    width = (last - first) // _LATENCY_BARS + 1
    return [
        (
            _ms(start - 0.5),
            _ms(start + width - 0.5),
            sum(totals.latencies.get(step, 0) for step in range(start, start + width)),
        )
        for start in range(first, last + 1, width)
    ]


class Bar(Struct, frozen=True):
    """One span in a waterfall."""

    span: Step
    depth: int
    left: float
    width: float


def waterfall(trace: Trace) -> list[Bar]:
    """Return the spans, each under its parent."""
    start, bars = trace.spans[0].start, []
    scale = 100 / (max(span.end for span in trace.spans) - start or 1)
    for span, depth in trace.tree():
        width = max((span.end - span.start) * scale, 0.6)
        left = min((span.start - start) * scale, 100 - width)
        bars.append(Bar(span, depth, round(left, 2), round(width, 2)))
    return bars


def _ms(step: float) -> float:
    return 2 ** (step / STEPS_PER_DOUBLING) if step > 0 else 0.0
