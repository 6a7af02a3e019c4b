"""Vercel's AI SDK: the messages of its models, and those of its interface from version 4 on."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Form, NewTurn, Part, Pause, Reply, Result

_FAILED = ("error-text", "error-json", "execution-denied")
_NOTES = ("source", "source-url", "source-document", "data-*", "reasoning-file")


def _result(piece: Any) -> Iterable[Part]:
    for result in parts.result(piece):
        if (kind := part(result.output, "type")) in ("text", "json", "content", *_FAILED):
            result.output = part(result.output, "value", "reason")
            result.source = {"is_error": kind in _FAILED}
        yield result


def _invocation(given: Any) -> Iterable[Part]:
    """Read a call that holds its own result, once there is one."""
    name = part(given, "toolName") or str(part(given, "type") or "").removeprefix("tool-")
    id, output = part(given, "toolCallId"), part(given, "output", "result")
    if not name or (id is None and part(given, "state", "toolName") is None):
        yield parts.unknown(given)
        return
    yield from parts.call(
        {"name": name, "args": part(given, "input", "args", "rawInput"), "id": id}
    )
    if part(given, "state") in ("output-error", "output-denied"):
        yield Result(part(given, "errorText"), id, name, {"is_error": True})
    elif part(given, "state") in ("approval-requested", "approval-responded"):
        yield Pause()
    elif output is not None:
        yield Result(output, id, name)


def _invocations(listed: Any) -> Iterable[Part]:
    pieces = listed if isinstance(listed, list) else [listed]
    return [one for piece in pieces for one in _invocation(piece)]


def _reply(value: Any) -> Reply | None:
    """Read what `generateText` returns."""
    response, ending = part(value, "response"), part(value, "finishReason")
    if ending is None or not isinstance(messages := part(response, "messages"), list):
        return None
    usage = part(value, "totalUsage", "usage")
    return Reply(messages, str(ending).replace("-", "_"), None, part(response, "modelId"), usage)


FORM = Form(
    types={
        "tool-call": parts.call,
        **parts.each(_result, "tool-result", "tool-error"),
        "tool-invocation": lambda piece: _invocation(part(piece, "toolInvocation")),
        "tool-approval-request": lambda piece: (Pause(),),
        **parts.each(parts.nothing, "tool-approval-response", *_NOTES),
        **parts.each(_invocation, "dynamic-tool", "tool-*"),
        "redacted-reasoning": parts.nothing,
        "step-start": lambda piece: (NewTurn(),),
    },
    fields={"toolInvocations": _invocations, "toolCalls": parts.calls},
    reply=_reply,
)
