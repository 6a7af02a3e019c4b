"""Scenarios for simulated conversations, and the files that hold them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tallymark.core.errors import DatasetError, UsageError, suggest
from tallymark.core.fields import field_name
from tallymark.core.files import PathLike, is_taken
from tallymark.core.kinds import ModelLike
from tallymark.core.settings import positive_int, text_list
from tallymark.core.values import as_text, composed, is_blank
from tallymark.datasets import cells
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.regressions import check_jsonl
from tallymark.datasets.saving import write_jsonl

_PERSONA_TURNS = 6
_LISTS = ("script", "success_criteria", "failure_criteria")
_KEYS = ("persona", "max_turns", "model_written", *_LISTS)


@dataclass(kw_only=True)
class SimulatedUser:
    """Who talks to the agent in a scenario. Give it a `persona` or a `script`.

    Args:
        persona: A description of a user, whom a model plays until that user is done.
        script: The user's messages, in order.
        llm: The model that plays the persona; by default, the run's judge.
    """

    persona: str | None = None
    script: Sequence[str] | None = None
    llm: ModelLike | None = None

    def __post_init__(self) -> None:
        if is_blank(self.persona) == (not self.script):
            raise UsageError("A simulated user has either a persona or a script.")
        if self.script and not all(map(str.strip, text_list("script", self.script))):
            raise UsageError("A script has an empty message.")
        self.script = list(text_list("script", self.script)) if self.script else None


@dataclass
class Scenario:
    """A conversation to rehearse.

    Args:
        name: Its id in the run.
        user: Who talks to the agent.
        success_criteria: Statements about the agent that must all hold.
        failure_criteria: Statements of which none may hold.
        max_turns: The most messages of both speakers together; by default, 6 or the whole script.
        fields: Fields for other scorers, such as `expected_trajectory`.
        model_written: Whether a model wrote the scenario.
    """

    name: str
    user: SimulatedUser
    success_criteria: Sequence[str] = ()
    failure_criteria: Sequence[str] = ()
    max_turns: int | None = None
    _: KW_ONLY
    fields: dict[str, Any] = field(default_factory=dict)
    """For other scorers, as a case's fields are."""
    model_written: bool = False

    def terms(self) -> dict[str, Any]:
        """Return what decides the conversation and its verdict, checked."""
        if not isinstance(self.user, SimulatedUser):
            raise UsageError(f"The user of {self.name} must be a SimulatedUser.")
        turns = self.max_turns
        if turns is None:
            turns = 2 * len(self.user.script) if self.user.script else _PERSONA_TURNS
        if positive_int("max_turns", turns) < 2:
            raise UsageError(f"The max_turns of {self.name} counts both speakers, so is 2 or more.")
        user = {"script": self.user.script} if self.user.script else {"persona": self.user.persona}
        criteria = {key: list(text_list(key, getattr(self, key))) for key in _LISTS[1:]}
        return {"name": self.name, **user, **criteria, "max_turns": turns}


def load_scenarios(path: PathLike) -> list[Scenario]:
    """Read scenarios from a file.

    Args:
        path: Any dataset file whose rows have a `name`, and a `persona` or a `script`.

    Returns:
        The scenarios, in the file's order.
    """
    scenarios = []
    for item in Dataset.load(path, {"input": "name"}):
        name = as_text(item.pop("input"))
        try:
            scenarios.append(_scenario(name, {k: v for k, v in item.items() if not is_blank(v)}))
            scenarios[-1].terms()
        except ValueError as error:
            raise DatasetError(f"{os.fspath(path)}, scenario {name!r}: {error}") from None
    return scenarios


def save_scenarios(scenarios: Iterable[Scenario], path: PathLike) -> None:
    """Write scenarios to a new JSONL file, to edit and to simulate.

    Args:
        scenarios: The scenarios.
        path: The file, which must not exist yet.
    """
    check_new(path)
    rows = [
        s.terms()
        | {"max_turns": s.max_turns}
        | s.fields
        | ({"model_written": True} if s.model_written else {})
        for s in scenarios
    ]
    write_jsonl(path, rows, append=False)


def check_new(path: PathLike) -> None:
    """Refuse a file that exists, since people may have edited its scenarios."""
    check_jsonl(path)
    if is_taken(path):
        raise UsageError(f"{os.fspath(path)} exists. Name a new file.")


def _scenario(name: str, item: Mapping[str, Any]) -> Scenario:
    given = {field_name(key) if field_name(key) in _KEYS else key: v for key, v in item.items()}
    fields = {key: value for key, value in given.items() if key not in _KEYS}
    for key in fields:  # A misspelt key would silently drop a criterion.
        if hint := suggest(field_name(key), _KEYS, 0.8):
            raise ValueError(f"there is no key {key!r}.{hint}")
    script, success, failure = (_texts(given.get(key, [])) for key in _LISTS)
    turns: Any = given.get("max_turns")
    if isinstance(turns, str | float):
        with suppress(ValueError):
            turns = int(float(turns)) if float(turns).is_integer() else turns
    return Scenario(
        composed(name),
        SimulatedUser(persona=given.get("persona"), script=script),
        success,
        failure,
        turns,
        fields=fields,
        model_written=as_text(given.get("model_written")).lower() == "true",
    )


def _texts(value: Any) -> Any:
    """Read a cell that holds a list, or one text on each line."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(('["', "['")):
        return cells.structure(value)
    return [line.strip() for line in value.splitlines() if line.strip()]
