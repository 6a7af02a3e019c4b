"""One prompt and one dataset, on several models. Each model's part is a run like any other."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from tallymark.agents.under_test import AgentUnderTest
from tallymark.benchmarking.clients import BenchmarkClient
from tallymark.benchmarking.results import BenchmarkResults
from tallymark.benchmarking.scoring import AtMark, column, row_of
from tallymark.core.errors import DatasetError, ModelAccessError, NoSuchColumnError, UsageError
from tallymark.core.kinds import DatasetLike, ScorerLike
from tallymark.core.loop import run_sync, together
from tallymark.core.run import PUBLISHED, Experiment
from tallymark.core.values import as_text, quoted
from tallymark.datasets.dataset import Dataset
from tallymark.runs.engine.trials import Trial
from tallymark.runs.evaluate import trials_of
from tallymark.runs.job import Job
from tallymark.runs.options import (
    OF_A_BASELINE,
    Options,
    RunOptions,
    documents_options,
    read_options,
)
from tallymark.runs.request import RunRequest
from tallymark.runs.results import EvalResults
from tallymark.scorers.judges.templates import Template
from tallymark.store.runs import Store, StoredRun

KIND = "benchmark"

Clients = Mapping[str, Any] | Sequence[str]


class Benchmark:
    """Compares several models on one prompt and one dataset.

    Args:
        prompt: The text to send. `{content}` stands for a row's input, and `{name}` for any other
            column.
        data: Any dataset. Its input may be named `content`, and its expected value `reference`.
        scorer: Any scorer, or an object whose `score(row)` returns a score and its feedback.
        pass_threshold: The score at which a row passes.
        generate_kwargs: Parameters for every model, such as `temperature`.

    Example:
        >>> benchmark = Benchmark("Say {content}", [{"content": "a", "reference": "a"}], "contains")
        >>> benchmark.run({"echo": lambda prompt: prompt, "mute": lambda prompt: "no"}).ranking
        ['echo', 'mute']
    """

    def __init__(
        self,
        prompt: str,
        data: DatasetLike,
        scorer: ScorerLike | object,
        pass_threshold: float = 0.7,
        generate_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """`data` is any dataset; its input may be named `content`. `{column}` is a placeholder."""
        self.prompt, self.data, self.scorer = prompt, data, scorer
        self.pass_threshold, self.generate_kwargs = pass_threshold, generate_kwargs
        self._scorer, self._cases = AtMark(scorer, pass_threshold), rows_of(data)
        self._template = Template(prompt)
        self._template.text = prompt  # a space at its end is part of it
        self._columns = self._checked_columns()

    @documents_options("progress", *OF_A_BASELINE)
    def run(
        self, clients: Clients, *, concurrency: int = 16, **options: Unpack[RunOptions]
    ) -> BenchmarkResults:
        """Run every client on every row.

        Args:
            clients: Models by name, or a list of `"provider:model"` texts.
            concurrency: How many rows are under way at once, for each client.
            **options: As for `evaluate()`, for each client.

        Returns:
            The leaderboard, and each client's run.
        """
        options.setdefault("run_name", _new_name())
        try:
            return run_sync(self.arun(clients, concurrency=concurrency, **options))
        except KeyboardInterrupt as stop:
            if options.get("persist", True):
                stop.add_note(f"To go on, resume {options.get('resume') or options['run_name']}.")
            raise

    async def arun(
        self, clients: Clients, *, concurrency: int = 16, **options: Unpack[RunOptions]
    ) -> BenchmarkResults:
        """Do what `run` does, with the same arguments, on this loop."""
        given = {**options, "concurrency": concurrency, "progress": False}
        shared, unknown = read_options(given, leave_out=OF_A_BASELINE)
        for keyword in unknown:
            raise UsageError(f"A benchmark has no option {keyword!r}.")
        resume = shared["resume"]
        name = resume or shared["run_name"] or _new_name()
        parameters = dict(self.generate_kwargs or {})
        named = clients if isinstance(clients, Mapping) else {str(c): c for c in clients}
        is_listed = isinstance(clients, Mapping) or all(isinstance(c, str) for c in clients)
        if not named or isinstance(clients, str) or not is_listed or len(named) < len(clients):
            raise UsageError('Give the clients by name, as in {"small": "ollama:qwen3"}.')
        benchmarked = {model: BenchmarkClient(model, c, parameters) for model, c in named.items()}

        def plan() -> dict[str, Job]:
            begun = (
                {} if resume is None else _begun(Store.existing(shared["db"]), name, list(named))
            )
            jobs = {}
            for model, client in benchmarked.items():
                own = shared | {"run_name": f"{name}/{model}", "resume": begun.get(model)}
                jobs[model] = Job(self._request(Experiment(KIND, name, model), client, own))
                jobs[model].resume_hint = lambda _: f"resume the benchmark {name}"
            return jobs

        jobs = await asyncio.to_thread(plan)

        async def in_turn(models: list[str]) -> None:
            for model in models:
                # A model that cannot be reached ends its own run, which says why.
                with benchmarked[model].borrowed(), suppress(ModelAccessError):
                    await jobs[model].arun()

        # Two stateful clients may be views of one chat, so they never run side by side.
        stateful = [model for model, client in benchmarked.items() if client.is_stateful]
        await together(map(in_turn, [stateful, *([m] for m in jobs if m not in stateful)]))
        runs = {model: EvalResults(job.stored) for model, job in jobs.items()}
        return await asyncio.to_thread(BenchmarkResults.of_runs, name, runs, self.prompt)

    def _request(self, part: Experiment, client: BenchmarkClient, options: Options) -> RunRequest:
        if client.is_stateful:
            if options["backend"] != "local":
                raise UsageError(f"The client {part.variant} keeps a chat, so it cannot go to Ray.")
            options["concurrency"] = 1
        agent = AgentUnderTest(client.answer)
        agent.name = part.variant
        terms = {
            "prompt_template": self.prompt,
            "generate_kwargs": dict(self.generate_kwargs or {}),
        }
        return RunRequest(
            kind="evaluate",
            agent=agent,
            dataset=self._cases.info,
            trials=partial(self._trials, options["repeats"]),
            scorers=[self._scorer],
            keywords=terms | {"benchmarked": client.identity},  # resuming refuses a change in any
            options=options,
            experiment=part,
        )

    def _trials(self, repeats: int) -> Iterator[Trial]:
        for trial in trials_of(self._cases, repeats, live=True):
            row = row_of(trial.case)
            trial.asked = self._template.fill({c: as_text(column(row, c)) for c in self._columns})
            yield trial

    def _checked_columns(self) -> list[str]:
        """Return the placeholders that are columns. Any other stays in the prompt as it is."""
        lacking: dict[str, Any] = {}
        used: dict[str, None] = {}
        if not self._cases:
            raise DatasetError("The benchmark's data has no rows.")
        for trial in trials_of(self._cases, 1, live=True):
            row = row_of(trial.case)
            for name in self._template.names:
                if column(row, name) is None:
                    lacking.setdefault(name, trial.case.input)
                else:
                    used[name] = None
        if not used:
            raise UsageError(
                f"The prompt needs {{content}}, or another column; it has {list(lacking)}."
            )
        if unfilled := [name for name in lacking if name not in used]:
            message = "No column is named %s, so that goes to the models as it is, in braces."
            logging.getLogger("tallymark").warning(message, " or ".join(unfilled))
        for name in used:
            if name in lacking:
                raise DatasetError(f"The row {quoted(lacking[name])} has no {name} for the prompt.")
        return list(used)


def part_of(run: StoredRun) -> tuple[str, str] | None:
    """Return the names of the benchmark and of the model that a run is for, if it is for one."""
    part, spec = run.info.experiment, run.info.spec
    is_ranked = part and part.kind == KIND and len(spec.scorers) == 1 and spec.trials
    return (part.name, part.variant) if part and is_ranked else None


def rows_of(data: Any, columns: Mapping[str, str] | None = None, **reading: Any) -> Dataset:
    """Read a benchmark's data, whose input is its column `content` if it has one."""
    if isinstance(data, Dataset):
        return data
    is_file = isinstance(data, str | os.PathLike)
    read: Callable[..., Dataset] = partial(Dataset.load, **reading) if is_file else Dataset
    data = list(data) if isinstance(data, Iterator) else data
    if not columns and not (is_file and str(data).startswith(PUBLISHED)):
        with suppress(NoSuchColumnError):
            return read(data, columns={"input": "content"})
    return read(data, columns=columns)


def _new_name() -> str:
    return f"benchmark-{os.urandom(4).hex()}"


def _begun(store: Store, name: str, models: list[str]) -> dict[str, str]:
    """Return the run id of each model in a benchmark, omitting models that never started."""
    ids = {}
    for model in models:
        with suppress(UsageError):
            ids[model] = store.run(f"{name}/{model}").info.id
    if not ids:
        raise UsageError(
            f"No benchmark of these models is named {name!r}. See `tallymark eval list`."
        )
    return ids
