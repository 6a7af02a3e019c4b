"""Chat messages and tool calls, in whichever library's spelling, as dicts or as objects."""

from typing import Any

from msgspec import Struct

from tallymark.core.values import as_text, decode, plain, quoted

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "AIMessageChunk")
_CALL_TYPES = ("tool_use", "function_call", "custom_tool_call", "mcp_call", "server_tool_use")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_ARGUMENTS = ("arguments", "args", "kwargs", "input", "input_parameters", "inputParameters")


class Chat(Struct):
    """What was said, and which tools were called."""

    turns: list[dict[str, str]] = []
    calls: list[dict[str, Any]] = []

    @property
    def answer(self) -> str:
        """The last thing that the assistant said."""
        return next((t["content"] for t in reversed(self.turns) if t["role"] == "assistant"), "")


def part(value: Any, *names: str) -> Any:
    """Return the first of these keys or attributes that is there and is not `None`."""
    for name in names:
        found = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if found is not None:
            return found
    return None


def role_of(message: Any) -> str | None:
    """Return who a message is from, or `None` if it is not a message."""
    role, kind = part(message, "role"), part(message, "type")
    if role is None and kind in _LANGCHAIN_TYPES and part(message, "content") is not None:
        role = "ai" if kind == "AIMessageChunk" else kind
    elif role is None and kind in _RESULT_TYPES:
        role = "tool"
    elif role is None and isinstance(kind, str) and (kind == "reasoning" or kind.endswith("_call")):
        role = "assistant"  # the items of OpenAI's Responses API
    return _ROLES.get(role, role) if isinstance(role, str) else None


def is_chat(value: Any) -> bool:
    """Tell whether a value is a list of chat messages."""
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(role_of(m) in ("user", "assistant", "system", "developer", "tool") for m in value)
    )


def text_of(content: Any) -> str | None:
    """Return the text of a message's content, which may be a list of parts."""
    if not isinstance(content, list):
        return None if content is None else as_text(content)
    texts = [
        item if isinstance(item, str) else part(item, "text", "refusal") or ""
        for item in content
        if isinstance(item, str)
        or part(item, "type") in ("text", "output_text", "input_text", "refusal")
    ]
    return "".join(texts) if texts else None


def arguments_of(arguments: Any) -> Any:
    """Decode a tool call's arguments, which OpenAI sends as text."""
    try:
        return decode(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except (ValueError, RecursionError):
        return arguments


def read_call(call: Any) -> dict[str, Any]:
    """Return a call as its `name` and, if they are given, its `arguments`."""
    if isinstance(call, str):
        return {"name": call}
    tool = part(call, "function", "custom")
    tool = call if tool is None or isinstance(tool, str) else tool
    name = part(tool, "name", "tool_name", "tool", "function")
    if not isinstance(name, str):
        raise ValueError(f'{quoted(call)} is not a tool call. Write a name, or {{"name": ...}}.')
    arguments = part(tool, *_ARGUMENTS)
    return (
        {"name": name}
        if arguments is None
        else {"name": name, "arguments": plain(arguments_of(arguments))}
    )


def read_calls(calls: Any) -> list[dict[str, Any]]:
    """Read a list of calls, a single one, or those in a list of chat messages."""
    if is_chat(calls):
        return read_chat(calls).calls
    return [read_call(call) for call in (calls if isinstance(calls, list | tuple) else [calls])]


def read_chat(messages: Any) -> Chat:
    """Read messages. Each call gets the `output` of its result, if that is among them."""
    if not isinstance(messages, list | tuple):
        raise ValueError(f"{quoted(messages)} is not a list of messages.")
    chat, waiting = Chat(), {}
    for message in messages:
        if (role := role_of(message)) is None:
            raise ValueError(f'{quoted(message)} is not like {{"role": "user", "content": "Hi"}}.')
        content = part(message, "content")
        pieces = [message, *(content if isinstance(content, list) else ())]
        for call in _calls(message, pieces) if role == "assistant" else ():
            chat.calls.append(entry := read_call(call))
            waiting[part(call, "call_id", "id")] = entry
        for piece in pieces:
            if part(piece, "type") in _RESULT_TYPES or (piece is message and role == "tool"):
                entry = waiting.pop(part(piece, "tool_call_id", "tool_use_id", "call_id"), {})
                result = part(piece, "output", "content")
                entry["output"] = text_of(result) or plain([result])[0]
        if role != "tool" and (text := text_of(content) or part(message, "refusal")):
            chat.turns.append({"role": role, "content": text})
    return chat


def _calls(message: Any, pieces: list[Any]) -> list[Any]:
    # LangChain has the calls of Anthropic's models both as blocks and in a list.
    listed = [*(part(message, "tool_calls") or ()), *(part(message, "invalid_tool_calls") or ())]
    if not listed and (single := part(message, "function_call")):
        listed = [single]
    kinds = [(piece, str(part(piece, "type"))) for piece in pieces]
    return listed or [
        piece
        if kind in _CALL_TYPES or part(piece, "name")
        else {"name": kind.removesuffix("_call")}
        for piece, kind in kinds
        if kind in _CALL_TYPES or kind.endswith("_call")  # such as OpenAI's own web_search_call
    ]
