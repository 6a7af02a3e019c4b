"""Chat messages and tool calls, in whichever library's spelling, as dicts or as objects."""

from typing import Any

from msgspec import Struct

from tallymark.core.values import as_text, decode_unambiguous, part, plain, quoted

Message = dict[str, Any]

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "AIMessageChunk")
_CALL_ITEMS = ("function_call", "custom_tool_call", "mcp_call")
_HOSTED = ("web_search", "file_search", "code_interpreter", "computer", "image_generation", "shell")
_HOSTED_ITEMS = tuple(f"{tool}_call" for tool in (*_HOSTED, "local_shell", "apply_patch"))
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_RESULT_IDS = ("tool_call_id", "tool_use_id", "call_id", "toolUseId")
_TEXT_TYPES = ("text", "output_text", "input_text", "refusal", None)
_NAMES = ("name", "tool_name", "toolName", "tool", "function")
_ARGUMENTS = (
    "arguments",
    "args",
    "kwargs",
    "input",
    "parameters",
    "params",
    "tool_input",
    "tool_args",
    "input_parameters",
    "inputParameters",
)
_BOOKKEEPING = (
    "id",
    "type",
    "call_id",
    "tool_call_id",
    "output",
    "error",
    "is_error",
    "status",
    "with_previous",
    "description",
    "reasoning",
)


# OpenAI's messages have no flag for a failed tool, so its result is the only sign.
_TOOL_ERRORS = ("error:", "error executing tool", "an error occurred while running the tool")


class Chat(Struct):
    """What was said, and which tools were called."""

    turns: list[dict[str, str]] = []
    calls: list[dict[str, Any]] = []
    answer: str = ""
    """The text of the assistant's last message."""


def role_of(message: Any) -> str | None:
    """Return who a message is from, or `None` if it is not a message."""
    role, kind = part(message, "role"), part(message, "type")
    if role is None and kind in _LANGCHAIN_TYPES and part(message, "content") is not None:
        role = "ai" if kind == "AIMessageChunk" else kind
    elif role is None and kind in _RESULT_TYPES:
        role = "tool"
    elif role is None and kind in ("reasoning", *_CALL_ITEMS, *_HOSTED_ITEMS):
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
    parts = [item for item in content if part(item, "type") in _TEXT_TYPES]
    texts = [item if isinstance(item, str) else part(item, "text", "refusal") for item in parts]
    return "".join(filter(None, texts)) or None


def arguments_of(arguments: Any) -> Any:
    """Decode a tool call's arguments, which OpenAI sends as text."""
    try:
        is_text = isinstance(arguments, str | None)
        return decode_unambiguous(arguments or "{}") if is_text else arguments
    except (ValueError, RecursionError):
        return arguments


def read_call(call: Any, expected: bool = False) -> dict[str, Any]:
    """Return a call as its `name` and, where they apply, these keys.

    `arguments`; `error`, if the tool failed; and `with_previous`, if one message asked for both
    this call and the one before it, so that the two have no order.
    """
    if isinstance(call, str):
        return {"name": call}
    tool = part(call, "function", "custom")
    tool = call if tool is None or isinstance(tool, str) else tool
    name = part(tool, *_NAMES)
    if not isinstance(name, str):
        raise ValueError(f'{quoted(call)} is not a tool call. Write a name, or {{"name": ...}}.')
    arguments = part(tool, *_ARGUMENTS)
    if arguments is None and expected and isinstance(tool, dict):
        # Taking it for a name alone would accept any arguments.
        for key in tool.keys() - {*_NAMES, *_ARGUMENTS, *_BOOKKEEPING}:
            raise ValueError(
                f'the call to {name} has the key {key!r}. Put arguments under "arguments".'
            )
    read: dict[str, Any] = {"name": name}
    if arguments is not None:
        read["arguments"] = plain(arguments_of(arguments))
    if error := _failure(call):
        read["error"] = error
    if part(call, "with_previous"):
        read["with_previous"] = True
    return read


def asked_together(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Mark the calls of one message as having no order, and return them."""
    for call in calls[1:]:
        call["with_previous"] = True
    return calls


def _failure(item: Any) -> Any:
    """Return what a call, or its result, says of having failed; `None` if it did not fail."""
    result = part(item, "output", "content", "result")
    said = text_of(result) or "" if isinstance(result, str | list) else ""
    data = arguments_of(said) if said.startswith("{") else result
    for one in (item, data) if isinstance(data, dict) else (item,):
        if (error := part(one, "error")) and (one is item or type(error) is not float):
            return plain([error])[0]
        if part(one, "is_error", "isError") or part(one, "status") == "error":
            return said or "the tool failed"
    has_failed = part(item, "status") == "failed" or said[:50].lower().startswith(_TOOL_ERRORS)
    return said or "the tool failed" if has_failed else None


def read_calls(calls: Any, expected: bool = False) -> list[dict[str, Any]]:
    """Read a list of calls, a single one, or those in a list of chat messages."""
    if isinstance(calls, str) and calls.lstrip().startswith(("[", "{")):
        calls = decode_unambiguous(calls)
    if is_chat(calls):
        return read_chat(calls).calls
    listed = calls if isinstance(calls, list | tuple) else [calls]
    return [read_call(call, expected) for call in listed]


def read_chat(messages: Any) -> Chat:
    """Read messages. Each call gets the `output` of its result, if that is among them."""
    if not isinstance(messages, list | tuple):
        raise ValueError(f"{quoted(messages)} is not a list of messages.")
    chat, waiting = Chat(), {}
    reply: list[dict[str, Any]] = []  # the calls of one reply, which may be several items
    for message in messages:
        if (role := role_of(message)) is None:
            raise ValueError(f'{quoted(message)} is not like {{"role": "user", "content": "Hi"}}.')
        content = part(message, "content")
        pieces = [message, *(content if isinstance(content, list) else ())]
        if role != "assistant" or part(message, "role") or content is not None:
            reply = []
        for call in _calls(message, pieces) if role == "assistant" else ():
            chat.calls.append(entry := read_call(call))
            waiting[part(call, "call_id", "id", "toolUseId")] = entry
            reply = asked_together([*reply[-1:], entry])
        for piece in pieces:
            bedrock = part(piece, "toolResult")
            is_from_tool = piece is message and role == "tool"
            if bedrock or is_from_tool or part(piece, "type") in _RESULT_TYPES:
                piece = bedrock or piece
                entry = waiting.pop(part(piece, *_RESULT_IDS), {})
                result = part(piece, "output", "content")
                entry["output"] = text_of(result) or plain([result])[0]
                if error := _failure(piece):
                    entry["error"] = error
        text = text_of(content) or part(message, "refusal")
        if role != "tool" and text:
            chat.turns.append({"role": role, "content": text})
        # An item with no role of its own is a part of one reply, and does not replace its text.
        if role == "assistant" and (text or part(message, "role") or content is not None):
            chat.answer = text or ""
    return chat


def _calls(message: Any, pieces: list[Any]) -> list[Any]:
    calls = [*(part(message, "tool_calls") or ()), *(part(message, "invalid_tool_calls") or ())]
    if not calls and (single := part(message, "function_call")):
        calls = [single]
    # LangChain has some calls both in that list and as blocks.
    listed = {part(call, "call_id", "id") for call in calls}
    for piece in pieces:
        kind = str(part(piece, "type"))
        if kind in _HOSTED_ITEMS:
            calls.append({"name": kind.removesuffix("_call")})
        elif kind in _CALL_ITEMS or kind.endswith(("tool_use", "tool_call", "tool-call")):
            calls += [] if part(piece, "call_id", "id") in listed else [piece]
        elif use := part(piece, "toolUse"):  # Bedrock
            calls.append(use)
    return calls
