"""Scorers for what an answer took in time and money."""

from dataclasses import dataclass
from typing import Any

from tallymark.core.records import ScorerResult
from tallymark.core.settings import non_negative
from tallymark.scorers.base import Scorer
from tallymark.scorers.results import fail
from tallymark.scorers.sample import Sample


@dataclass(frozen=True)
class Latency(Scorer):
    """Passes if the agent answered within `max_ms` milliseconds.

    Args:
        max_ms: The longest that an answer may take.
        name: Its name in results and in thresholds.
    """

    max_ms: float = 5000
    name: str = "latency"
    requires = ("latency_ms",)
    inline = True
    _reads_output = False

    def __post_init__(self) -> None:
        non_negative("max_ms", self.max_ms)

    def check(self, sample: Sample) -> ScorerResult:
        taken = _measure("latency_ms", sample.get("latency_ms"))
        reason = f"took {taken:.6g} ms; the limit is {self.max_ms:g} ms"
        return ScorerResult(passed=taken <= self.max_ms, reason=reason)


@dataclass(frozen=True)
class CostUnder(Scorer):
    """Passes if the agent spent at most `max_usd` dollars. An unknown cost fails.

    Args:
        max_usd: The most that one case may cost.
        name: Its name in results and in thresholds.
    """

    max_usd: float = 0.10
    name: str = "cost_under"
    reads = ("cost", "cost_known")
    inline = True
    _reads_output = False

    def __post_init__(self) -> None:
        non_negative("max_usd", self.max_usd)

    def check(self, sample: Sample) -> ScorerResult:
        # `cost_known` speaks only for a cost from its own source or a later one.
        given = () if sample.is_live else (sample.case.fields, sample.keywords)
        for source in (sample.measured, *given):
            if not source.get("cost_known", True):
                break
            if source.get("cost") not in (None, ""):
                spent = _measure("cost", source["cost"])
                reason = f"cost ${spent:.6g}; the limit is ${self.max_usd:g}"
                return ScorerResult(passed=spent <= self.max_usd, reason=reason)
        return fail("the cost is unknown, and is not taken to be zero; report it in an AgentResult")


def _measure(name: str, value: Any) -> float:
    """A table holds numbers as text."""
    return non_negative(name, float(value))
