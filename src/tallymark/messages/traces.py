"""A trace: what its spans show of one request, as its live run would have shown it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

from tallymark.core.records import AgentResult, Measured
from tallymark.core.usage import total_cost
from tallymark.core.values import all_text, part
from tallymark.messages.chat import Message, read_chat
from tallymark.messages.documents import content_of
from tallymark.messages.endings import UnfinishedReplyError
from tallymark.messages.merging import each_call_once, with_logs
from tallymark.messages.steps import OWN_SOURCE, Kind, Step, answer_of
from tallymark.messages.traced_calls import calls_in

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Trace:
    """What an agent did for one request. `load_trace()` and `list_traces()` return these.

    Attributes:
        input: What the agent was asked. `output` is its answer.
        steps: The spans that are about the agent, in order. `spans` has all of them.
        tool_calls: The tools that it called, if the trace shows that.
        context: The documents that it retrieved.
        cost: US dollars, if that is known. There are `input_tokens` and `output_tokens` too.
        session_id: The conversation that it is part of. `user_id` says whose request it was.
        failed: Whether a span of the agent's ended in an error.
        unread: What its spans hold that could not be understood.
    """

    def __init__(
        self, spans: Iterable[Step], favorite: bool = False, note: str | None = None
    ) -> None:
        self.spans = sorted(spans, key=lambda span: (span.start, span.end))
        if any(span.is_log for span in self.spans):
            self.spans = sorted(with_logs(self.spans), key=lambda span: (span.start, span.end))
        if len({span.start for span in self.spans}) < len(self.spans):  # a coarse clock
            self.spans = sorted((span for span, _ in self.tree()), key=lambda span: span.start)
        self.id = self.spans[0].trace_id
        self.favorite, self.note = favorite, note
        self.is_whole = False
        """Set if the trace is known to begin where its request does."""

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
        return each_call_once([span for span in self.spans if span.kind != "other"], self._owners)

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
    def session_id(self) -> str | None:
        """The id of the conversation that it is part of, if a span names one."""
        return next((span.session_id for span in self.spans if span.session_id), None)

    @property
    def user_id(self) -> str | None:
        """The id of the user whose request it was, if a span names one."""
        return next((span.user_id for span in self.spans if span.user_id), None)

    @cached_property
    def input(self) -> Any:
        """What the agent was asked: a text, or the conversation so far."""
        for span in self._holders:
            if span.input is not None:
                return span.input if span.source == OWN_SOURCE else _without_state(span.input)
            if span.messages:
                return _question(span.messages)
        return _question(self._first_messages[: -len(self.earlier) or None])

    @cached_property
    def earlier(self) -> list[Message]:
        """The calls and results of its request that came before the trace began.

        Where no span is around a loop of calls to a model, each call is a trace of its own.
        """
        messages = self._first_messages
        asked = [place for place, message in enumerate(messages, 1) if message["role"] == "user"]
        if self.is_whole or not asked or messages[-1]["role"] != "tool":
            return []
        has_input = any(span.input is not None or span.messages for span in self._holders)
        return [] if has_input else messages[asked[-1] :]

    @property
    def is_one_step(self) -> bool:
        """Whether it is only a model's call that asks for tools, so that its request went on."""
        replies = [span.reply or {} for span in self.steps if span.parent_id is None]
        is_alone = len(self.steps) == len(replies) == 1
        return is_alone and "tool_calls" in replies[0] and self.output is None

    @property
    def output(self) -> Any:
        """What the agent answered, if it did."""
        return self._result.output

    def ending_of(self, output: Any) -> str | None:
        """Return the finish reason of the last reply, if it was cut short and an output has it."""
        last = self._last_step
        if last is None or last.ending is None:
            return None
        said = ((last.reply or {}).get("content") or "").strip()
        is_the_answer = said in all_text(output) if said else not output
        return last.ending if is_the_answer else None

    @property
    def tool_calls(self) -> list[dict[str, Any]] | None:
        """The tools that ran, and those that a model asked for and that have no span.

        `None` if the trace cannot tell: no tool ran and no model was offered one, or a reply or a
        span that may have held a call was not understood.
        """
        if self._strangers or any("unread" in (step.reply or ()) for step in self.steps):
            return None
        calls = calls_in(self.steps)
        if self.earlier:
            is_read = not any("unread" in message for message in self.earlier)
            return read_chat(self.earlier).calls + (calls or []) if is_read else None
        return (self._result.tool_calls or None) if calls is None else calls

    @property
    def context(self) -> list[Any] | None:
        """The documents that were retrieved; `[]` if each retriever says that it found none."""
        if (reported := self._result.context) is not None:
            return list(map(content_of, reported if isinstance(reported, list) else [reported]))
        found = [document for step in self.steps for document in step.documents]
        searches = self._of("retriever")
        nothing: Any = ([], "[]", {"documents": []})
        is_empty = searches and all(step.error or step.output in nothing for step in searches)
        return found if found or is_empty else None

    @property
    def failed(self) -> bool:
        """Whether a span ended in an error, even if the agent answered all the same.

        A span that has nothing to do with agents counts only if it is inside a step or around one.
        """
        if not (errors := [span for span in self.spans if span.error is not None]):
            return False
        if not (known := [span for span in self.spans if span.is_known or span.kind != "other"]):
            return not all(map(_is_a_clients_fault, errors))
        near = self._around(known) | {span.id for span in known}
        return any(span.id in near or self._owners[span.id] for span in errors)

    @cached_property
    def unread(self) -> list[str]:
        """What its spans hold that could not be understood, each once."""
        spans = [*self.steps, *self._strangers, *(s for s in self._holders if s.is_known)]
        return list(dict.fromkeys([why for span in spans for why in span.unread] + self._read[1]))

    @property
    def latency_ms(self) -> float:
        """From the first span's start to the last one's end."""
        return round(1000 * (max(span.end for span in self.spans) - self.spans[0].start), 3)

    @cached_property
    def paid_steps(self) -> list[Step]:
        """The calls that cost something, each once, also those whose cost is not known.

        A span such as an agent's may repeat the sum of the calls inside it. It counts only if
        they say nothing themselves.
        """
        calls = [step for step in self._of("model") if step.error is None or step.tokens]
        sums = [span for span in self.spans if span.kind != "model" and span.tokens]
        if sums:
            repeating = self._around([*sums, *(call for call in calls if call.tokens)])
            sums = [span for span in sums if span.id not in repeating]
            ids = {span.id for span in sums}
            calls = [call for call in calls if ids.isdisjoint(self._around([call]))]
        return calls + sums + self._strangers

    @property
    def input_tokens(self) -> int:
        """The tokens that its models read, as far as the spans say."""
        return sum(step.input_tokens for step in self.paid_steps)

    @property
    def output_tokens(self) -> int:
        """The tokens that its models wrote, as far as the spans say."""
        return sum(step.output_tokens for step in self.paid_steps)

    @property
    def cost(self) -> float | None:
        """US dollars, if that is known of every call to a model."""
        return total_cost([step.cost for step in self.paid_steps]) if self.paid_steps else None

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

    @cached_property
    def _parents(self) -> dict[str | None, str | None]:
        return {span.id: span.parent_id for span in self.spans}

    def _around(self, spans: Iterable[Step]) -> set[str]:
        """Return the ids of the spans that have any of these inside them."""
        ids: set[str] = set()
        for span in spans:
            id = span.parent_id
            while id is not None and id not in ids:
                ids.add(id)
                id = self._parents.get(id)
        return ids

    @cached_property
    def _strangers(self) -> list[Step]:
        """The spans that seem to be a model's or a tool's, in a convention that is not known."""
        spans = [span for span in self.spans if span.unread and span.kind == "other"]
        wrappers = self._around(self.steps) if spans else set()
        owners = ((span, self._owners[span.id]) for span in spans if span.id not in wrappers)
        return [span for span, owner in owners if owner is None or owner.kind != "model"]

    @property
    def _first_messages(self) -> list[Message]:
        return next((step.messages for step in self._of("model") if step.messages), [])

    @property
    def _last_step(self) -> Step | None:
        line = self.main_line()
        return line[-1][1] if line else None

    @property
    def _result(self) -> AgentResult:
        return self._read[0]

    @cached_property
    def _read(self) -> tuple[AgentResult, list[str]]:
        """What the agent returned, and what of that could not be understood."""
        for span in self._holders:
            if span.output is not None:
                return _as_returned(span)
            if span.error is not None:
                return AgentResult(None), []
            if span.reply and (answer := answer_of(span.reply)) is not None:
                return AgentResult(answer), []
        last = self._last_step
        return AgentResult(last and answer_of(last.reply)), []


def _as_returned(span: Step) -> tuple[AgentResult, list[str]]:
    """Read a span's output as an agent's result is read."""
    if not isinstance(span.output, dict | list):
        return AgentResult(span.output), []
    from tallymark.messages.frameworks import recognise

    try:
        result = recognise(span.output, span.input, [])
    except (RuntimeError, UnfinishedReplyError):  # It paused, or its model was cut off.
        return AgentResult(None), []
    except _UNREADABLE as error:
        return AgentResult(None), [getattr(error, "what", "an output that cannot be read")]
    # A chain returns its whole state, of which only the answer is its output.
    answer = None if span.source == OWN_SOURCE else part(span.output, "answer")
    return result or AgentResult(answer or span.output), []


def _without_state(input: Any) -> Any:
    """Return the question of a graph whose state is nothing but messages."""
    if not isinstance(input, dict) or [key for key in input if input[key]] != ["messages"]:
        return input
    from tallymark.messages.frameworks import conversation_in
    from tallymark.messages.standard import standardised

    with suppress(*_UNREADABLE):
        read_chat(messages := conversation_in(input))
        return _question(standardised(messages or ())) or input
    return input


def _question(messages: list[Message]) -> Any:
    asked = [message for message in messages if message["role"] not in ("system", "developer")]
    if any("unread" in message for message in asked):
        return None
    kept = ("role", "content", "tool_calls", "tool_call_id")
    asked = [{key: message[key] for key in kept if key in message} for message in asked]
    return asked[0].get("content") if len(asked) == 1 else asked or None


def _is_a_clients_fault(span: Step) -> bool:
    status = part(span.attributes, "http.response.status_code", "http.status_code")
    return str(status).startswith("4")
