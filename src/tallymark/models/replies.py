"""Finds the JSON in a model's reply, and refuses to guess."""

import json
import re
from typing import Any

from tallymark.core.values import RepeatedKeyError, each_key_once, quoted
from tallymark.messages.endings import fault_of_ending
from tallymark.models.exchange import LLMResponse

_THINKING = r"(?:think|thinking|thought|reasoning)"
# Prose that makes the JSON after it something other than the model's answer.
_DISOWNING = re.compile(
    r"(?i)\b(?:sorry|cannot|can.t|unable|would|example|draft|says|said|wants)\b"
)


class BadReply(ValueError):
    """An unusable reply. Its message is a phrase that completes "the reply ..."."""


class CutOff(BadReply):
    """A reply that ran out of tokens."""


def usable_text(response: LLMResponse) -> str:
    """Return a reply's text, if the model finished it."""
    if response.finish_reason == "refusal":
        raise BadReply(f"was a refusal: {quoted(response.content or '', 200)}")
    if fault := fault_of_ending(response.finish_reason):
        raise (CutOff if response.finish_reason == "length" else BadReply)(fault)
    if not (response.content or "").strip():
        raise BadReply("was empty")
    return response.content or ""


def json_object(text: str) -> dict[str, Any]:
    """Return the one object in a reply, leaving out its thinking, a code fence and small talk."""
    text = text.strip()
    opening = re.compile(r'\{\s*["}]')
    if not text.startswith(("{", "```")):
        # Some servers drop the opening tag. One inside the answer is after a quote and a colon.
        thought = re.search(rf"(?i)</{_THINKING}>|\[/think\]", text)
        if thought and not re.search(r'": ?"[^"]{0,2000}$', text[: thought.start()][-2100:]):
            text = text[thought.end() :]
    decode = json.JSONDecoder(object_pairs_hook=each_key_once, strict=False).raw_decode
    if (found := opening.search(text)) is None:
        raise BadReply(f"does not have the JSON that was asked for: {quoted(text, 200)}")
    before = text[: found.start()]
    if re.search(rf"(?i)<{_THINKING}>|\[think\]", before):
        raise BadReply("never finished thinking")
    try:
        value, end = decode(text, found.start())
    except RepeatedKeyError:
        raise BadReply("gives one key two values") from None
    except (json.JSONDecodeError, RecursionError) as error:
        # Looking further would find whatever the broken object quotes.
        raise BadReply(f"has broken JSON ({error}): {quoted(text, 200)}") from None
    after = text[end:].replace(text[found.start() : end], "")
    if "{" in after:
        raise BadReply(f"has more than one answer: {quoted(text, 200)}")
    fenced = "```" in before
    if not fenced and (_DISOWNING.search(before.rpartition("\n")[2]) or re.search(r"\d", after)):
        raise BadReply(f"has JSON that may not be its own answer: {quoted(text, 200)}")
    return dict(value)
