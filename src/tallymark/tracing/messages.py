"""Chat messages, between OpenAI's format and the ways in which spans hold them."""

from typing import Any

from tallymark.core.values import as_text, part
from tallymark.messages.chat import Message, arguments_of, role_of, text_of

_OMITTED = ("reasoning", "thinking", "redacted_thinking")


def from_span(messages: Any) -> list[Message]:
    """Read GenAI's `parts`, OpenInference's `message` or OpenLLMetry's flat messages."""
    read: list[Message] = []
    for given in messages if isinstance(messages, list) else ():
        if isinstance(given, dict) and isinstance(given := given.get("message", given), dict):
            read += _message(given)
    return read


def _message(given: dict[str, Any]) -> list[Message]:
    parts = [p for p in _listed(given.get("parts")) if part(p, "type") not in _OMITTED]
    parts += [part(p, "message_content") or p for p in _listed(given.get("contents"))]
    texts = [text_of(given.get("content"))]
    calls = [part(call, "tool_call") or call for call in _listed(given.get("tool_calls"))]
    results: list[Message] = []
    message: Message = {"role": role_of(given) or "assistant"}
    for piece in parts:
        if (kind := part(piece, "type")) == "tool_call":
            calls.append(piece)
        elif kind == "tool_call_response":
            content = as_text(part(piece, "response", "result"))
            results.append({"role": "tool", "tool_call_id": part(piece, "id"), "content": content})
        elif kind in ("text", None):
            texts.append(as_text(part(piece, "content", "text")))
        else:
            message["lacks"] = as_text(kind)
    message["content"] = "\n".join(filter(None, texts)) or None
    if calls:
        message["tool_calls"] = [_call(call, number) for number, call in enumerate(calls)]
    if given.get("tool_call_id"):
        message["tool_call_id"] = given["tool_call_id"]
    return results if results and not message["content"] and not calls else [*results, message]


def _call(call: Any, number: int) -> dict[str, Any]:
    function = part(call, "function") or call
    arguments = as_text(part(function, "arguments")) or "{}"
    described = {"name": as_text(part(function, "name")), "arguments": arguments}
    id = as_text(part(call, "id")) or f"call_{number}"
    return {"id": id, "type": "function", "function": described}


def _listed(value: Any) -> list[Any]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def to_parts(message: Message) -> dict[str, Any]:
    """Return a message as the GenAI conventions have it."""
    content = message.get("content")
    text = text_of(content)
    parts: list[dict[str, Any]] = [{"type": "text", "content": text}] if text else []
    if message.get("role") == "tool":
        parts = [
            {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text}
        ]
    parts += [{"type": p.get("type")} for p in _listed(content) if p.get("type") != "text"]
    for call in message.get("tool_calls") or ():
        function = part(call, "function") or call
        asked = {
            "name": part(function, "name"),
            "arguments": arguments_of(part(function, "arguments")),
        }
        parts.append({"type": "tool_call", "id": part(call, "id"), **asked})
    return {"role": message.get("role"), "parts": parts}
