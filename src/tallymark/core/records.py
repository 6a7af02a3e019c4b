"""The records that travel from a dataset, through the agent and the scorers, to the store."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import force_setattr

from tallymark.core.chat import is_chat, read_calls, read_chat
from tallymark.core.errors import SimulatedUserError
from tallymark.core.fields import PARAMETER_FIELD, field_name, spellings
from tallymark.core.usage import ModelCall
from tallymark.core.values import as_text, fresh, is_blank

Outcome = Literal["passed", "failed", "errored", "skipped"]
Problem = Literal[
    "agent failed", "simulated user failed", "scorer errored", "needs review", "not judged"
]
RETRIED = frozenset({"agent failed", "simulated user failed", "scorer errored"})
"""The problems that resuming a run may cure."""

_DERIVED: Any = object()


class Case(Struct, array_like=True, gc=False):
    """One row of a dataset. `fields` has its other columns, a given `id` and `output` too."""

    id: str
    input: Any
    expected: Any = None
    tags: tuple[str, ...] = ()
    fields: dict[str, Any] = {}

    def to_item(self) -> dict[str, Any]:
        """Return the row as users write it."""
        item = {"id": self.fields["id"]} if "id" in self.fields else {}
        item["input"] = self.input
        if self.expected is not None:
            item["expected"] = self.expected
        if self.tags:
            item["tags"] = list(self.tags)
        return item | self.fields


class AgentResult(Struct):
    """An agent's output, with what else it knows about the call. `None` means not reported."""

    output: Any = ""
    tool_calls: list[Any] | None = None
    context: Any = None
    messages: list[Any] | None = None
    tokens_used: int | None = None
    cost: float | None = None
    cost_known: bool | None = None
    latency_ms: float | None = None
    trace_id: str | None = None
    retrieved_ids: list[Any] | None = None


class Sample(Struct):
    """All that a scorer sees of one trial."""

    input: Any
    output: Any
    expected: Any
    case: Case
    keywords: Mapping[str, Any] = {}
    measured: Mapping[str, Any] = {}

    @property
    def text(self) -> str:
        """The output as text."""
        return as_text(self.output)

    def get(self, name: str, default: Any = None) -> Any:
        """Find a field in the case, else among the run's keywords, else in the agent's result."""
        if name == "expected":
            return default if self.expected is None else self.expected
        if "|" in name:
            return next((v for v in map(self.get, name.split("|")) if v is not None), default)
        own = PARAMETER_FIELD.get(field_name(name))
        if own == "output":
            return self.output
        keys = spellings(name)
        for source in (self.case.fields, self.keywords, self.measured):
            for key in keys:
                if key in source and not is_blank(source[key]):
                    value = source[key]
                    if key != name and name in ("actual_trajectory", "expected_trajectory"):
                        return [call["name"] for call in read_calls(value)]
                    return value
        if "conversation" in keys:
            chat = self.measured.get("messages")
            given = self.input if is_chat(self.input) else []
            if chat and given and read_chat(chat).turns[:1] != read_chat(given).turns[:1]:
                chat = [*given, *chat]  # the agent returned only what is new
            return chat or given or default
        if own is None:
            return default
        value = getattr(self.case if own in ("id", "tags") else self, own)
        return default if value is None else list(value) if own == "tags" else value

    def copy(self) -> "Sample":
        """Return a sample that users' code may change without harm."""
        case = self.case
        return Sample(
            fresh(self.input),
            fresh(self.output),
            fresh(self.expected),
            Case(case.id, fresh(case.input), fresh(case.expected), case.tags, fresh(case.fields)),
            fresh(self.keywords),
            fresh(self.measured),
        )

    def all_fields(self) -> dict[str, Any]:
        """Return every field by name."""
        names = (*self.measured, *self.keywords, *self.case.fields, "id", "tags")
        own = {"input": self.input, "output": self.output, "expected": self.expected}
        return {name: self.get(name) for name in names} | own


class ScorerResult(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One scorer's verdict on one trial.

    Give `score`, `passed` or both. A score alone passes at its scorer's threshold. An errored
    or skipped result has no score and has not passed. A result is true only if it passed.
    """

    score: float | None = None
    passed: bool = field(default_factory=lambda: _DERIVED)
    reason: str | None = None
    errored: bool = False
    skipped: bool = False
    details: dict[str, Any] | None = None
    by_threshold: bool = False
    """Set while `passed` has yet to be decided by the scorer's threshold."""

    def __post_init__(self) -> None:
        if self.errored or self.skipped:
            force_setattr(self, "score", None)
            force_setattr(self, "passed", False)
        elif self.passed is _DERIVED:
            force_setattr(self, "passed", self.score is not None and self.score >= 0.5)
            force_setattr(self, "by_threshold", True)
        elif self.score is None and self.passed is not None:
            force_setattr(self, "score", 1.0 if self.passed else 0.0)

    def __bool__(self) -> bool:
        return bool(self.passed)

    @property
    def outcome(self) -> Outcome:
        """`passed`, `failed`, `errored` or `skipped`."""
        if self.score is None:
            return "skipped" if self.skipped and not self.errored else "errored"
        return "passed" if self.passed else "failed"

    @classmethod
    def error(cls, reason: str, details: dict[str, Any] | None = None) -> Self:
        """The scorer could not reach a verdict."""
        return cls(reason=reason, errored=True, details=details)

    @classmethod
    def not_applicable(cls, reason: str) -> Self:
        """The scorer has nothing to say about this case."""
        return cls(reason=reason, skipped=True)


class CaseResult(Struct, omit_defaults=True):
    """One trial of one case: what went in, what came out, and every verdict on it."""

    id: str
    index: int
    input: Any
    expected: Any = None
    output: Any = None
    error: str | None = None
    scores: dict[str, ScorerResult] = {}
    repeat: int = 0
    tags: tuple[str, ...] = ()
    fields: dict[str, Any] = {}
    measured: dict[str, Any] = {}
    traceback: str | None = None
    calls: list[ModelCall] = []
    """Every call through an `LLMClient`, by the agent and by the scorers."""

    @property
    def case(self) -> Case:
        """The dataset row that this is a trial of."""
        return Case(self.id, self.input, self.expected, self.tags, self.fields)

    @property
    def latency_ms(self) -> float | None:
        """How long the agent took, if it was called."""
        return self.measured.get("latency_ms")

    @property
    def cost(self) -> float | None:
        """What the agent spent, in US dollars, if that is known."""
        return self.measured.get("cost") if self.measured.get("cost_known") else None

    @property
    def problem(self) -> Problem | None:
        """Why this trial counts towards the error rate, if it does."""
        if self.error is not None:
            is_users = self.error.startswith(f"{SimulatedUserError.__name__}:")
            return "simulated user failed" if is_users else "agent failed"
        judged = False
        for result in self.scores.values():
            if result.errored:
                return "scorer errored"
            judged = judged or not result.skipped
        if judged:
            return None
        return "needs review" if self.fields.get("needs_review") else "not judged"

    @property
    def outcome(self) -> Literal["passed", "failed", "errored"]:
        """`errored` if there is a `problem`, else `failed` if any scorer failed it."""
        if self.problem:
            return "errored"
        for result in self.scores.values():
            if not (result.passed or result.skipped):
                return "failed"
        return "passed"
