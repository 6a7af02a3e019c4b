"""What several trials of one case show: how often it can pass, and how reliably."""

import re
from collections import defaultdict
from math import comb, fsum

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.settings import positive_int
from tallymark.core.totals import cluster_of
from tallymark.core.values import as_text
from tallymark.store.runs import StoredRun


class FlakyCase(Struct, frozen=True):
    """A case that a scorer passed in some of its trials, and failed in others.

    Attributes:
        id: The case's id.
        scorer: The scorer's name.
        passed: How many trials it passed.
        trials: How many it judged.
    """

    id: str
    scorer: str
    passed: int
    trials: int


class Trials:
    """Each case's verdicts and passes, for each scorer.

    Without repeats, the rows of one `group`, or else with one input, are one case's trials.
    """

    def __init__(self, run: StoredRun) -> None:
        spec = run.info.spec
        self._counts: dict[str, dict[str, list[int]]] = {
            name: defaultdict(lambda: [0, 0]) for name in spec.scorer_names
        }
        for result in run.results():
            key = result.id
            if spec.repeats == 1 and cluster_of(result):
                key = as_text(result.fields["group"])
            elif spec.repeats == 1 and "id" not in result.fields:
                key = re.sub(r"^([0-9a-f]{16})-\d+$", r"\1", key)  # without its occurrence
            for name, verdict in result.scores.items():
                if not verdict.skipped:
                    counts = self._counts[name][key]
                    counts[0] += not verdict.errored
                    counts[1] += verdict.passed

    def pass_at_k(self, scorer: str, k: int) -> float:
        """Return the chance that at least one of `k` trials of a case passes."""
        cases = self._with_enough(scorer, k)
        return fsum(1 - comb(n - passed, k) / comb(n, k) for n, passed in cases) / len(cases)

    def pass_hat_k(self, scorer: str, k: int) -> float:
        """Return the chance that all of `k` trials of a case pass."""
        cases = self._with_enough(scorer, k)
        return fsum(comb(passed, k) / comb(n, k) for n, passed in cases) / len(cases)

    def flaky(self) -> list[FlakyCase]:
        """Return the cases whose trials disagree, the most evenly split first."""
        found = [
            FlakyCase(id, scorer, passed, n)
            for scorer, cases in self._counts.items()
            for id, (n, passed) in cases.items()
            if 0 < passed < n
        ]
        return sorted(found, key=lambda case: abs(case.passed / case.trials - 0.5))

    def _with_enough(self, scorer: str, k: int) -> list[list[int]]:
        positive_int("k", k)
        cases = list(self._counts[scorer].values())
        # Leaving those out would favour the agent: its hard cases are the ones that error.
        if short := sum(n < k for n, _ in cases) or not cases:
            raise UsageError(
                f"For k={k}, each case needs {k} trials that {scorer} judged, and "
                f"{f'{short} of {len(cases)} have' if cases else 'all have'} fewer. Run with "
                f"repeats={k}, and resume the run if some trials errored."
            )
        return cases
