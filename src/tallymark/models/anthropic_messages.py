"""Anthropic's Messages API."""

from typing import Any

from tallymark.core.values import as_text
from tallymark.messages.calls import arguments_of
from tallymark.messages.chat import Message, text_of
from tallymark.models.exchange import LLMResponse, Request, ToolCall, is_parts, with_schema_in_words
from tallymark.models.providers import Provider
from tallymark.models.schemas import closed

PATH = "messages"

LENGTHS = ("max_tokens",)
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
    if told := [message["content"] for message in messages if message["role"] in _SYSTEM]:
        sent["system"] = _system(told)
    sent["messages"] = _turns([message for message in messages if message["role"] not in _SYSTEM])
    if request.tools:
        sent["tools"] = [
            {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}
            for tool in request.tools
        ]
    extra = dict(request.extra)
    if "output_config" in sent:
        sent["output_config"] |= extra.pop("output_config", {})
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
    return {"json_schema": words} if "format" in sent.get("output_config", ()) else {}


def read(reply: Any) -> LLMResponse:
    """Read a reply. Raises `LookupError`, `TypeError` or `ValueError` for any other shape."""
    blocks, finish = reply["content"], reply.get("stop_reason") or "stop"
    if finish == "schema_enforcement_failed":  # none of it may be used
        blocks = []
    elif finish == "refusal":  # it was stopped on its way, so its calls must not run
        blocks = [block for block in blocks if block["type"] != "tool_use"]
    calls = [ToolCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    # The blocks go back as they came: a tool's result is refused without the thinking before it.
    message = {"role": "assistant", "content": blocks}
    return LLMResponse(text_of(blocks), calls, _FINISH.get(finish, finish), message=message)


def _system(contents: list[Any]) -> Any:
    """Return the system prompt as text, or as blocks if any of it came as blocks."""
    if any(isinstance(content, list) for content in contents):
        return [block for content in contents for block in _blocks(content)]
    return "\n\n".join(text_of(content) or "" for content in contents)


def _turns(messages: list[Message]) -> list[Message]:
    turns: list[Message] = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        content = message.get("refusal") or message.get("content")
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
            result["content"] = _blocks(content) if is_parts(content) else as_text(content)
            result |= {key: message[key] for key in ("cache_control", "is_error") if key in message}
            if previous.get("role") != "tool":  # the results of one turn go in one message
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(result)
        elif message.get("tool_calls"):
            said = [block for block in _blocks(content) if block.get("type") != "tool_use"]
            turns.append({"role": "assistant", "content": said + _tool_uses(message)})
        else:
            parts = _blocks(content) if isinstance(content, list) else content
            turns.append({"role": message["role"], "content": parts})
    return turns


def _blocks(content: Any) -> list[dict[str, Any]]:
    """Return content as blocks, but for empty texts, which are refused."""
    blocks = map(_block, content if isinstance(content, list) else [content])
    return [block for block in blocks if block.get("type") != "text" or block.get("text")]


def _block(part: Any) -> dict[str, Any]:
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    if part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    source = {"type": "base64", "media_type": kind, "data": data}
    caching = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    return {"type": "image", "source": source if inline else {"type": "url", "url": url}} | caching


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
