"""Anthropic's Messages API."""

from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Form, Reply

_SERVER_TOOLS = (
    *("mcp", "web_search", "web_fetch", "tool_search", "advisor"),
    *("code_execution", "bash_code_execution", "text_editor_code_execution"),
)
_NOTES = ("tool_addition", "tool_removal", "tool_reference", "mcp_tool_listing", "fallback")


def _message(block: Any) -> tuple[str, Any] | None:
    return ("tool", {"content": [block]}) if part(block, "type") == "tool_result" else None


def _reply(value: Any) -> Reply | None:
    if part(value, "type") != "message" or (usage := part(value, "usage")) is None:
        return None
    ending, parsed = part(value, "stop_reason"), part(value, "parsed_output")
    return Reply([value], ending, "anthropic", part(value, "model"), usage, parsed)


FORM = Form(
    types={
        "tool_use": parts.call,
        **parts.each(parts.hosted_call, "server_tool_use", "mcp_tool_use"),
        **parts.each(parts.result, "tool_result", *(f"{t}_tool_result" for t in _SERVER_TOOLS)),
        **parts.each(parts.nothing, "thinking", "redacted_thinking", *_NOTES),
        **parts.each(parts.attachment("file"), "document", "search_result", "container_upload"),
        "image": parts.attachment("image"),
    },
    message=_message,
    reply=_reply,
)
