"""DeepEval's metrics as a scorer, and any client as DeepEval's judge."""

import inspect
import os
from asyncio import to_thread
from collections.abc import Sequence
from copy import copy
from functools import cache
from statistics import fmean
from types import ModuleType
from typing import Any, Self

from tallymark.core.errors import UsageError, optional_module
from tallymark.core.loop import run_sync, together
from tallymark.core.records import ScorerResult
from tallymark.core.values import as_text
from tallymark.messages.chat import read_calls
from tallymark.models.client import LLMClient, as_client
from tallymark.scorers.base import Scorer
from tallymark.scorers.sample import Sample

_OPT_OUT = "DEEPEVAL_TELEMETRY_OPT_OUT"
_RESULTS = frozenset({"score", "reason", "success", "error", "verbose_logs", "evaluation_cost"})


def _deepeval(module: str) -> ModuleType:
    """Import a part of DeepEval, with its telemetry off unless the user has set it."""
    os.environ.setdefault(_OPT_OUT, "1")
    return optional_module(f"deepeval.{module}", extra="deepeval", purpose="This adapter")


class DeepEvalModel:
    """A `DeepEvalBaseLLM` over one of our clients, or over any object with `generate(prompt)`.

    Args:
        model_client: Any of our models, or an object with `generate(prompt)`.
    """

    def __new__(cls, model_client: Any) -> Self:
        _deepeval("models")
        ours: Any = cls
        made: Self = object.__new__(_with_their_base(ours))
        return made

    def __init__(self, model_client: Any) -> None:
        self.model = model_client if hasattr(model_client, "generate") else as_client(model_client)
        self.name = self.get_model_name()

    def load_model(self) -> Any:
        return self.model

    def get_model_name(self) -> str:
        named = getattr(self.model, "name", None) or getattr(self.model, "model", None)
        return str(getattr(named, "value", named) or type(self.model).__name__)

    def generate(self, prompt: str, schema: Any = None) -> Any:
        return run_sync(self.a_generate(prompt, schema))

    async def a_generate(self, prompt: str, schema: Any = None) -> Any:
        if isinstance(self.model, LLMClient):
            return (await self.model.acomplete(prompt, output_type=schema)).output
        reply = await to_thread(self.model.generate, prompt)
        return await reply if inspect.isawaitable(reply) else reply


@cache
def _with_their_base(ours: type) -> Any:
    """The base is added late, so that our name can be imported where DeepEval is missing."""
    base = _deepeval("models").DeepEvalBaseLLM
    return ours if issubclass(ours, base) else type(ours.__name__, (ours, base), {})


class DeepEvalScorer(Scorer):
    """The mean of some DeepEval metrics. It passes if each meets its own threshold.

    Args:
        metrics: DeepEval metrics. Each case gets its own copies.
        input_field: The field that the metrics get as the input.
        output_field: The field that they get as the output.
        name: Its name in results and in thresholds.
    """

    threshold = 1.0  # it has none of its own, so a benchmark goes by the mean alone
    reads = ("expected", "context", "tool_calls", "expected_tool_calls")

    def __init__(
        self,
        metrics: Sequence[Any],
        input_field: str = "content",
        output_field: str = "output",
        *,
        name: str = "deepeval",
    ) -> None:
        self._base, self._cases = _deepeval("metrics").BaseMetric, _deepeval("test_case")
        self.metrics = list(metrics) if isinstance(metrics, Sequence) else [metrics]
        if not self.metrics or not all(isinstance(m, self._base) for m in self.metrics):
            raise UsageError("metrics is a list of one or more of DeepEval's BaseMetric objects.")
        self.input_field, self.output_field, self.name = input_field, output_field, name

    @property
    def requires(self) -> tuple[str, ...]:
        fields = (self.input_field, self.output_field)
        return tuple(field for field in fields if field not in ("content", "output"))

    async def check(self, sample: Sample) -> ScorerResult:
        measured = await together(self._measure(metric, sample) for metric in self.metrics)
        found = [
            {"metric": metric.__name__, "score": metric.score, "reason": metric.reason}
            for metric in measured
        ]
        for metric in measured:
            if metric.error or metric.score is None or not 0 <= metric.score <= 1:
                fault = metric.error or "no score from 0 to 1"
                return ScorerResult.error(f"{metric.__name__}: {fault}")
        reasons = "; ".join(f"{one['metric']}: {one['reason'] or one['score']}" for one in found)
        passed = all(metric.is_successful() is not False for metric in measured)
        score = fmean(metric.score for metric in measured)
        return ScorerResult(score, passed, reasons, details={"metrics": found})

    async def _measure(self, shared: Any, sample: Sample) -> Any:
        """A metric keeps its results on itself, so each case gets a copy."""
        metric, case = copy(shared), self._test_case(sample)
        vars(metric).update(
            {k: copy(v) for k, v in vars(metric).items() if isinstance(v, list | dict | set)}
        )
        metric.score = metric.reason = metric.error = None
        is_async = type(metric).a_measure is not self._base.a_measure
        method = metric.a_measure if is_async else metric.measure
        has_indicator = "_show_indicator" in inspect.signature(method).parameters
        quiet = {"_show_indicator": False} if has_indicator else {}
        await (method(case, **quiet) if is_async else to_thread(method, case, **quiet))
        return metric

    def _test_case(self, sample: Sample) -> Any:
        context = sample.get("context")
        if context is not None:
            context = list(map(as_text, context if isinstance(context, list) else [context]))
        return self._cases.LLMTestCase(
            input=as_text(sample.get(self.input_field, sample.input)),
            actual_output=as_text(sample.get(self.output_field)),
            expected_output=None if sample.expected is None else as_text(sample.expected),
            context=context,
            retrieval_context=context,
            tools_called=self._calls(sample.get("tool_calls")),
            expected_tools=self._calls(sample.get("expected_tool_calls")),
        )

    def _calls(self, calls: Any) -> list[Any] | None:
        if calls is None:
            return None
        read = read_calls(calls)
        outputs: list[Any] = [None] * len(read)
        if isinstance(calls, list) and len(calls) == len(read):
            outputs = [call.get("output") if isinstance(call, dict) else None for call in calls]
        return [
            self._cases.ToolCall(
                name=call["name"], input_parameters=call.get("arguments"), output=output
            )
            for call, output in zip(read, outputs, strict=True)
        ]

    def __tallymark_settings__(self) -> dict[str, Any]:
        metrics = list(map(_settings_of, self.metrics))
        settings = {"metrics": metrics, "fields": [self.input_field, self.output_field]}
        return {"name": self.name, "type": "DeepEvalScorer", "settings": settings}


def _settings_of(metric: Any) -> dict[str, Any]:
    """Return a metric's kind and its plain attributes, without the results that it keeps."""
    simple = {k: v for k, v in vars(metric).items() if isinstance(v, str | int | float | list)}
    settings = {name: value for name, value in simple.items() if name not in _RESULTS}
    return {"metric": type(metric).__name__} | settings
