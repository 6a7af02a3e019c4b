"""What of a span's content is stored."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.secrets import HIDDEN, is_secret_name, scrubber
from tallymark.core.traces import Step
from tallymark.core.values import encode

Redact = Callable[[str], str]

_NAMES = "(?:password|passwd|secret|authorization|(?:api|private|secret)[_-]?key|access_?token)"
_NAMED_SECRET = re.compile(rf'{_NAMES}\\*":')
_SECRET_IN_JSON = re.compile(rf'(?i)({_NAMES}": ?")(?:[^"\\]|\\.)*')
_CONTENT = ("name", "input", "output", "error", "documents", "attributes")
_CHATS = ("messages", "reply", "tools")
_STRUCTURE = frozenset({"role", "type", "id", "tool_call_id"})


class Privacy(Struct, frozen=True):
    """Whether to keep content, and a function that each of its texts goes through."""

    content: bool = True
    redact: Redact | None = None

    def __post_init__(self) -> None:
        if self.redact is not None and not callable(self.redact):
            raise UsageError(f"redact is a function from text to text, not {self.redact!r}.")

    def cleaner(self) -> Callable[[Step], Step]:
        """Return the function that makes a step fit to store. It always hides known keys."""
        scrub, redact = scrubber(), self.redact

        def change(text: str) -> str:
            return _SECRET_IN_JSON.sub(rf"\1{HIDDEN}", scrub(redact(text) if redact else text))

        def clean(step: Step) -> Step:
            if not self.content:
                return _without_content(step)
            if hidden := {key: HIDDEN for key in step.attributes if _is_credential(key)}:
                step = replace(step, attributes=step.attributes | hidden)
            text = encode(step).decode()
            if redact is None and scrub(text) == text and not _NAMED_SECRET.search(text.lower()):
                return step
            content = {name: _texts(getattr(step, name), change) for name in _CONTENT}
            chats = {name: _texts(getattr(step, name), change, _STRUCTURE) for name in _CHATS}
            return replace(step, **content, **chats)

        return clean


def _is_credential(attribute: str) -> bool:
    name = attribute.rpartition(".")[2]
    return "cookie" in name or is_secret_name(name)


def _without_content(step: Step) -> Step:
    return replace(
        step,
        name=step.subject or step.kind,
        input=None,
        output=None,
        error=step.error and "error",
        messages=[],
        reply=None,
        tools=[],
        documents=[],
        attributes={},
    )


def _texts(value: Any, change: Redact, kept: frozenset[str] | None = None) -> Any:
    """Change each text. With `kept`, the keys are those of a format, and so are these values."""
    if isinstance(value, list | tuple):
        return [_texts(item, change, kept) for item in value]
    if not isinstance(value, dict):
        return change(value) if isinstance(value, str) else value
    if kept is not None:
        return {
            k: v if k in kept and isinstance(v, str) else _texts(v, change, kept)
            for k, v in value.items()
        }
    return {
        change(key): HIDDEN if _NAMED_SECRET.search(f'{key.lower()}":') else _texts(item, change)
        for key, item in value.items()
    }
