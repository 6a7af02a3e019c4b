"""The handle on a benchmark."""

import csv
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from tallymark.analysis.trust import heavy_skips, unfit_judges
from tallymark.benchmarking.leaderboard import chart, leaderboard_text
from tallymark.benchmarking.standings import Difference, differences, ranking, standings_of
from tallymark.core.errors import optional_module
from tallymark.core.files import PathLike, replacing
from tallymark.core.values import as_text, for_stdout, plain, quoted
from tallymark.reports.exports import spreadsheet_cell
from tallymark.reports.text import one_line, printable, why
from tallymark.runs.results import EvalResults
from tallymark.store.prompts import Prompt, PromptCatalog


class BenchmarkResults:
    """What `Benchmark.run` returns. It prints as a leaderboard.

    Attributes:
        metrics: A DataFrame with each model's score, pass rate, error rate, latency and cost.
        ranking: The models that have a score, best first.
        differences: For each pair of models, how far one is ahead, and whether that is more than
            chance.
        runs: Each model's `EvalResults`.
        name: What `resume=` knows the benchmark by.
    """

    def __init__(self, metrics: Any, prompt: str) -> None:
        """`metrics` is a DataFrame by client name, or a dict of such rows."""
        rows = metrics if isinstance(metrics, Mapping) else metrics.to_dict("index")
        self._rows: dict[str, dict[str, Any]] = {
            str(name): plain(row) for name, row in rows.items()
        }
        self.prompt = prompt
        self.name: str | None = None
        """What `resume=` knows the benchmark by."""
        self.runs: dict[str, EvalResults] = {}
        self.ranking: list[str] = []
        self.differences: list[Difference] = []

    @classmethod
    def of_runs(cls, name: str, runs: dict[str, EvalResults], prompt: str) -> Self:
        """Work out the standings of one run for each model."""
        standings = standings_of({model: run.stored for model, run in runs.items()})
        results = cls({model: standing.metrics for model, standing in standings.items()}, prompt)
        results.name, results.runs = name, runs
        results.ranking, results.differences = ranking(standings), differences(standings)
        return results

    @cached_property
    def metrics(self) -> Any:
        """A DataFrame with a row for each model, in the order given."""
        pandas = optional_module("pandas", extra="pandas", purpose="BenchmarkResults.metrics")
        frame = pandas.DataFrame(list(self._rows.values()), index=list(self._rows))
        return frame.fillna(float("nan")).infer_objects()

    def summary(self) -> str:
        """Return the leaderboard as text, and what went wrong."""
        notes = [
            printable(f"{model}: {run.info.stop_reason or _first_error(run)}").replace("\n", " ")
            for model, run in self.runs.items()
            if run.errored_count or not run.complete
        ]
        for model, run in self.runs.items():
            doubts = (*heavy_skips(run.stored.totals), *unfit_judges(run.stored))
            notes += [printable(f"{model}: {doubt}") for doubt in doubts]
        board = leaderboard_text(self._rows, self.ranking, self.differences)
        return for_stdout("\n".join([board, *notes]))

    def to_csv(self, path: PathLike) -> None:
        """Write the metrics as a table."""
        columns = list(next(iter(self._rows.values()), ()))
        with replacing(path) as file:
            rows: list[list[Any]] = [["model", *columns]]
            rows += [[name, *map(row.get, columns)] for name, row in self._rows.items()]
            csv.writer(file).writerows(map(spreadsheet_cell, row) for row in rows)

    def to_json(self, path: PathLike) -> None:
        """Write the metrics, by model."""
        with replacing(path) as file:
            file.write(as_text(self._rows) + "\n")

    def to_svg(self, path: PathLike) -> None:
        """Write a chart of score against cost."""
        with replacing(path) as file:
            file.write(chart(self._rows))

    def to_catalog(self, catalog: PromptCatalog, prompt_name: str) -> None:
        """Add a version of the prompt, with its metrics, for each model."""
        for model, row in self._rows.items():
            catalog.store_prompt(Prompt(prompt_name, model, self.prompt, row))

    def __repr__(self) -> str:
        return self.summary()


def _first_error(run: EvalResults) -> str:
    case = run.worst(1)[0]
    example = f"{case.problem} on {quoted(case.input, 40)}: {one_line(why(case), 200)}"
    return f"{run.errored_count} errored; {example}"
