"""One rerun of a fork: where its model's replies and its tools' results come from."""

import time
from typing import Any

from msgspec import Struct

from tallymark.agents.loop import Halt, ToolError, converse
from tallymark.agents.tools import Tool
from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError
from tallymark.core.values import as_text, plain, quoted
from tallymark.messages.chat import Message
from tallymark.messages.traces.step import Step, answer_of
from tallymark.models.client import LLMClient, as_client
from tallymark.models.exchange import chat_message
from tallymark.replaying.recording import Recording


class Changes(Struct, frozen=True):
    """How a rerun differs from its recording."""

    prompt: str | None = None
    input: str | None = None
    llm: LLMClient | None = None
    parameters: dict[str, Any] = {}
    tools: dict[str, Tool] = {}
    live: frozenset[str] = frozenset()
    stubs: dict[str, Any] = {}
    policy: str = "block"
    mode: str = "live"
    max_steps: int = 10

    def described(self) -> dict[str, Any]:
        """Return the changes as data."""
        given = {
            "prompt": self.prompt,
            "input": self.input,
            "model": self.llm and self.llm.name,
            "parameters": self.parameters or None,
            "live_tools": sorted(self.live) or None,
            "stubs": self.stubs or None,
        }
        return {name: plain(value) for name, value in given.items() if value is not None}


class Rerun:
    """Continues a recorded trace from a fork. Only the tools in `changes.live` really run."""

    def __init__(self, recording: Recording, changes: Changes) -> None:
        self.steps: list[Step] = []
        self.structured: Any = None
        """The answer, if the model gave it as the arguments of a call."""
        self.dispositions: list[dict[str, Any]] = []
        self.messages = _changed(recording.messages, changes)
        self._recording, self._changes = recording, changes
        self._replies = recording.replies()
        offered = {tool["name"]: tool for tool in recording.definitions()}
        self._offered = offered | {
            name: tool.definition
            for name, tool in changes.tools.items()
            if name not in offered or "parameters" not in offered[name]
        }
        for name in sorted(changes.live - changes.tools.keys()):
            raise UsageError(f"To let {name} run live, give its function to with_tools().")
        for name in sorted(changes.stubs.keys() - self._offered.keys()):
            raise UsageError(f"The trace has no tool {name}; it has: {', '.join(self._offered)}.")
        self._llm = None
        if changes.mode != "recorded":
            self._llm = changes.llm or _recorded_model(recording.model)
        elif ignored := changes.described().keys() - {"live_tools", "stubs"}:
            raise UsageError(
                f"A recorded rerun asks no model, so a new {min(ignored)} would do nothing."
            )

    async def go(self) -> None:
        """Run until the model answers."""
        limit = max(self._changes.max_steps, len(self._replies))
        await converse(self.messages, self._ask, self._use, limit)

    async def _ask(self, messages: list[Message]) -> Message:
        step = self._begin("model", self._llm.name if self._llm else self._recording.model.subject)
        if self._llm is not None:
            offered = list(self._offered.values())
            response = await self._llm.acomplete(messages, offered, **self._changes.parameters)
            response.check_finished()
            step.reply = chat_message(response)
        elif self._replies:
            step.reply = self._replies.pop(0)
        if step.reply is None:
            raise UsageError("The recording has no further reply of the model. Rerun it live.")
        step.messages, step.end = messages, time.time()
        if step.reply.get("tool_calls") and (answer := answer_of(step.reply)) is not None:
            self.structured = answer
            return {"role": "assistant", "content": as_text(answer)}
        return step.reply

    async def _use(self, name: str, arguments: Any, call_id: str) -> Any:
        is_first_round = not any(step.kind == "model" for step in self.steps)
        if is_first_round and (past := self._recording.before_the_fork(name, arguments, call_id)):
            return _result(past)
        step = self._begin("tool", name)
        step.input, step.call_id = arguments, call_id
        try:
            step.output = plain(await self._answer(name, arguments))
        except Exception as error:
            step.error = str(error) if isinstance(error, ToolError) else describe_error(error)[0]
            raise
        finally:
            step.end = time.time()
        return step.output

    async def _answer(self, name: str, arguments: Any) -> Any:
        changes, entry = self._changes, {"name": name, "arguments": arguments}
        if name in changes.stubs:
            self.dispositions.append(entry | {"disposition": "stubbed"})
            return changes.stubs[name]
        if name in changes.live:
            self.dispositions.append(entry | {"disposition": "live"})
            return await changes.tools[name].use(arguments)
        if recorded := self._recording.answer(name, arguments):
            self.dispositions.append(entry | {"disposition": "recorded"})
            return _result(recorded)
        self.dispositions.append(entry | {"disposition": "blocked"})
        if changes.policy == "error":
            raise Halt(f"The recording has no result of {name} for {quoted(arguments)}.")
        raise ToolError(f"{name} is not available with these arguments")

    def _begin(self, kind: Any, subject: str | None) -> Step:
        number, now = str(len(self.steps)), time.time()
        self.steps.append(Step("", number, subject or kind, now, now, None, kind, subject))
        return self.steps[-1]


def _result(step: Step) -> Any:
    if step.error is not None:
        raise ToolError(step.error)
    return step.output


def _changed(messages: list[Message], changes: Changes) -> list[Message]:
    messages = list(messages)
    if changes.prompt is not None:
        rest = [message for message in messages if message["role"] not in ("system", "developer")]
        messages = [{"role": "system", "content": changes.prompt}, *rest]
    if changes.input is not None:
        asked = [place for place, message in enumerate(messages) if message["role"] == "user"]
        if not asked:
            raise UsageError("The recording has no message of the user's to replace.")
        messages[asked[-1]] = {"role": "user", "content": changes.input}
    return messages


def _recorded_model(step: Step) -> LLMClient:
    """Return a client for the recorded model, or raise if its host is not the recorded one."""
    address = step.attributes.get("server.address")
    try:
        client = as_client(step.subject or "")
        if address is not None and address == client.backend.host:
            return client
        obstacle = f"it was at {address or 'an address that the trace lacks'}"
    except UsageError:
        obstacle = "the trace does not say how to reach it"
    raise UsageError(
        f"The recorded model {step.subject or ''} cannot be called as it is: {obstacle}. "
        'Name one with .with_model("provider:model"), or use .with_determinism("recorded").'
    )
