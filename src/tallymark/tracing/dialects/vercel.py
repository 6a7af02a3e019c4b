"""The `ai.*` attributes of Vercel's AI SDK."""

from typing import Any

from tallymark.core.values import part
from tallymark.tracing.attributes import Attributes, Facts, counted, data, decoded, first

MARKS = ("ai.operationId",)

_COUNTS = (
    ("inputTokens", "promptTokens", "tokens"),
    ("outputTokens", "completionTokens"),
    ("totalTokens",),
    ("inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
    ("inputTokenDetails.cacheWriteTokens",),
)


def read(attributes: Attributes) -> Facts:
    """Read a whole `generateText` or the like, one of its calls to a model, or a tool."""
    operation = str(attributes["ai.operationId"])
    if operation == "ai.toolCall":
        return Facts(
            kind="tool",
            name=attributes.get("ai.toolCall.name"),
            call_id=attributes.get("ai.toolCall.id"),
            input=first(attributes, "ai.toolCall.args", "ai.toolCall.input"),
            output=decoded(first(attributes, "ai.toolCall.result", "ai.toolCall.output")),
        )
    used, written, *others = (first(attributes, *(f"ai.usage.{n}" for n in ns)) for ns in _COUNTS)
    is_embedding = operation.startswith("ai.embed")
    facts = Facts(
        provider=attributes.get("ai.model.provider"),
        model=attributes.get("ai.model.id"),
        tokens=counted(used, 0 if is_embedding else written, *others),
    )
    said = first(attributes, "ai.response.text", "ai.response.object")
    if operation.endswith((".doGenerate", ".doStream")):
        calls = data(attributes.get("ai.response.toolCalls"))
        reply = {"role": "assistant", "content": said or None, "tool_calls": calls}
        return facts | Facts(
            kind="model",
            messages=data(attributes.get("ai.prompt.messages")),
            replies=None if said is None and calls is None else [_checked(reply)],
            tools=attributes.get("ai.prompt.tools"),
            ending=attributes.get("ai.response.finishReason"),
        )
    if operation.startswith(("ai.generate", "ai.stream")):
        prompt = data(attributes.get("ai.prompt"))
        return facts | Facts(
            kind="agent",
            name=attributes.get("ai.telemetry.functionId"),
            messages=part(prompt, "messages", "prompt"),
            output=data(attributes.get("ai.response.object")) or said or None,
        )
    return facts | Facts(kind="other" if is_embedding else None)


def _checked(reply: dict[str, Any]) -> Any:
    """Calls that are still text were cut off, and must not be taken for a tool's name."""
    return reply["tool_calls"] if isinstance(reply["tool_calls"], str) else reply
