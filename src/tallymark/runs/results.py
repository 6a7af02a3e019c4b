"""The handle on one run."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from msgspec.structs import replace

from tallymark.analysis import metrics
from tallymark.analysis.metrics import MetricSummary
from tallymark.analysis.trust import MAX_SKIP_RATE, Rules
from tallymark.core.errors import optional_module
from tallymark.core.files import PathLike
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import RunInfo
from tallymark.core.usage import Usage
from tallymark.core.values import count, for_stdout
from tallymark.runs.lookup import run_or_export, scorer_of
from tallymark.store.runs import StoredRun

if TYPE_CHECKING:
    from tallymark.analysis.comparison import CaseChange
    from tallymark.analysis.gate import GateReport
    from tallymark.analysis.repeats import FlakyCase, Trials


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
    """A run: its rates, and every trial behind them. `evaluate()` and `load_run()` return one.

    It prints as its `summary()`. Use `worst()` to see what went wrong, `compare()` to set it
    against a later run, and `export()` to write it to a file.

    Attributes:
        metrics: Each scorer's `MetricSummary`, by name.
        cases: Each trial's `CaseResult`, read from the store as it is asked for.
        scores: Each scorer's results, in the order of the cases.
        info: The run's name, agent, dataset, scorers and git commit.
        usage: The calls, tokens and cost of the `"agent"` and of the `"judges"`.

    Example:
        >>> results = evaluate(str.upper, [{"input": "a", "expected": "B"}])
        >>> results.worst()[0].output
        'A'
    """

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
        return self.stored.totals.cases.errored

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
        from tallymark.analysis.slices import metrics_by_tag

        return metrics_by_tag(self.stored)

    def by(self, field: str) -> dict[Any, dict[str, MetricSummary]]:
        """Return `metrics` for the cases that have each value of a field.

        Args:
            field: A field of the cases, or a key of their inputs. A list counts under each item.

        Returns:
            The metrics by value, in order. Cases that have no value are last, under `None`.

        Example:
            >>> cases = [{"input": "a", "expected": "A", "tenant": "acme"}]
            >>> evaluate(str.upper, cases).by("tenant")["acme"]["exact_match"].pass_rate
            1.0
        """
        from tallymark.analysis.slices import metrics_by

        return metrics_by(self.stored, field)

    @property
    def rerun_count(self) -> int:
        """How many more trials were run to settle a gate. Each is among its case's `reruns`."""
        return self.stored.totals.reruns

    def accept(self, name: str | None = None, *, file: PathLike | None = None) -> str:
        """Make this run the baseline, whatever its gate said. Later runs are held to it.

        Args:
            name: The baseline's name; by default, the one that the run was gated against, else its
                own, else `"main"`.
            file: A `.json` file to write its verdicts to as well, to commit as the baseline.

        Returns:
            The name, which the run now has.
        """
        from tallymark.runs.baselines import accept

        return accept(self.stored, name, file)

    def worst(self, n: int = 5, scorer: str | None = None) -> list[CaseResult]:
        """Return the trials that errored or failed, worst first.

        Args:
            n: The most trials to return.
            scorer: A scorer's name, to consider only that scorer's errors and failures.

        Returns:
            Errored trials and then failed ones, each group with its lowest scores first. If there
            are many of both, each group gets about half of the `n` places.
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
        """Compare this run, as the baseline, with a later one, case by case.

        Args:
            other: The later run: its results, its id, its name or an exported file.

        Returns:
            The change in each scorer, and the cases that regressed or improved.
        """

        current = run_or_export(other, None, self.stored.store)
        return RunComparison(Rules(baseline=self.stored), current)

    def export(self, path: PathLike, format: str | None = None) -> None:
        """Write the run to a file.

        Args:
            path: The file to write.
            format: `"json"` for results by scorer, `"jsonl"` for whole trials, `"csv"` for a table,
                or `"html"`, `"md"` or `"xml"` (JUnit) for a report. By default, it is taken from
                the file's extension.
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


class RunComparison:
    """What changed from a baseline to a later run, case by case. `compare_runs()` returns one.

    It prints as a report, and its `gate()` fails on a regression.

    Attributes:
        verdict: One word for the whole, which agrees with `gate()`.
        scorers: Each scorer's `ScorerChange`, by name.
        regressed: A `CaseChange` for each case that passes less often. `improved` has the reverse.
        added: The ids of the cases that only the later run has. `removed` has the reverse.
        edited: The ids of the cases that differ between the runs, and so are not compared.
        agent_changes: In what the two agents differ.
    """

    def __init__(self, rules: Rules, current: StoredRun) -> None:
        from tallymark.analysis.comparison import compare

        assert rules.baseline is not None
        self.baseline, self.current = EvalResults(rules.baseline), EvalResults(current)
        self._found = found = compare(rules.baseline, current, rules.accepted is not None)
        self._rules, self.scorers = rules, found.scorers
        self.regressed, self.improved = found.regressed, found.improved
        self.added, self.removed, self.errored = found.added, found.removed, found.errored
        self.edited, self.changed_scorers = found.edited, found.changed_scorers
        self.changed_keywords, self.agent_changes = found.changed_keywords, found.agent_changes
        self.by_tag, self.latency_ms, self.cost = found.by_tag, found.latency_ms, found.cost

    @cached_property
    def verdict(self) -> str:
        """What `gate()` finds, in one word.

        It fails on `"worse"`, and on `"unsettled"`, a drop that may be chance. It is `"invalid"` if
        the runs cannot be compared. It passes on `"better"`, `"unclear"` and `"same"`.
        """
        from tallymark.analysis.decision import apply_rules

        return str(apply_rules(self.current.stored, self._rules, self._found).verdict)

    def trials(self, change: "CaseChange") -> tuple[list[CaseResult], list[CaseResult]]:
        """Return a changed case's trials in the baseline and in the current run."""
        before = self.baseline.stored.results_at(change.baseline_index)
        return before, self.current.stored.results_at(change.current_index)

    def gate(
        self,
        tolerance: float = 0.0,
        max_error_rate: float = 0.0,
        *,
        max_skip_rate: float = MAX_SKIP_RATE,
        allow_changes: bool = False,
    ) -> "GateReport":
        """Fail if a scorer has dropped by more than `tolerance`, unless chance explains that."""
        from tallymark.analysis.decision import apply_rules

        limits = {"max_error_rate": max_error_rate, "max_skip_rate": max_skip_rate}
        rules = replace(self._rules, tolerance=tolerance, allow_changes=allow_changes, **limits)
        return apply_rules(self.current.stored, rules, self._found).report

    def __repr__(self) -> str:
        from tallymark.reports.comparison_text import comparison_text

        return for_stdout(comparison_text(self._found))
