"""The handle on a simulation, which is a run like any other."""

from typing import Any

from msgspec import Struct

from tallymark.analysis.metrics import summarise
from tallymark.runs.results import EvalResults


class SimulationResult(Struct, frozen=True):
    """One conversation. One with an `error` has not passed, and has not failed either.

    Attributes:
        scenario_name: The scenario that it is of.
        passed: Whether every scorer passed it.
        transcript: Its messages.
        verdicts: For each criterion, whether it holds, and why.
        error: Why it has no verdict, if it has none.
    """

    scenario_name: str
    passed: bool
    transcript: list[dict[str, Any]]
    verdicts: list[dict[str, Any]]
    trace_id: str | None
    error: str | None


class SimulationResults(EvalResults):
    """What `simulate()` returns: an `EvalResults` whose cases are conversations.

    Attributes:
        results: Each conversation's `SimulationResult`.
        pass_rate: The share that passed, of `pass_count` and `fail_count` together.
    """

    @property
    def results(self) -> list[SimulationResult]:
        """Each conversation, in the scenarios' order."""
        return [
            SimulationResult(
                case.id,
                case.outcome == "passed",
                case.measured.get("messages", []),
                (case.scores["criteria"].details or {}).get("verdicts", [])
                if "criteria" in case.scores
                else [],
                case.measured.get("trace_id"),
                case.error
                or next((v.reason for v in case.scores.values() if v.errored), case.problem),
            )
            for case in self.cases
        ]

    @property
    def pass_count(self) -> int:
        """How many conversations passed."""
        return self.stored.totals.cases.passed

    @property
    def fail_count(self) -> int:
        """How many failed, apart from those that errored."""
        return self.stored.totals.cases.failed

    @property
    def pass_rate(self) -> float | None:
        """The share that passed of those that passed or failed: a gate's `cases.pass_rate`."""
        return summarise("cases", self.stored.totals.cases).pass_rate
