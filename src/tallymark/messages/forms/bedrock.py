"""Bedrock's Converse API."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Form, Part, Reply


def _result(given: Any) -> Iterable[Part]:
    for result in parts.result(given):
        if isinstance(result.output, list) and len(result.output) == 1:
            result.output = part(result.output[0], "json") or result.output
        yield result


def _cited(given: Any) -> Iterable[Part]:
    return [one for piece in part(given, "content") or [None] for one in parts.text(piece)]


def _reply(value: Any) -> Reply | None:
    message, ending = part(part(value, "output"), "message"), part(value, "stopReason")
    if message is None or ending is None:
        return None
    return Reply([message], ending, "bedrock", None, part(value, "usage"))


FORM = Form(
    keys={
        "toolUse": parts.call,
        "toolResult": _result,
        "citationsContent": _cited,
        "guardContent": lambda given: parts.text(part(given, "text") or given),
        **parts.each(parts.nothing, "reasoningContent", "cachePoint"),
        **parts.each(parts.attachment("file"), "document", "video", "audio", "searchResult"),
        "image": parts.attachment("image"),
    },
    reply=_reply,
)
