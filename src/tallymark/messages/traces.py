"""A trace as steps, in the terms of no one framework."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, cast

from msgspec import Struct

from tallymark.core.records import Measured
from tallymark.core.usage import total_cost
from tallymark.messages.chat import Message, asked_together, read_calls

Kind = Literal["agent", "model", "tool", "retriever", "guardrail", "other"]

_ANSWERING_TOOL = "final_result"  # how pydantic-ai has a model give a structured answer


class Step(Struct, omit_defaults=True, repr_omit_defaults=True):
    """One span of a trace. Times are seconds since the epoch, and messages are in OpenAI's format.

    Attributes:
        kind: `agent`, `model`, `tool`, `retriever`, `guardrail` or `other`.
        subject: The name of the agent, the model or the tool.
        input: What it was given. `output` is what it gave back.
        error: What went wrong, if anything did.
        messages: What a model was sent. `reply` is its answer.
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
    """The span's attributes that have no place above."""


class Trace:
    """What an agent did for one request. `load_trace()` and `list_traces()` return these.

    Attributes:
        input: What the agent was asked. `output` is its answer.
        steps: The spans that are about the agent, in order. `spans` has all of them.
        tool_calls: The tools that it called, if the trace shows that.
        context: The documents that it retrieved.
        failed: Whether any span ended in an error.
    """

    def __init__(
        self, spans: Iterable[Step], favorite: bool = False, note: str | None = None
    ) -> None:
        self.spans = sorted(spans, key=lambda span: (span.start, span.end))
        if len({span.start for span in self.spans}) < len(self.spans):  # a coarse clock
            self.spans = sorted((span for span, _ in self.tree()), key=lambda span: span.start)
        self.id = self.spans[0].trace_id
        self.favorite, self.note = favorite, note

    def tree(self) -> Iterator[tuple[Step, int]]:
        """Yield each span under its parent, with its depth."""
        ids, children = {span.id for span in self.spans}, dict[str | None, list[Step]]()
        for span in self.spans:
            children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)
        while children:  # spans that are each other's parents have no root
            roots = children.pop(None if None in children else next(iter(children)))
            waiting = [(span, 0) for span in reversed(roots)]
            while waiting:
                span, depth = waiting.pop()
                yield span, depth
                waiting += [(child, depth + 1) for child in reversed(children.pop(span.id, []))]

    @cached_property
    def steps(self) -> list[Step]:
        """The spans that are about the agent. A call that was traced twice is one."""
        known = [span for span in self.spans if span.kind != "other"]
        doubles = set()
        for span in known:
            if (owner := self._owners[span.id]) and span.kind == owner.kind:
                is_alike = span.subject == owner.subject and span.error == owner.error
                if span.kind == "model":
                    doubles.add(owner.id)
                elif span.kind == "tool" and is_alike:
                    doubles.add(span.id)
        return [span for span in known if span.id not in doubles]

    def main_line(self) -> list[tuple[int, Step]]:
        """Return the model and tool steps by their numbers, without those inside a tool."""
        numbered, inside = enumerate(self.steps), self.inside_tools
        return [(n, s) for n, s in numbered if s.kind in ("model", "tool") and s.id not in inside]

    @cached_property
    def inside_tools(self) -> set[str]:
        """The ids of the spans that are part of a tool's work."""
        inside: set[str] = set()
        for span in self.spans:
            if (owner := self._owners[span.id]) and (owner.kind == "tool" or owner.id in inside):
                inside.add(span.id)
        return inside

    @property
    def agent(self) -> str | None:
        """The name of the outermost agent."""
        return next((span.subject for span in self._of("agent")), None)

    @property
    def input(self) -> Any:
        """What the agent was asked: a text, or the conversation so far."""
        for span in self._holders:
            if span.input is not None:
                return span.input
        first = next((step.messages for step in self._of("model") if step.messages), [])
        asked = [message for message in first if message["role"] not in ("system", "developer")]
        return asked[0].get("content") if len(asked) == 1 else asked or None

    @property
    def output(self) -> Any:
        """What the agent answered, if it did."""
        for span in self._holders:
            if span.output is not None or span.error is not None:
                return span.output
        line = self.main_line()
        return answer_of(line[-1][1].reply) if line else None

    @property
    def tool_calls(self) -> list[dict[str, Any]] | None:
        """The tools that ran, and those that a model asked for and that have no span.

        `None` if the trace cannot tell: no tool ran, and no model was offered one.
        """
        ran, calls = self._of("tool"), []
        unmatched, can_tell = Counter(step.subject for step in ran), bool(ran)
        together: list[dict[str, Any]] = []  # the calls so far that the last reply asked for
        due = Counter[Any]()
        for step in self.steps:
            made = [as_call(step)] if step.kind == "tool" else []
            if step.reply:
                asked = read_calls(step.reply.get("tool_calls") or [])
                can_tell = can_tell or bool(asked or step.tools)
                if step.id not in self.inside_tools:
                    together, due = [], Counter(call["name"] for call in asked)
                for call in asked:
                    unmatched[call["name"]] -= 1
                    if unmatched[call["name"]] < 0 and call["name"] != _ANSWERING_TOOL:
                        made.append(call)
            for call in made:
                calls.append(call)
                due[call["name"]] -= 1
                together = asked_together([*together[-1:], call]) if due[call["name"]] >= 0 else []
        return calls if can_tell else None

    @property
    def context(self) -> list[Any] | None:
        """The documents that were retrieved; `[]` if each retriever says that it found none."""
        found = [document for step in self.steps for document in step.documents]
        searches = self._of("retriever")
        nothing: Any = ([], "[]", {"documents": []})
        is_empty = searches and all(step.error or step.output in nothing for step in searches)
        return found if found or is_empty else None

    @property
    def failed(self) -> bool:
        """Whether any span ended in an error, even if the agent answered all the same."""
        return any(span.error is not None for span in self.spans)

    @property
    def latency_ms(self) -> float:
        """From the first span's start to the last one's end."""
        return round(1000 * (max(span.end for span in self.spans) - self.spans[0].start), 3)

    @property
    def cost(self) -> float | None:
        """US dollars, if every model call says what it cost."""
        costs = [step.cost for step in self._of("model")]
        return total_cost(costs) if costs else None

    def for_scorers(self) -> Measured:
        """Return the fields that the trace can give scorers."""
        fields = {"trace_id": self.id, "tool_calls": self.tool_calls, "context": self.context}
        return cast(Measured, {name: value for name, value in fields.items() if value is not None})

    def __repr__(self) -> str:
        return f"<Trace {self.id} with {len(self.spans)} spans>"

    def _of(self, kind: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]

    @cached_property
    def _holders(self) -> list[Step]:
        """The spans around all of the agent's work, outermost first."""
        work = [step for step in self.steps if step.kind in ("model", "tool", "retriever")]
        outer = [span for span in self.spans if span.kind in ("agent", "other")]
        if not work:
            return [span for span in outer if span.kind == "agent" or span is self.spans[0]]
        first, last = work[0].start, work[-1].start
        return [span for span in outer if span.start <= first and last <= span.end]

    @cached_property
    def _owners(self) -> dict[str, Step | None]:
        """Each span's nearest ancestor that is a step."""
        owners: dict[str, Step | None] = {}
        seen: dict[str | None, Step] = {}
        for span, _ in self.tree():
            parent, seen[span.id] = seen.get(span.parent_id), span
            owners[span.id] = owners[parent.id] if parent and parent.kind == "other" else parent
        return owners


def answer_of(reply: Message | None) -> Any:
    """Return the answer in a model's reply, or `None` if it asks for tools instead."""
    calls = read_calls((reply or {}).get("tool_calls") or [])
    if not calls:
        return (reply or {}).get("content")
    return next((c.get("arguments") for c in calls if c["name"] == _ANSWERING_TOOL), None)


def as_call(step: Step) -> dict[str, Any]:
    """Return a tool's step as the call that scorers read."""
    call = {"arguments": step.input, "output": step.output, "error": step.error}
    return {"name": step.subject} | {key: value for key, value in call.items() if value is not None}
