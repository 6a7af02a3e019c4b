"""The messages of OpenTelemetry's GenAI conventions, and of OpenInference."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Form, Part, State

STATE = "provider_state"
"""The key under which our own spans keep what a provider wants back with its reply."""

_FILES = ("blob", "uri", "binary", "image-url", "audio-url", "video-url", "document-url")


def _server_call(piece: Any) -> Iterable[Part]:
    """LangChain has this type too, with `args`."""
    arguments = part(piece, "server_tool_call", "args")
    return parts.hosted_call(
        {"name": part(piece, "name"), "args": arguments, "id": part(piece, "id")}
    )


def _server_result(piece: Any) -> Iterable[Part]:
    return parts.result({"id": part(piece, "id"), "output": part(piece, piece["type"])})


FORM = Form(
    types={
        "tool_call": parts.call,
        "tool_call_response": parts.result,
        "server_tool_call": _server_call,
        "server_tool_call_response": _server_result,
        **parts.each(parts.attachment("file"), *_FILES),
    },
    fields={"contents": None, STATE: lambda kept: (State(kept),) if type(kept) is dict else ()},
)
