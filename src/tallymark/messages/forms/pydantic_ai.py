"""pydantic-ai's requests and responses, whose parts have a `part_kind`."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part, plain
from tallymark.messages import parts
from tallymark.messages.parts import Attachment, Form, NewTurn, Part, Reader, Text

_NOTES = (
    *("instruction", "instruction-*", "capability", "capability-*", "retry-feedback"),
    *("tool-availability-delta", "model-settings-delta"),
)


def _prompt(role: str) -> Reader:
    def read(piece: Any) -> Iterable[Part]:
        yield NewTurn(role)
        content = part(piece, "content")
        for one in content if isinstance(content, list | tuple) else [content]:
            said = one if isinstance(one, str) else part(one, "content")
            yield Text(said) if isinstance(said, str) else Attachment("file")

    return read


def _return(piece: Any) -> Iterable[Part]:
    is_retry = part(piece, "part_kind") == "retry-prompt"
    for result in parts.result(piece) if part(piece, "tool_name") else ():
        if is_retry or part(piece, "outcome") not in (None, "success"):
            result.output, result.source = None, {"error": plain([result.output])[0] or "failed"}
        yield result


def _message(value: Any) -> tuple[str, Any] | None:
    role = {"request": "user", "response": "assistant"}.get(str(part(value, "kind")))
    return (role, value) if role and isinstance(part(value, "parts"), list | tuple) else None


FORM = Form(
    types={
        "system-prompt": _prompt("system"),
        "user-prompt": _prompt("user"),
        "builtin-tool-call": parts.hosted_call,
        **parts.each(_return, "tool-return", "builtin-tool-return", "retry-prompt"),
        **parts.each(parts.nothing, *_NOTES),
        "speech": lambda piece: parts.text({"text": part(piece, "transcript")}),
    },
    message=_message,
)
