"""The handle on one run."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from tallymark.analysis import metrics
from tallymark.analysis.metrics import MetricSummary
from tallymark.core.errors import UsageError, optional_module, suggest
from tallymark.core.files import PathLike
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import RunInfo
from tallymark.core.usage import Usage
from tallymark.core.values import count
from tallymark.store.database import Location
from tallymark.store.runs import Store, StoredRun

if TYPE_CHECKING:
    from tallymark.analysis.gate import GateReport, Thresholds
    from tallymark.results.comparison import RunComparison


class Cases(Sequence[CaseResult]):
    """A run's trials in dataset order, read from the store as they are asked for."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run

    def __len__(self) -> int:
        return self._run.totals.trials

    def __iter__(self) -> Iterator[CaseResult]:
        return self._run.results()

    @overload
    def __getitem__(self, index: int) -> CaseResult: ...

    @overload
    def __getitem__(self, index: slice) -> list[CaseResult]: ...

    def __getitem__(self, index: int | slice) -> CaseResult | list[CaseResult]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._run.results_between(chosen, chosen + 1)[0]
        if not chosen:
            return []
        ends = sorted((chosen[0], chosen[-1]))
        return self._run.results_between(ends[0], ends[1] + 1)[:: chosen.step]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{count(len(self), 'case')} of run {self._run.info.id}>"


class EvalResults:
    """A run: its rates, and every trial behind them."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        self.cases = Cases(stored)

    @property
    def run_id(self) -> str:
        """What `load_run`, `resume=` and the command line know this run by."""
        return self.stored.info.id

    @property
    def info(self) -> RunInfo:
        """The run's name, dataset, scorer settings and git commit."""
        return self.stored.info

    @property
    def complete(self) -> bool:
        """Whether every trial has a result."""
        return self.stored.complete

    @cached_property
    def metrics(self) -> dict[str, MetricSummary]:
        """Each scorer's rates."""
        return metrics.scorer_metrics(self.stored.totals)

    @cached_property
    def scores(self) -> dict[str, list[ScorerResult]]:
        """Each scorer's result for every trial, in dataset order."""
        scores: dict[str, list[ScorerResult]] = {n: [] for n in self.info.spec.scorer_names}
        for case in self.cases:
            for name, result in case.scores.items():
                scores[name].append(result)
        return scores

    @property
    def errored_count(self) -> int:
        """How many trials had a failed agent, an errored scorer, no verdict or no review."""
        return metrics.errored_count(self.stored.totals)

    @property
    def error_rate(self) -> float:
        """`errored_count` as a share of all trials."""
        return metrics.error_rate(self.stored.totals)

    @property
    def usage(self) -> dict[str, Usage]:
        """The calls, tokens and cost of the `agent`, and of the `judges`."""
        return {"agent": self.stored.totals.agent, "judges": self.stored.totals.judges}

    def summary(self) -> str:
        """Return the rates as text."""
        from tallymark.reports.text import summary

        return summary(self.stored)

    def by_tag(self) -> dict[str, dict[str, MetricSummary]]:
        """Return `metrics` for the cases of each tag."""
        return metrics.metrics_by_tag(self.stored)

    def worst(self, n: int = 5, scorer: str | None = None) -> list[CaseResult]:
        """Return up to `n` trials that errored or failed, or did so under one scorer.

        Errors come first, but leave room for failures; the lowest scores come first among those.
        """
        names = self.info.spec.scorer_names
        if scorer is not None and scorer not in names:
            raise UsageError(f"The run has no scorer {scorer!r}.{suggest(scorer, names)}")
        if n <= 0 or self.stored.totals.cases.passed == len(self.cases):
            return []
        errored = self.stored.worst("errored", n, scorer)
        failed = self.stored.worst("failed", n - min(len(errored), (n + 1) // 2), scorer)
        return errored[: n - len(failed)] + failed

    def compare(self, other: "EvalResults | str") -> "RunComparison":
        """Compare this run, as the baseline, with a later one."""
        from tallymark.results.comparison import RunComparison

        later = self.stored.store.run(other) if isinstance(other, str) else stored_run(other, None)
        return RunComparison(self.stored, later)

    def export(self, path: PathLike, format: str | None = None) -> None:
        """Write `json` (results by scorer), `jsonl` (whole trials) or `csv`, by the file's name."""
        from tallymark.reports.exports import export

        export(self.stored, path, format)

    def to_pandas(self) -> Any:
        """Return a DataFrame with one row for each trial."""
        from tallymark.reports.exports import columns, flat_rows

        pandas = optional_module("pandas", extra="pandas", purpose="to_pandas()")
        return pandas.DataFrame(flat_rows(self.stored), columns=columns(self.stored))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from tallymark.reports.notebook import run_html

        return run_html(self.stored, self.worst())


def stored_run(run: EvalResults | str, db: Location) -> StoredRun:
    """Accept a run as its results, its id or its name."""
    if isinstance(run, EvalResults):
        return run.stored
    if not isinstance(run, str):
        raise UsageError(f"A run is its EvalResults, its id or its name, not {run!r}.")
    return Store.existing(db).run(run)


def load_run(ref: str, *, db: Location = None) -> EvalResults:
    """Open a stored run by its id, by its name (the newest of that name), or as `"latest"`."""
    return EvalResults(stored_run(ref, db))


def gate(
    results: EvalResults | str,
    fail_under: "Thresholds" = None,
    max_error_rate: float = 0.0,
    *,
    db: Location = None,
) -> "GateReport":
    """Hold a run to thresholds such as `"overall.pass_rate=0.9"`."""
    from tallymark.analysis.gate import gate_run

    return gate_run(stored_run(results, db), fail_under, max_error_rate)
