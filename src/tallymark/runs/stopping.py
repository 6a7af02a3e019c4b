"""Runs cases in a random order, and starts no more once the gate is settled."""

import random
from array import array
from collections.abc import Iterator

from msgspec.structs import replace

from tallymark.analysis.sequential import Question, Settler, questions_against
from tallymark.analysis.thresholds import check_slices, parse_thresholds
from tallymark.core.errors import UsageError
from tallymark.core.kinds import Thresholds
from tallymark.core.records import CaseResult
from tallymark.core.run import Settled
from tallymark.datasets.dataset import Dataset
from tallymark.runs.engine.trials import Trial
from tallymark.runs.request import RunRequest


class EarlyStop:
    """One run's order of cases, and the test that watches their results."""

    def __init__(
        self, request: RunRequest, cases: Dataset, marks: Thresholds | bool, seed: int
    ) -> None:
        """`marks` are thresholds; or `True`, if there is only the baseline to settle."""
        names, repeats = [scorer.name for scorer in request.scorers], request.options["repeats"]
        thresholds = [] if isinstance(marks, bool) else parse_thresholds(marks, names)
        check_slices(thresholds, cases.cases())
        questions = [
            Question(
                one, sum(map(one.holds, cases.cases())) if one.slice else len(cases), one.limit
            )
            for one in thresholds
            if not one.is_ceiling
        ]
        can_pass, self._rules = len(questions) == len(thresholds), request.rules
        rules = request.rules
        for earlier in filter(None, (rules.baseline, rules.accepted)):
            questions += questions_against(earlier, cases.cases(), names, repeats, rules.tolerance)
            # Cases that were removed or edited, or that the baseline erred on, could hide a drop.
            is_alike = earlier.info.spec.dataset.fingerprint == cases.info.fingerprint
            can_pass = can_pass and is_alike and not earlier.totals.problems
        if not questions:
            raise UsageError(
                "Stopping early needs thresholds on scores, or a baseline of the same cases, to "
                'settle: --fail-under, --baseline, stop_early="overall.pass_rate=0.9" or baseline=.'
            )
        if type(seed) is not int:
            raise UsageError(f"seed must be a whole number, not {seed!r}.")
        self._order, self._trials = array("q", range(len(cases))), request.trials
        random.Random(seed).shuffle(self._order)
        self.settler = Settler(questions, self._order, repeats, can_pass)
        self._errored: set[int] = set()

    @property
    def settled(self) -> Settled | None:
        """What the run records of its verdict, once that is known."""
        settled, baseline = self.settler.settled, self._rules.baseline
        if settled is None or baseline is None:
            return settled
        return replace(settled, baseline=baseline.info.id, tolerance=self._rules.tolerance)

    def recall(self, result: CaseResult, redo: bool) -> None:
        """Count a stored result on resuming. Errors are retried even if the gate is settled."""
        if redo:
            self._errored.add(result.index)
        else:
            self.settler(result)

    def trials(self) -> Iterator[Trial]:
        """Yield trials in the drawn order until the verdict is known, a whole case at a time."""
        for trial in self._trials(self._order):
            if not trial.repeat:
                if self.settler.settled is not None and not self._errored:
                    return
                self._errored.discard(trial.index)
            yield trial
