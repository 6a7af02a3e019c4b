"""What a trace holds for a fork: the conversation up to it, and the answers after it."""

from typing import Any

from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.values import as_text, part
from tallymark.messages.calls import read_call
from tallymark.messages.chat import Message
from tallymark.messages.standard import as_sent
from tallymark.messages.traces.calls import arguments_by_span
from tallymark.messages.traces.step import Step, answer_of
from tallymark.messages.traces.trace import Trace


class Recording:
    """A trace, cut before one of its steps."""

    def __init__(self, trace: Trace, at: int) -> None:
        if trace.steps[at].id in trace.inside_tools:
            raise UsageError(
                f"Step {at} is inside a tool or a guardrail. Fork at that tool, and override it."
            )
        line = trace.main_line()
        self.rest = [(number, step) for number, step in line if number >= at]
        self._before = [step for number, step in line if number < at]
        self._models = [step for _, step in line if step.kind == "model"]
        self._tools = [step for _, step in line if step.kind == "tool"]
        if not self.rest or not self._models:
            raise UsageError(f"The trace {trace.id} has no model call to rerun from step {at} on.")
        self.output = trace.output
        for place, (_, step) in enumerate(self.rest[:-1]):
            if (answer := answer_of(step.reply)) is not None:  # the program went on by itself
                self.rest, self.output = self.rest[: place + 1], answer
                break
        number, first = self.rest[0]
        asking = [step for step in self._before if step.kind == "model"][-1:]
        self.model = asking[0] if first.kind == "tool" and asking else first
        if self.model.kind == "tool":
            raise UsageError(f"No model asked for the tool of step {number}. Fork at a later step.")
        self.messages = [*self.model.messages]
        if self.model is not first and self.model.reply:
            self.messages.append(self.model.reply)
        lacking = next(filter(None, (part(m, "lacks", "unread") for m in self.messages)), None)
        self.messages = list(map(as_sent, self.messages))
        if lacking or not self.model.messages or not (self.model is first or self.model.reply):
            what = f"a part of a message ({lacking})" if lacking else "the messages of its model"
            raise UsageError(
                f"Step {number} of the trace {trace.id} cannot be rerun: the trace lacks {what}."
                " Turn on the capture of content where it is recorded."
            )
        self._unused = [step for _, step in self.rest if step.kind == "tool"]
        self._name_arguments(line)
        if not self._unused:
            told = _told(self._models[-1].messages)
            past = len(_told(self.messages))
            self._tools, self._unused = self._tools or told[:past], told[past:]

    def _name_arguments(self, line: list[tuple[int, Step]]) -> None:
        """Put the arguments as the model gave them on each tool's step, to find it by them."""
        arguments = arguments_by_span([step for _, step in line])

        def named(step: Step) -> Step:
            return replace(step, input=arguments[step.id]) if step.id in arguments else step

        self.rest = [(number, named(step)) for number, step in self.rest]
        for steps in (self._before, self._tools, self._unused):
            steps[:] = map(named, steps)

    def definitions(self) -> list[dict[str, Any]]:
        """Return the tools that the model was offered; or else, the names of those it called."""
        called = dict.fromkeys(step.subject for step in (*self._tools, *self._unused))
        return self.model.tools or [{"name": name} for name in called]

    def replies(self) -> list[Message | None]:
        """Return what the model said after the fork."""
        replies = (step.reply for _, step in self.rest if step.kind == "model")
        return [as_sent(one) if one and "unread" not in one else None for one in replies]

    def before_the_fork(self, name: str, arguments: Any, call_id: str) -> Step | None:
        """Return the matching tool call that ran before the fork in the same model turn, if any."""
        for step in reversed(self._before):
            if step.kind == "model":
                break
            if _is_call(step, name, arguments) and step.call_id in (None, call_id):
                return step
        return None

    def answer(self, name: str, arguments: Any) -> Step | None:
        """Return the next recorded call with these arguments, or else the last one."""
        for place, step in enumerate(self._unused):
            if _is_call(step, name, arguments):
                self._tools.append(self._unused.pop(place))
                return step
        return next((s for s in reversed(self._tools) if _is_call(s, name, arguments)), None)


def _told(messages: list[Message]) -> list[Step]:
    """Rebuild tool steps from the tool results in a conversation, for tools without spans."""
    asked: dict[str, dict[str, Any]] = {}
    told = []
    for message in messages:
        asked |= {call["id"]: read_call(call) for call in message.get("tool_calls") or ()}
        if call := asked.get(as_text(message.get("tool_call_id"))):
            about = {"subject": call["name"], "input": call.get("arguments")}
            told.append(Step("", "", "", 0, 0, None, "tool", output=message["content"], **about))
    return told


def _is_call(step: Step, name: str, arguments: Any) -> bool:
    has_result = step.output is not None or step.error is not None
    return has_result and step.subject == name and (step.input or {}) == (arguments or {})
