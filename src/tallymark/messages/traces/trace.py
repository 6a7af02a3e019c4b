"""A trace: what its spans show of one request, as its live run would have shown it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self, cast

from tallymark.core.pricing import Rates
from tallymark.core.records import AgentResult, Measured
from tallymark.core.usage import total_cost
from tallymark.core.values import all_text, part
from tallymark.messages.calls import ANSWERING_TOOL, without_answer
from tallymark.messages.chat import Message, read_chat
from tallymark.messages.documents import content_of
from tallymark.messages.traces.calls import calls_in
from tallymark.messages.traces.costs import paid_steps_of, price_of
from tallymark.messages.traces.exchange import earlier_messages, input_of, result_of
from tallymark.messages.traces.step import OWN_SOURCE, Step
from tallymark.messages.traces.tree import SpanTree


class Trace(SpanTree):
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
        super().__init__(spans)
        self.id = self.spans[0].trace_id
        self.favorite, self.note = favorite, note

    @property
    def agent(self) -> str | None:
        """The name of the outermost agent."""
        return next((span.subject for span in self.steps_of("agent")), None)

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
        return input_of(self, self.earlier)

    @cached_property
    def earlier(self) -> list[Message]:
        """The calls and results of its request that came before the trace began."""
        return earlier_messages(self)

    @property
    def output(self) -> Any:
        """What the agent answered, if it did."""
        return self._returned[0].output

    @property
    def is_one_step(self) -> bool:
        """Whether it is only a model's call that asks for tools, so that its request went on."""
        replies = [span.reply or {} for span in self.steps if span.parent_id is None]
        is_alone = len(self.steps) == len(replies) == 1
        return is_alone and "tool_calls" in replies[0] and self.output is None

    @property
    def ends_waiting(self) -> bool:
        """Whether a tool that the last reply asked for gave nothing, as before an approval."""
        tools: list[Step] = []
        for _, step in reversed(self.main_line()):
            if step.kind == "model":
                return step.reply is not None and any(map(_gave_nothing, tools))
            tools.append(step)
        return False

    def ending_of(self, output: Any) -> str | None:
        """Return the finish reason of the last reply, if it was cut short and an output has it."""
        line = self.main_line()
        if not line or (last := line[-1][1]).ending is None:
            return None
        said = ((last.reply or {}).get("content") or "").strip()
        is_the_answer = said in all_text(output) if said else not output
        return last.ending if is_the_answer else None

    @cached_property
    def tool_calls(self) -> list[dict[str, Any]] | None:
        """The tools that ran, and those that a model asked for and that have no span.

        `None` if the trace cannot tell: no tool ran and no model was offered one, or a reply or a
        span that may have held a call is missing or was not understood.
        """
        messages = [*self.earlier, *(step.reply for step in self.steps if step.reply)]
        if self.unknown_spans or any("unread" in message for message in messages):
            return None
        calls = calls_in(self.steps)
        if self.earlier:
            calls = read_chat(self.earlier).calls + (calls or [])
        if calls is None:
            return self._returned[0].tool_calls or None
        # A framework does not send its answer to the last call back to the model.
        agents = [step for step in self.steps_of("agent") if step.source != OWN_SOURCE]
        is_a_frameworks = any(step.output is not None for step in agents)
        return without_answer(calls, self.output, may_lack_result=is_a_frameworks)

    @property
    def context(self) -> list[Any] | None:
        """The documents that were retrieved; `[]` if each retriever says that it found none."""
        if (reported := self._returned[0].context) is not None:
            return list(map(content_of, reported if isinstance(reported, list) else [reported]))
        found = [document for step in self.steps for document in step.documents]
        searches = self.steps_of("retriever")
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
        near = self.ids_around(known) | {span.id for span in known}
        return any(span.id in near or self.owners[span.id] for span in errors)

    @cached_property
    def unread(self) -> list[str]:
        """What its spans hold that could not be understood, each once."""
        found = [what for span in (*self.steps, *self.unknown_spans) for what in span.unread]
        return list(dict.fromkeys(found + self._returned[1]))

    @property
    def latency_ms(self) -> float:
        """From the first span's start to the last one's end."""
        return round(1000 * (max(span.end for span in self.spans) - self.spans[0].start), 3)

    @cached_property
    def paid_steps(self) -> list[Step]:
        """The calls that cost something, each once, also those whose cost is not known."""
        return paid_steps_of(self)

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

    def priced(self, rates: Rates) -> Self:
        """Give each call its cost, with the user's `rates` first, and return the trace."""
        if any(span.priced_as for span in self.spans):
            costs = {step.id: price_of(step, rates) for step in self.paid_steps}
            for step in (*self.paid_steps, *self.spans):
                step.cost = costs.get(step.id, step.cost)
        return self

    def for_scorers(self) -> Measured:
        """Return the fields that the trace can give scorers."""
        fields = {"trace_id": self.id, "tool_calls": self.tool_calls, "context": self.context}
        return cast(Measured, {name: value for name, value in fields.items() if value is not None})

    def __repr__(self) -> str:
        return f"<Trace {self.id} with {len(self.spans)} spans>"

    @cached_property
    def _returned(self) -> tuple[AgentResult, list[str]]:
        return result_of(self)


def _gave_nothing(tool: Step) -> bool:
    is_a_frameworks = tool.source != OWN_SOURCE and tool.subject != ANSWERING_TOOL
    return is_a_frameworks and tool.output is None and tool.error is None


def _is_a_clients_fault(span: Step) -> bool:
    status = part(span.attributes, "http.response.status_code", "http.status_code")
    return str(status).startswith("4")
