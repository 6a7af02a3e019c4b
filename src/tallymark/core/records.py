"""The records that travel from a dataset, through the agent and the scorers, to the store."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, Self, TypedDict

from msgspec import Struct, field
from msgspec.structs import force_setattr

from tallymark.core.errors import SimulatedUserError
from tallymark.core.usage import ModelCall

Outcome = Literal["passed", "failed", "errored", "skipped"]
Problem = Literal[
    "agent failed", "simulated user failed", "scorer errored", "needs review", "not judged"
]
RETRIED = frozenset({"agent failed", "simulated user failed", "scorer errored"})
"""The problems that resuming a run may cure."""

_DERIVED: Any = object()
# How the reason of a skip starts if the case itself expects nothing of that scorer.
_NO_EXPECTATION = (
    "the case has no ",
    "the case needs review",
    "the expected value has no ",
    "the test did not use ",
    "no document is relevant",
)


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
    """An agent's output, with what else it knows about the call. `None` means not reported.

    Attributes:
        output: The answer, which is what is scored.
        tool_calls: The calls that were made, each a name or a dict with `name` and `arguments`.
            `[]` means that there were none.
        context: What was retrieved: a text, or a list of chunks.
        messages: The conversation, as chat messages.
        tokens_used: The tokens that were read and written.
        cost: What the call cost, in US dollars.
        cost_known: `False` if `cost` leaves something out.
        latency_ms: How long the call took, in place of the time that is measured around it.
        trace_id: The id of the call's trace.
        retrieved_ids: The ids of the retrieved documents, best first.

    Example:
        >>> def agent(question):
        ...     return AgentResult("30 days", tool_calls=["search"], cost=0.002)
        >>> evaluate(agent, [{"input": "Returns?"}], ["cost_under"]).cases[0].outcome
        'passed'
    """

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


class Measured(TypedDict, total=False):
    """What an agent reported, and what was measured of it. A key that is absent is not known."""

    tool_calls: Any
    context: Any
    messages: Any
    retrieved_ids: Any
    trace_id: Any
    latency_ms: float
    tokens_used: int
    cost: float
    cost_known: bool
    output_type: str
    """The class of an output that was an object, of which the store has only the JSON form."""
    output_is_repr: bool
    """Set if not even that could be stored, but only a repr for people to read."""
    repeats_system_prompt: bool


class ScorerResult(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One scorer's verdict on one trial.

    Give `score`, `passed` or both. A score alone passes at its scorer's threshold. An errored or
    skipped result has no score and has not passed. A result is true only if it passed.

    Attributes:
        score: From 0 to 1, where higher is better.
        passed: Whether the trial passed.
        reason: Why, in a few words.
        outcome: `"passed"`, `"failed"`, `"errored"` or `"skipped"`.
        details: Any JSON data to keep with it.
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

    @property
    def had_no_expectation(self) -> bool:
        """Whether it was skipped for what the case lacks, and not for what the agent did."""
        return self.skipped and (self.reason or "").startswith(_NO_EXPECTATION)

    @classmethod
    def error(cls, reason: str, details: dict[str, Any] | None = None) -> Self:
        """The scorer could not reach a verdict."""
        return cls(reason=reason, errored=True, details=details)

    @classmethod
    def not_applicable(cls, reason: str) -> Self:
        """The scorer has nothing to say about this case.

        A gate is invalid if a scorer skips too many cases. Start the reason with "the case has
        no" where the dataset itself expects nothing, and the skip does not count towards that.
        """
        return cls(reason=reason, skipped=True)


PASS = ScorerResult(1.0, True)


def full_marks_of(scorers: Iterable[str]) -> dict[str, ScorerResult] | None:
    """Return the `scores` of a trial that passed these scorers with no remark, if there are any."""
    return dict.fromkeys(scorers, PASS) or None


class CaseResult(Struct, omit_defaults=True, gc=False):
    """One trial of one case: what went in, what came out, and every verdict on it.

    Attributes:
        id: The case's id. Its `input`, `expected`, `tags` and other `fields` are here too.
        index: The case's position in the dataset. `repeat` says which of its trials this is.
        output: What the agent answered.
        error: Why there is no output, if the agent failed. `traceback` has the details.
        scores: Each scorer's `ScorerResult`, by name.
        outcome: `"passed"`, `"failed"` or `"errored"`.
        measured: What the agent reported, such as its `tool_calls`.
        calls: The model calls of the agent and of the judges.
        reruns: More trials of the case, which were run to settle a gate. No rate counts them.
    """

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
    measured: Measured = {}
    traceback: str | None = None
    calls: list[ModelCall] = []
    """Every call through an `LLMClient`, by the agent and by the scorers."""
    hidden: list[str] = []
    """The names of the secrets that were taken out of it, after it was scored."""
    reruns: "tuple[CaseResult, ...]" = ()

    @property
    def case(self) -> Case:
        """The dataset row that this is a trial of."""
        return Case(self.id, self.input, self.expected, self.tags, self.fields)

    @property
    def latency_ms(self) -> float | None:
        """How long the agent took, as measured or as the dataset has recorded it."""
        latency = self.measured.get("latency_ms")
        return self._recorded("latency_ms") if latency is None and self.fields else latency

    @property
    def cost(self) -> float | None:
        """What the agent spent, in US dollars, if that is known."""
        if "cost_known" in self.measured or "latency_ms" in self.measured:
            return self.measured.get("cost") if self.measured.get("cost_known") else None
        return self._recorded("cost") if self.fields.get("cost_known", True) else None

    def _recorded(self, name: str) -> float | None:
        """Return an amount that goes with the dataset's own output. A table holds it as text."""
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if self.error is None and 0 <= (amount := float(self.fields[name])) < 2**50:
                return amount
        return None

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
        """`failed` if any scorer failed it; else `errored` if it has a `problem`; else `passed`.

        No later verdict could undo a failure, so another scorer's error does not hide one.
        """
        is_whole = bool(self.scores)
        for result in self.scores.values():
            if not result.passed:
                if result.score is not None:
                    return "failed"
                is_whole = False
        return "passed" if (is_whole and self.error is None) or not self.problem else "errored"
