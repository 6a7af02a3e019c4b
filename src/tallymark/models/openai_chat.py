"""OpenAI's chat completions, which most providers and local servers also speak."""

from typing import Any

from tallymark.messages.calls import arguments_of
from tallymark.messages.chat import text_of
from tallymark.models.exchange import (
    LLMResponse,
    Request,
    ToolCall,
    openai_function,
    with_schema_in_words,
)
from tallymark.models.providers import Provider
from tallymark.models.schemas import closed
from tallymark.models.state import OUTPUT_ITEMS

PATH = "chat/completions"

LENGTHS = ("max_completion_tokens", "max_tokens")
_FINISH = {"content_filter": "refusal", "function_call": "tool_calls", "model_length": "length"}


def body(
    model: str, request: Request, provider: Provider, refused: frozenset[str]
) -> dict[str, Any]:
    """Return a request's body, without the features that this model has `refused`."""
    sent: dict[str, Any] = {"model": model, "messages": request.messages}
    if request.tools:
        sent["tools"] = [
            {"type": "function", "function": openai_function(tool)} for tool in request.tools
        ]
    if request.temperature is not None and "temperature" not in refused:
        sent["temperature"] = request.temperature
    if request.max_tokens is not None:
        names = [name for name in (provider.length, *LENGTHS) if name not in refused]
        sent |= dict.fromkeys(names[:1], request.max_tokens)
    if request.schema is not None:
        if provider.structure == "json_schema" and "json_schema" not in refused:
            schema, strict = closed(request.schema)
            described = {"name": "reply", "schema": schema, "strict": strict}
            sent["response_format"] = {"type": "json_schema", "json_schema": described}
        else:
            sent["messages"] = with_schema_in_words(request)
            if "json_object" not in refused:
                sent["response_format"] = {"type": "json_object"}
    sent["messages"] = [
        {key: value for key, value in message.items() if key != OUTPUT_ITEMS}
        for message in sent["messages"]
    ]
    return sent | request.extra


def refusable(sent: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Map each optional feature of a request to the words that an error rejecting it may use."""
    features: dict[str, tuple[str, ...]] = {
        name: (name,) for name in ("temperature", *LENGTHS) if name in sent
    }
    if kind := sent.get("response_format", {}).get("type"):
        features[kind] = ("response_format", "response format", "json mode", kind)
    return features


def read(reply: Any) -> LLMResponse:
    """Read a reply. Raises `LookupError`, `TypeError` or `ValueError` for any other shape."""
    choice = reply["choices"][0]
    message = {key: value for key, value in choice["message"].items() if value not in (None, [])}
    calls = [_tool_call(call) for call in message.get("tool_calls", ())]
    content, finish = text_of(message.get("content")), choice.get("finish_reason") or "stop"
    if message.get("refusal"):
        content, finish = str(message["refusal"]), "refusal"
    return LLMResponse(content, calls, _FINISH.get(finish, finish), message=message)


def _tool_call(call: dict[str, Any]) -> ToolCall:
    tool = call.get("function") or call["custom"]
    arguments = arguments_of(tool.get("arguments", tool.get("input")))
    return ToolCall(call.get("id", ""), tool["name"], arguments)
