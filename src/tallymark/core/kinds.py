"""The kinds of value that public functions take, as types for editors and type checkers."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol


class Runnable(Protocol):
    """An object with a `run` method, sync or async, that takes a case's input."""

    @property
    def run(self) -> Callable[..., object]:
        """The method that answers."""


class ModelClient(Protocol):
    """An `LLMClient`."""

    @property
    def acomplete(self) -> Callable[..., object]:
        """The method that asks the model."""


class NamedScorer(Protocol):
    """A `Scorer`."""

    @property
    def check(self) -> Callable[..., object]:
        """The method that gives a verdict."""


class Table(Protocol):
    """A pandas DataFrame."""

    @property
    def to_dict(self) -> Callable[..., object]:
        """The method that gives its rows."""


class Evaluated(Protocol):
    """An `EvalResults`."""

    @property
    def run_id(self) -> str:
        """The run's id."""


RunLike = str | os.PathLike[str] | Evaluated
"""A run's results, its id, its name, or the path of a file that it was exported to."""
AgentLike = str | Callable[..., object] | Runnable
"""A reference such as `"agent.py:answer"`; a function, sync or async; or an object with `run`."""

ModelLike = str | ModelClient | Callable[..., object]
"""`"provider:model"`, an `LLMClient`, or a function of the prompt."""

ScorerLike = str | NamedScorer | Callable[..., object]
"""A scorer's name, a reference such as `"checks.py:polite"`, a `Scorer`, or a function."""

Scorers = ScorerLike | Iterable[ScorerLike]
"""One scorer, or several."""

Rows = Iterable[Mapping[str, Any]] | Table
"""A `Dataset`, a list of dicts, or a DataFrame."""

DatasetLike = str | os.PathLike[str] | Rows
"""The path of a file of cases, or the cases themselves."""


Thresholds = str | Iterable[str] | Mapping[str, float] | None
"""Texts such as `"contains=0.9"`, or a dict of each metric's minimum."""
