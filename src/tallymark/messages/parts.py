"""What a message can hold, in the terms of no one library, and what a form says of its own."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from tallymark.core.values import part, quoted
from tallymark.messages.calls import name_and_arguments


class Text(Struct, gc=False):
    """Something that was said."""

    text: str


class Call(Struct):
    """A tool that was asked for. `source` is the call as it was given."""

    name: str
    arguments: Any = None
    id: Any = None
    source: Any = None
    state: dict[str, Any] | None = None
    """What its provider wants back with the call, as keys of a call in OpenAI's form."""
    is_hosted: bool = False
    """Whether the provider runs the tool itself, so that the reply need not wait for a result."""
    approval_request_id: Any = None
    """The id of the call that asked for approval of this one. The two count as one."""


class Result(Struct):
    """What a tool gave back. `source` is the result as it was given, which may say it failed."""

    output: Any
    id: Any = None
    name: Any = None
    source: Any = None


class Attachment(Struct):
    """An image, a sound or a file."""

    kind: str


class State(Struct):
    """What a provider wants back with its reply, as keys of a message in OpenAI's form."""

    keys: dict[str, Any]


class NewTurn(Struct):
    """What follows is another turn, of this role or of the same one."""

    role: str | None = None


class Pause(Struct):
    """The run has stopped here, until someone approves a call."""


class Unknown(Struct):
    """Something that no form knows. `what` names it, and has none of its content."""

    what: str


Part = Text | Call | Result | Attachment | State | NewTurn | Pause | Unknown
Reader = Callable[[Any], Iterable[Part]]


class Reply(Struct):
    """The response to one request to a model."""

    messages: list[Any]
    ending: Any = None
    provider: str | None = None
    model: Any = None
    usage: Any = None
    parsed: Any = None
    """The answer as the type that was asked for, if the library has made that."""
    earlier: list[Any] = []
    """Messages of the model calls that the library made before this one, by itself."""


class Form(Struct, frozen=True):
    """One library's way to write messages."""

    types: Mapping[str, Reader] = {}
    """The reader for a part of each `type`. A `*` at the end of a name is a wildcard."""
    keys: Mapping[str, Reader] = {}
    """The reader for the value under each key, in a part that has no type."""
    fields: Mapping[str, Reader | None] = {}
    """The reader for each key of a message. With none, it holds a text or a list of parts."""
    message: Callable[[Any], tuple[str, Any] | None] | None = None
    """Takes a value that has no `role`. Returns its role and what has its fields, if it is one."""
    reply: Callable[[Any], Reply | None] | None = None
    """Recognises a whole response."""


def each(reader: Reader, *names: str) -> dict[str, Reader]:
    """Give several names one reader."""
    return dict.fromkeys(names, reader)


def text(piece: Any) -> Iterable[Part]:
    """Read a part that has a text."""
    said = part(piece, "text", "content", "refusal")
    if isinstance(piece, dict) and len(piece) > 2 and (others := suspects(piece)):
        return others
    if isinstance(said, str) or isinstance(said := part(said, "value"), str):
        return (Text(said),)
    is_empty = isinstance(piece, dict) and not any(piece[key] for key in piece if key != "type")
    return () if is_empty else (Unknown("a text part with no text"),)


def call(piece: Any) -> Iterable[Part]:
    """Read a part that asks for a tool."""
    name, arguments, _ = (piece, None, None) if type(piece) is str else name_and_arguments(piece)
    if not isinstance(name, str):
        return (Unknown("a tool call with no name"),)
    id = part(piece, "id") if part(piece, "type") == "tool_call" else None
    id = id or part(piece, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id")
    return (
        Call(name, arguments, id, piece, None, bool(part(piece, "builtin", "providerExecuted"))),
    )


def hosted_call(piece: Any) -> Iterable[Part]:
    """Read a part that tells of a tool which the provider runs itself."""
    for one in call(piece):
        if isinstance(one, Call):
            one.is_hosted = True
        yield one


def calls(listed: Any) -> Iterable[Part]:
    """Read a list of calls, or a single one."""
    pieces = listed if isinstance(listed, list | tuple) else [listed]
    return [one for piece in pieces for one in call(piece)]


def result(piece: Any) -> Iterable[Result]:
    """Read a part that has a tool's result."""
    id = part(piece, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
    output = part(piece, "output", "content", "response", "result", "parts", "contents")
    return (Result(output, id, part(piece, "name", "tool_name", "toolName"), piece),)


def attachment(kind: str) -> Reader:
    """Return the reader of a part that is not text."""
    return lambda piece: (Attachment(kind),)


def nothing(piece: Any) -> Iterable[Part]:
    """Read a part that is known to hold no word to the user, and no call: a thought, or a note."""
    return ()


def suspects(fields: Mapping[Any, Any]) -> list[Part]:
    """Name the first of some keys that no form reads, if it has data that may be of tool calls."""
    for key, value in fields.items():
        if isinstance(value, dict | list) and value:
            first = value[0] if isinstance(value, list) else None
            if (
                _speaks_of_calls(str(key))
                or part(first, "tool", "toolName", "tool_name") is not None
            ):
                return [Unknown(f"data under the key {quoted(key, 40)}")]
    return []


@lru_cache(maxsize=1024)
def _speaks_of_calls(name: str) -> bool:
    return bool(
        re.match(r"(?i)(?!_).*?(?:tool|function|invocation|(?<![a-z])call)|actions?$", name)
    )


def unknown(piece: Any) -> Unknown:
    """Describe a part or a message by its type, or else by its keys."""
    if isinstance(kind := part(piece, "type", "part_kind"), str):
        return Unknown(f"a part of the type {quoted(kind, 40)}")
    if isinstance(piece, dict):
        return Unknown(f"a part with the keys {quoted(list(map(str, piece))[:5], 60)}")
    return Unknown(f"a part that is a {type(piece).__name__}")
