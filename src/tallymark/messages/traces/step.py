"""One span of a trace, in the terms of no one framework."""

from typing import Any, Literal

from msgspec import Struct

from tallymark.core.usage import Tokens
from tallymark.messages.calls import ANSWERING_TOOL, read_call
from tallymark.messages.chat import Message

Kind = Literal["agent", "model", "tool", "retriever", "guardrail", "other"]

OWN_SOURCE = "tallymark"


class Step(Struct, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One span of a trace. Times are seconds since the epoch, and messages are in OpenAI's format.

    Attributes:
        kind: `agent`, `model`, `tool`, `retriever`, `guardrail` or `other`.
        subject: The name of the agent, the model or the tool.
        input: What it was given. `output` is what it gave back.
        error: What went wrong, if anything did.
        messages: What a model was sent. `reply` is its answer.
        cost: What a model's call cost in US dollars, if that is known.
        unread: What the span holds that could not be understood.
        attributes: The span's own attributes, as they were sent. `events` has its events.
    """

    trace_id: str
    id: str
    name: str
    start: float
    end: float
    parent_id: str | None = None
    kind: Kind = "other"
    subject: str | None = None
    """The agent's or the tool's name, or `provider:model`."""
    error: str | None = None
    input: Any = None
    output: Any = None
    call_id: str | None = None
    messages: list[Message] = []
    reply: Message | None = None
    tools: list[dict[str, Any]] = []
    documents: list[Any] = []
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    fired: bool = False
    experiment: bool = False
    """Whether it is part of an evaluation or a replay, and so not real traffic."""
    run_id: str | None = None
    """The stored run that it was made in, and is deleted with."""
    attributes: dict[str, Any] = {}
    events: list[dict[str, Any]] = []
    """Each has a `name` and `attributes`; that of a log record may have a `body`."""
    unread: list[str] = []
    session_id: str | None = None
    user_id: str | None = None
    ending: str | None = None
    """The model's finish reason, if it was cut off or filtered."""
    asks_for_tools: bool | None = None
    """What its finish reason says of that, if the span lacks the model's reply."""
    usage: Tokens | None = None
    """Set if there is more to its price than `input_tokens` and `output_tokens`."""
    priced_as: list[str] = []
    """The names to find its price by: the model that was asked for, and the one that answered."""
    source: str | None = None
    """The instrumentation that made it."""
    is_known: bool = False
    """Whether it follows any convention for agents, even if it is none of their steps."""
    is_log: bool = False
    """Whether it is a log record, which adds to the span that is its parent."""

    @property
    def stack(self) -> str | None:
        """The stack trace of the last exception that it recorded."""
        stacks = (event["attributes"].get("exception.stacktrace") for event in self.events[::-1])
        return next(filter(None, stacks), None)

    @property
    def tokens(self) -> Tokens | None:
        """What it used, if it says."""
        has_counts = self.input_tokens or self.output_tokens
        return self.usage or (Tokens(self.input_tokens, self.output_tokens) if has_counts else None)


def answer_of(reply: Message | None) -> Any:
    """Return the answer in a model's reply, or `None` if it asks for tools instead."""
    if reply is None or "unread" in reply:
        return None
    if not (
        calls := [read_call(one) for one in reply.get("tool_calls") or () if "hosted" not in one]
    ):
        return reply.get("content")
    return next((c.get("arguments") for c in calls if c["name"] == ANSWERING_TOOL), None)
