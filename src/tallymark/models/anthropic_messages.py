"""Anthropic's Messages API."""

from typing import Any

from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import as_text, decode
from tallymark.messages.calls import arguments_of
from tallymark.messages.chat import Message, text_of
from tallymark.models.exchange import LLMResponse, Request, ToolCall, with_schema_in_words
from tallymark.models.providers import Provider
from tallymark.models.schemas import closed

PATH = "messages"

_DEFAULT_MAX_TOKENS = 4096
_SYSTEM = ("system", "developer")
_UNSUPPORTED = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems"}
)
_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


def body(
    model: str, request: Request, provider: Provider, refused: frozenset[str]
) -> dict[str, Any]:
    """Return a request's body. This version of the API has no temperature."""
    sent: dict[str, Any] = {"model": model, "max_tokens": request.max_tokens or _DEFAULT_MAX_TOKENS}
    messages = request.messages
    if request.schema is not None and "json_schema" in refused:
        messages = with_schema_in_words(request)
    elif request.schema is not None:
        schema = closed(request.schema, without=_UNSUPPORTED)[0]
        sent["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if system := [text_of(m["content"]) or "" for m in messages if m["role"] in _SYSTEM]:
        sent["system"] = "\n\n".join(system)
    sent["messages"] = _turns([message for message in messages if message["role"] not in _SYSTEM])
    if request.tools:
        sent["tools"] = [
            {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}
            for tool in request.tools
        ]
    extra = dict(request.extra)
    if stop := extra.pop("stop", None):
        extra["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if isinstance(choice := extra.get("tool_choice"), str):
        extra["tool_choice"] = {"type": "any" if choice == "required" else choice}
    elif choice and "function" in choice:
        extra["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    return sent | extra


def refusable(sent: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Map each optional feature of a request to the words that an error rejecting it may use."""
    words = ("output_config", "output format", "structured output", "schema")
    return {"json_schema": words} if "output_config" in sent else {}


def read(data: bytes) -> tuple[LLMResponse, Tokens | None]:
    """Read a reply. Raises `LookupError`, `TypeError` or `ValueError` for any other shape."""
    reply = decode(data)
    blocks, finish = reply["content"], reply.get("stop_reason") or "stop"
    calls = [ToolCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    content = None if finish == "schema_enforcement_failed" else text_of(blocks)
    # The blocks go back as they came: a tool's result is refused without the thinking before it.
    message = {"role": "assistant", "content": blocks}
    response = LLMResponse(content, calls, _FINISH.get(finish, finish), message=message)
    return response, read_tokens(reply.get("usage"))


def _turns(messages: list[Message]) -> list[Message]:
    turns: list[Message] = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        content = message.get("content")
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
            result["content"] = as_text(content)
            if previous.get("role") != "tool":  # the results of one turn go in one message
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(result)
        elif message.get("tool_calls"):
            blocks = [{"type": "text", "text": text}] if (text := text_of(content)) else []
            if isinstance(content, list):  # a model that thinks must be shown its thoughts again
                blocks[:0] = [b for b in content if str(b.get("type")).endswith("thinking")]
            turns.append({"role": "assistant", "content": blocks + _tool_uses(message)})
        else:
            parts = list(map(_block, content)) if isinstance(content, list) else content
            turns.append({"role": message["role"], "content": parts})
    return turns


def _block(part: Any) -> Any:
    if not isinstance(part, dict) or part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    if inline:
        return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _tool_uses(message: Message) -> list[dict[str, Any]]:
    return [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": arguments_of(call["function"].get("arguments")),
        }
        for call in message["tool_calls"]
    ]
