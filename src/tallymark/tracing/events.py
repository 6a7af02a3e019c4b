"""The messages and the exceptions in a span's events, and in log records."""

import re
from collections.abc import Iterator
from typing import Any

from tallymark.core.values import as_text, part
from tallymark.messages.parts import Unknown
from tallymark.messages.reader import parts_in
from tallymark.tracing.attributes import Attributes, Facts, data
from tallymark.tracing.dialects import genai

Event = dict[str, Any]
"""Its `name`, its `attributes`, and the `body` of a log record."""

_DETAILS = "gen_ai.client.inference.operation.details"
_MESSAGE = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")
_OF_NO_MESSAGE = (
    "gen_ai.content.completion.chunk",
    "gen_ai.client.operation.exception",
    "gen_ai.evaluation.result",
)
# LangGraph raises these to pause, or to hand over to another node.
_CONTROL_FLOW = re.compile(
    r"(?:[\w.]+\.)?(?:GraphInterrupt|NodeInterrupt|ParentCommand|GraphBubbleUp|GraphDrained)\b"
)


def facts_in(events: list[Event]) -> Facts:
    """Return what some events say of a call to a model."""
    facts, messages, choices = Facts(), [], []
    for name, attributes, body in _about_models(events):
        if name == _DETAILS:
            facts |= genai.read({"gen_ai.operation.name": "chat"} | body | attributes)
        elif found := _MESSAGE.fullmatch(name):
            messages.append(_message(found[1], body))
        elif name == "gen_ai.choice":
            choices += [body] * (body.get("index") in (None, 0, "0"))
        elif name == "gen_ai.content.prompt":
            facts["messages"] = data(attributes.get("gen_ai.prompt"))
        elif name == "gen_ai.content.completion":
            facts["replies"] = data(attributes.get("gen_ai.completion"))
        elif name not in _OF_NO_MESSAGE:
            facts["unread"] = f"the event {name[:60]!r}"
    if messages:
        facts["messages"] = messages
    if choices:
        facts["replies"] = list(map(_choice, choices))
        facts["ending"] = choices[-1].get("finish_reason")
    return facts


def error_of(status: str | None, attributes: Attributes, events: list[Event]) -> str | None:
    """Return all that a span says of its error. `status` is the text of a failed status."""
    if status is None and not attributes.get("error.type"):
        return None
    named = as_text(attributes.get("error.type"))
    raised: Attributes = next(
        (e["attributes"] for e in reversed(events) if e["name"] == "exception"), {}
    )
    kind, message = (as_text(raised.get(f"exception.{key}")) for key in ("type", "message"))
    if any(_CONTROL_FLOW.match(text) for text in (kind, named, status or "")):
        return None
    said = status or ""
    if message and message not in said:
        exception = ": ".join(filter(None, (kind or named, message)))
        said = exception if said in exception else f"{said} ({exception})"
    return said or kind or named or "error"


def _about_models(events: list[Event]) -> Iterator[tuple[str, Attributes, Attributes]]:
    for event in events:
        if (name := event["name"]).startswith("gen_ai."):
            attributes = event["attributes"]
            body = data(event.get("body") or attributes.get("gen_ai.event.content"))
            if body is None:  # The attributes stand in for it.
                body = {key: value for key, value in attributes.items() if "." not in key}
            yield name, attributes, body if isinstance(body, dict) else {"content": body}


def _message(role: str, body: Attributes) -> Attributes:
    message = {"role": role} | body | {"content": _content(body.get("content"))}
    if role == "tool" and "id" in message:
        message.setdefault("tool_call_id", message.pop("id"))
    if isinstance(calls := message.get("tool_calls"), str):
        message["tool_calls"] = data(calls)
    return message


def _choice(body: Attributes) -> Attributes:
    given = data(body.get("message"))
    is_whole = isinstance(given, dict) and (
        not given or part(given, "role", "content", "tool_calls")
    )
    message = given if is_whole else {"content": body.get("message", body.get("content"))}
    calls = {"tool_calls": body["tool_calls"]} if body.get("tool_calls") else {}
    return _message("assistant", message | calls)


def _content(given: Any) -> Any:
    """An attribute can hold a list of parts only as JSON text. Any other text is what was said."""
    pieces = data(given)
    if pieces is given or not isinstance(pieces, list) or not pieces:
        return given
    is_of_parts = all(isinstance(piece, dict) for piece in pieces)
    has_known = is_of_parts and any(type(one) is not Unknown for one in parts_in(pieces))
    return pieces if has_known else given
