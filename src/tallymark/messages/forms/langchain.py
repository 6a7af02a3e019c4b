"""LangChain's messages: the objects, and both of the ways in which it writes them as JSON."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Form, Part, Reply

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"function": "tool", "aimessagechunk": "assistant"}


_OF_CALLS = ("tool_calls", "function_call", "tool_outputs")


def _message(value: Any) -> tuple[str, Any] | None:
    kind = part(value, "type")
    if kind == "constructor" and isinstance(path := part(value, "id"), list) and path:
        value = part(value, "kwargs")
        kind = str(path[-1]).removesuffix("Chunk").removesuffix("Message")
    elif part(part(value, "data"), "content") is not None:
        value = part(value, "data")
    if part(value, "content") is None:
        return None
    role = _ROLES.get(str(kind).lower()) or part(value, "role")
    return (role, value) if isinstance(role, str) else None


def _additional(given: Any) -> Iterable[Part]:
    """Read what a provider's own reply held, which older versions have nowhere else."""
    for name in ("tool_calls", "function_call"):
        yield from parts.calls(part(given, name) or ())
    for item in part(given, "tool_outputs") or ():  # OpenAI's own tools
        yield from parts.hosted_call({"name": str(part(item, "type")).removesuffix("_call")})
    if isinstance(given, dict):
        yield from parts.suspects({key: given[key] for key in given if key not in _OF_CALLS})
    if refusal := part(given, "refusal"):
        yield from parts.text({"text": refusal})


def _reply(value: Any) -> Reply | None:
    """Read an `LLMResult`."""
    first = part(value, "generations")
    while isinstance(first, list) and first:
        first = first[0]
    if (message := part(first, "message")) is None:
        return None
    return Reply([message], part(part(first, "generation_info"), "finish_reason"))


FORM = Form(
    types={
        **parts.each(parts.call, "invalid_tool_call", "tool_call_chunk", "server_tool_call_chunk"),
        "server_tool_result": parts.result,
        **parts.each(parts.nothing, "reasoning_content", "cache_point", "citation"),
        "executable_code": lambda code: parts.hosted_call({"name": "code_execution"}),
        "code_execution_result": parts.nothing,
        **parts.each(parts.attachment("file"), "text-plain", "video", "audio", "media"),
    },
    fields={
        "invalid_tool_calls": parts.calls,
        "tool_call_chunks": parts.calls,
        "additional_kwargs": _additional,
    },
    message=_message,
    reply=_reply,
)
