"""Finds the JSON in a model's reply, and refuses to guess."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tallymark.core.values import quoted
from tallymark.models.exchange import LLMResponse

_THINKING = r"(?:think|thinking|reasoning)"


class BadReply(ValueError):
    """A reply that is not what was asked for. Its message goes on from "the reply"."""


class CutOff(BadReply):
    """A reply that ran out of tokens."""


def usable_text(response: LLMResponse) -> str:
    """Return a reply's text, if the model finished it."""
    if response.finish_reason == "length":
        raise CutOff("was cut off at the limit on tokens (finish reason 'length')")
    if response.finish_reason == "refusal":
        raise BadReply(f"was a refusal: {quoted(response.content or '', 200)}")
    if not (response.content or "").strip():
        raise BadReply("was empty")
    return response.content or ""


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the objects in a reply, leaving out its thinking, code fences and other prose."""
    text = text.strip()
    if not text.startswith(("{", "```")):
        # Some servers drop the opening tag, so only the closing one can be relied on.
        thought = re.search(f"</{_THINKING}>", text)
        if thought is None and re.match(f"<{_THINKING}>", text):
            raise BadReply("never finished thinking")
        text = text[thought.end() :] if thought else text
    decode = json.JSONDecoder(object_pairs_hook=_once_each, strict=False).raw_decode
    opening, position = re.compile(r'\{\s*["}]'), 0
    while found := opening.search(text, position):
        try:
            value, position = decode(text, found.start())
        except (json.JSONDecodeError, RecursionError) as error:
            # Looking further would find whatever the broken object quotes.
            raise BadReply(f"has broken JSON ({error}): {quoted(text, 200)}") from None
        yield value


def only_object(text: str, objects: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the one answer among the objects of a reply."""
    if not objects:
        raise BadReply(f"does not have the JSON that was asked for: {quoted(text, 200)}")
    if any(other != objects[0] for other in objects):
        raise BadReply(f"has {len(objects)} answers that differ: {quoted(text, 200)}")
    return objects[0]


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise BadReply("gives one key two values")
    return found
