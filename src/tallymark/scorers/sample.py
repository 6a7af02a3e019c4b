"""What a scorer sees of one trial, and where each of its fields comes from."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tallymark.core.fields import CONTEXT_TOOLS, PARAMETER_FIELD, RECORDED, field_name, spellings
from tallymark.core.records import Case
from tallymark.core.values import as_text, fresh, is_blank
from tallymark.messages.chat import UNREADABLE, is_chat, read_calls, read_chat
from tallymark.messages.documents import results_of
from tallymark.messages.turns import continued


class Sample(Struct, gc=False):
    """All that a scorer sees of one trial. `get(name)` finds any field by its name.

    Attributes:
        input: What the agent was given.
        output: What it answered. `text` is the same as text.
        expected: The right answer, if the case has one.
    """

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

    @property
    def is_live(self) -> bool:
        """Whether an agent was called for this output, rather than the dataset holding it."""
        return "latency_ms" in self.measured

    @property
    def history(self) -> Any:
        """The conversation that the case gives: its `conversation`, else an input of messages."""
        given = self._given(spellings("conversation"))[1]
        return self.input if given is None and is_chat(self.input) else given

    def get(self, name: str, default: Any = None) -> Any:
        """Find a field in the agent's report, else in the case, else among the run's keywords.

        What a live agent did or spent, such as `tool_calls` or `cost`, only it can say.
        """
        if name == "expected":
            return default if self.expected is None else self.expected
        if "|" in name:
            return next((v for v in map(self.get, name.split("|")) if v is not None), default)
        own = PARAMETER_FIELD.get(field_name(name))
        if own == "output":
            return self.output
        keys = spellings(name)
        if "conversation" in keys:
            chat = continued(self.history, self.measured.get("messages"))
            return default if chat is None else chat
        key, value = next(((k, self.measured[k]) for k in keys if k in self.measured), ("", None))
        if value is None and "context" in keys and (tools := self._given((CONTEXT_TOOLS,))[1]):
            key, value = "context", results_of(tools, self.get("tool_calls"))
        elif value is None and not (self.is_live and not RECORDED.isdisjoint(keys)):
            key, value = self._given(keys)
            if value is None and "tool_calls" in keys:
                key, value = "tool_calls", self._calls_in_conversation()
        if value is not None:
            if key != name and name in ("actual_trajectory", "expected_trajectory"):
                return [call["name"] for call in read_calls(value)]
            return value
        if own is None:
            return default
        value = getattr(self.case if own in ("id", "tags") else self, own)
        return default if value is None else list(value) if own == "tags" else value

    def _given(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        for source in (self.case.fields, self.keywords):
            for key in keys:
                if key in source and not is_blank(source[key]):
                    return key, source[key]
        return "", None

    def _calls_in_conversation(self) -> list[dict[str, Any]] | None:
        """A conversation with no call in it may have been saved without its calls."""
        given = self._given(spellings("conversation"))[1]
        with suppress(*UNREADABLE):
            if is_chat(given) and not (chat := read_chat(given)).lacks_calls:
                return chat.calls or None
        return None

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
