"""The handle on one run."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from tallymark.analysis import metrics
from tallymark.analysis.metrics import MetricSummary
from tallymark.analysis.trust import MAX_SKIP_RATE
from tallymark.core.errors import UsageError, optional_module, suggest
from tallymark.core.files import PathLike
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import PUBLISHED, RunInfo, is_export
from tallymark.core.usage import Usage
from tallymark.core.values import count, for_stdout
from tallymark.store.database import Location
from tallymark.store.runs import Store, StoredRun

if TYPE_CHECKING:
    from tallymark.analysis.gate import GateReport
    from tallymark.analysis.repeats import FlakyCase, Trials
    from tallymark.analysis.thresholds import Thresholds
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
        """How many trials have the outcome `errored`."""
        return metrics.errored_count(self.stored.totals)

    @property
    def error_rate(self) -> float:
        """The share of trials with an error, which includes failed ones on which a scorer erred."""
        return metrics.error_rate(self.stored.totals)

    @property
    def usage(self) -> dict[str, Usage]:
        """The calls, tokens and cost of the `agent`, and of the `judges`."""
        return {"agent": self.stored.totals.agent, "judges": self.stored.totals.judges}

    def summary(self) -> str:
        """Return the rates as text."""
        from tallymark.reports.text import summary

        return for_stdout(summary(self.stored))

    def by_tag(self) -> dict[str, dict[str, MetricSummary]]:
        """Return `metrics` for the cases of each tag."""
        return metrics.metrics_by_tag(self.stored)

    def worst(self, n: int = 5, scorer: str | None = None) -> list[CaseResult]:
        """Return up to `n` trials that errored or failed, or did so under one scorer.

        Errors come first, but leave room for failures; the lowest scores come first among those.
        """
        return self.stored.worst(n, scorer and scorer_of(self.stored, scorer))

    def pass_at_k(self, scorer: str, k: int) -> float:
        """Return the chance that at least one of `k` trials of a case passes."""
        return self._trials.pass_at_k(scorer_of(self.stored, scorer), k)

    def pass_hat_k(self, scorer: str, k: int) -> float:
        """Return the chance that all of `k` trials of a case pass."""
        return self._trials.pass_hat_k(scorer_of(self.stored, scorer), k)

    def flaky(self) -> list["FlakyCase"]:
        """Return the cases whose trials disagree, the most evenly split first."""
        return self._trials.flaky()

    @cached_property
    def _trials(self) -> "Trials":
        from tallymark.analysis.repeats import Trials

        return Trials(self.stored)

    def compare(self, other: "EvalResults | PathLike") -> "RunComparison":
        """Compare this run, as the baseline, with a later one."""
        from tallymark.results.comparison import RunComparison

        return RunComparison(self.stored, run_or_export(other, None, self.stored.store))

    def export(self, path: PathLike, format: str | None = None) -> None:
        """Write the run to a file, in the format that its name says.

        `json` has results by scorer, `jsonl` whole trials and `csv` a table; `html`, `md` and
        `xml` (JUnit) are reports.
        """
        from tallymark.reports.files import export

        export(self.stored, path, format)

    def publish(self, run_name: str | None = None) -> str:
        """Send the run to the team server, and return the URL of its page. Safe to repeat."""
        from tallymark.remote.runs import publish_run

        return publish_run(self.stored, run_name)

    def to_pandas(self) -> Any:
        """Return a DataFrame with one row for each trial."""
        from tallymark.reports.exports import columns, flat_rows

        pandas = optional_module("pandas", extra="pandas", purpose="to_pandas()")
        return pandas.DataFrame(flat_rows(self.stored), columns=columns(self.stored))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from tallymark.reports.html import notebook_html

        return notebook_html(self.stored)


def stored_run(run: EvalResults | str, db: Location) -> StoredRun:
    """Accept a run as its results, its id or its name."""
    if isinstance(run, EvalResults):
        return run.stored
    if not isinstance(run, str):
        raise UsageError(f"A run is its EvalResults, its id or its name, not {run!r}.")
    if run.startswith(PUBLISHED):
        from tallymark.remote.runs import fetch_run

        return fetch_run(run.removeprefix(PUBLISHED))
    return Store.existing(db).run(run)


def run_or_export(
    run: EvalResults | PathLike, db: Location, beside: Store | None = None
) -> StoredRun:
    """Accept an exported file too. Without `db`, a name is looked for in the store `beside`."""
    if isinstance(run, EvalResults):
        return run.stored
    if isinstance(run, os.PathLike) or is_export(str(run)):
        from tallymark.reports.imports import read_export

        return read_export(os.fspath(run))
    if os.path.splitext(str(run))[1] and os.path.isfile(str(run)):
        raise UsageError(f"Only a .json or .jsonl export can be read as a run, not {run}.")
    if db is None and beside is not None and beside.lasting and isinstance(run, str):
        if not run.startswith(PUBLISHED):
            return beside.run(run)
    return stored_run(run, db)


def scorer_of(run: StoredRun, scorer: str | None) -> str:
    """Return the name of one of a run's scorers. It need not be given if there is only one."""
    names = run.info.spec.scorer_names
    if scorer is None and len(names) == 1:
        return names[0]
    if scorer is None:
        raise UsageError(f"Name one of the run's scorers: {', '.join(names)}.")
    if scorer not in names:
        raise UsageError(f"The run has no scorer {scorer!r}.{suggest(str(scorer), names)}")
    return scorer


def load_run(ref: PathLike, *, db: Location = None) -> EvalResults:
    """Open a run by its id, its name (the newest of that name), as `"latest"`, or an export."""
    return EvalResults(run_or_export(ref, db))


def gate(
    results: EvalResults | PathLike,
    fail_under: "Thresholds" = None,
    max_error_rate: float = 0.0,
    *,
    max_skip_rate: float = MAX_SKIP_RATE,
    baseline: EvalResults | PathLike | None = None,
    tolerance: float = 0.0,
    allow_changes: bool = False,
    db: Location = None,
) -> "GateReport":
    """Hold a run to thresholds such as `"overall.pass_rate=0.9"`, and to a `baseline`.

    The baseline is a run's results, id or name, or a file that one was exported to.
    """
    from tallymark.analysis.decision import Rules, apply_rules

    run = run_or_export(results, db)
    rules = Rules(
        fail_under=fail_under,
        max_error_rate=max_error_rate,
        max_skip_rate=max_skip_rate,
        baseline=None if baseline is None else run_or_export(baseline, db, run.store),
        tolerance=tolerance,
        allow_changes=allow_changes,
    )
    return apply_rules(run, rules).report
