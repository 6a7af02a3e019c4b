"""What of a span's content is stored."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.secrets import HIDDEN, is_secret_name, scrubber
from tallymark.core.traces import Step
from tallymark.core.values import encode

Redact = Callable[[str], str]

_CONTENT = ("input", "output", "error", "messages", "reply", "documents", "attributes")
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

        def clean(step: Step) -> Step:
            if not self.content:
                return _without_content(step)
            if hidden := {key: HIDDEN for key in step.attributes if _is_credential(key)}:
                step = replace(step, attributes=step.attributes | hidden)
            if redact is None and scrub(text := encode(step).decode()) == text:
                return step
            change = scrub if redact is None else lambda text: scrub(redact(text))
            content = {name: _texts(getattr(step, name), change) for name in _CONTENT}
            return replace(step, name=scrub(step.name), **content)

        return clean


def _is_credential(attribute: str) -> bool:
    name = attribute.rpartition(".")[2]
    return "cookie" in name or is_secret_name(name)


def _without_content(step: Step) -> Step:
    return replace(
        step,
        input=None,
        output=None,
        error=step.error and "error",
        messages=[],
        reply=None,
        tools=[],
        documents=[],
        attributes={},
    )


def _texts(value: Any, change: Redact) -> Any:
    if isinstance(value, dict):
        kept = _STRUCTURE if "role" in value or "function" in value else ()
        return {k: item if k in kept else _texts(item, change) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
