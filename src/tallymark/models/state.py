"""What a model wants sent back with its own replies, and what no other model may be sent.

Such state stays on the reply's message, so it lasts as long as the conversation or its trace.
"""

import re
from typing import Any

from tallymark.core.values import as_text, is_plain, plain
from tallymark.messages.chat import Message, text_of

OWNER = "state_of"
"""The key of a message that names the model whose state it has."""
OUTPUT_ITEMS = "responses_output"
"""The key of a message that has the reply as the Responses API gave it."""

_MESSAGE_KEYS = frozenset({"role", "content", "name", "refusal", "tool_calls"})
_CALL_KEYS = frozenset({"id", "type", "function", "custom"})
_ANTHROPIC_BLOCKS = ("thinking", "redacted_thinking", "tool_use")
# Google's word for a call that has no signature, because another model made it.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def with_owner(message: Message, name: str) -> Message:
    """Return a reply in one of OpenAI's protocols, marked as this model's if it has any state."""
    return message if message == _without_state(message) else message | {OWNER: name}


def for_model(messages: list[Message], name: str, host: str, has_tools: bool) -> list[Message]:
    """Return a conversation with this model's state only, and a stand-in where it needs some."""
    provider, _, model = name.partition(":")
    is_google = provider == "gemini" or host.endswith(".googleapis.com")
    needs_signature = is_google and re.search(r"gemini-(?![12]\.)", model)
    needs_reasoning = has_tools and (provider == "deepseek" or host == "api.deepseek.com")
    fitted = []
    for given in messages:
        message: Message = given if is_plain(given) else plain(given)  # it may hold SDK objects
        if message["role"] == "assistant":
            owner = message.get(OWNER)
            if owner not in (None, name):
                message = _without_state(message)
            elif owner is None and provider != "anthropic":
                message = _without_anthropic_blocks(message)
            message = {key: value for key, value in message.items() if key != OWNER}
            if needs_signature and message.get("tool_calls"):
                first, *rest = message["tool_calls"]
                signed = {"extra_content": first.get("extra_content") or _NO_SIGNATURE}
                message["tool_calls"] = [first | signed, *rest]
            if needs_reasoning and not message.get("reasoning_content"):
                message["reasoning_content"] = " "
        fitted.append(message)
    return fitted


def _without_state(message: Message) -> Message:
    kept = _only(_MESSAGE_KEYS, message)
    if isinstance(kept.get("content"), list):
        kept["content"] = text_of(kept["content"])
    if kept.get("tool_calls"):
        kept["tool_calls"] = [_only(_CALL_KEYS, call) for call in kept["tool_calls"]]
    return kept


def _only(keys: frozenset[str], value: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if key in keys}


def _without_anthropic_blocks(message: Message) -> Message:
    content = message.get("content")
    if not isinstance(content, list):
        return message
    blocks = [block for block in content if isinstance(block, dict)]
    if content and not any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks):
        return message
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": as_text(block["input"])},
        }
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    return ({"tool_calls": calls} if calls else {}) | message | {"content": text_of(content)}
