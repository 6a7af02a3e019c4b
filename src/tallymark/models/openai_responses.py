"""OpenAI's Responses API. Nothing is stored there, so each request has the whole conversation."""

from typing import Any

from tallymark.core.errors import ModelError, UsageError
from tallymark.core.values import as_text, part, quoted
from tallymark.messages.calls import arguments_of
from tallymark.messages.chat import Message, text_of
from tallymark.models.exchange import (
    LLMResponse,
    Request,
    ToolCall,
    chat_message,
    is_parts,
    openai_function,
    with_schema_in_words,
)
from tallymark.models.providers import Provider
from tallymark.models.schemas import closed
from tallymark.models.state import OUTPUT_ITEMS

PATH = "responses"

LENGTHS = ("max_output_tokens",)
_REASONING = "reasoning.encrypted_content"
_FINISH = {"max_output_tokens": "length", "content_filter": "refusal"}

Item = dict[str, Any]


def body(
    model: str, request: Request, provider: Provider, refused: frozenset[str]
) -> dict[str, Any]:
    """Return a request's body, without the features that this model has `refused`."""
    sent: dict[str, Any] = {"model": model, "store": False}
    messages = request.messages
    if "include" not in refused:
        sent["include"] = [_REASONING]
    if request.tools:  # here, unlike in a chat, a tool is strict unless it says that it is not
        usual = {"type": "function", "strict": False}
        sent["tools"] = [usual | openai_function(tool) for tool in request.tools]
    if request.temperature is not None and "temperature" not in refused:
        sent["temperature"] = request.temperature
    if request.max_tokens is not None and "max_output_tokens" not in refused:
        sent["max_output_tokens"] = request.max_tokens
    if request.schema is not None:
        if "json_schema" not in refused:
            schema, strict = closed(request.schema)
            described = {"name": "reply", "schema": schema, "strict": strict}
            sent["text"] = {"format": {"type": "json_schema"} | described}
        if "json_schema" in refused or provider.prices is None:  # llama.cpp ignores the format
            messages = with_schema_in_words(request)
    sent["input"] = [item for message in messages for item in _items(message)]
    for name, value in request.extra.items():
        name, value = _parameter(name, value)
        is_shared = isinstance(value, dict) and isinstance(sent.get(name), dict)
        sent[name] = sent[name] | value if is_shared else value
    if "include" in request.extra and "include" not in refused:
        sent["include"] = list(dict.fromkeys([_REASONING, *sent["include"]]))
    return sent


def refusable(sent: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Map each optional feature of a request to the words that an error rejecting it may use."""
    features: dict[str, tuple[str, ...]] = {
        name: (name,) for name in ("temperature", *LENGTHS) if name in sent
    }
    if "include" in sent:
        features["include"] = ("include", "encrypted content is not supported")
    if "format" in sent.get("text", ()):
        features["json_schema"] = ("text.format", "response_format", "json_schema")
    return features


def read(reply: Any) -> LLMResponse:
    """Read a reply. Raises `LookupError`, `TypeError` or `ValueError` for any other shape."""
    status = reply.get("status") or "completed"
    if status == "failed" or reply.get("error"):
        cause = part(reply.get("error"), "message", "code") or "no cause was given"
        raise ModelError(f"failed to reply: {quoted(cause, 400)}")
    items = [{k: v for k, v in item.items() if v is not None} for item in reply["output"]]
    response = _response(items)
    ending = (reply.get("incomplete_details") or {}).get("reason") or status
    if ending == "completed" and any(item.get("status") == "incomplete" for item in items):
        ending = "incomplete"
    if ending != "completed":
        response.finish_reason = _FINISH.get(ending, ending)
    if any(item["type"] == "reasoning" or "phase" in item for item in items):
        response.message[OUTPUT_ITEMS] = items
    return response


def _response(items: list[Item]) -> LLMResponse:
    """Return what the output items of a finished reply say."""
    said = [item for item in items if item["type"] == "message"]
    asked = [item for item in items if item["type"] == "function_call"]
    pieces = [piece for item in said for piece in item["content"]]
    unknown = {item["type"] for item in items} - {"message", "function_call", "reasoning"}
    unknown |= {piece["type"] for piece in pieces} - {"output_text", "refusal"}
    if unknown:
        raise ModelError(
            f"sent output of a type that Tallymark cannot read: {quoted(min(unknown))}"
        )
    refusal = "".join(piece["refusal"] for piece in pieces if piece["type"] == "refusal")
    # Commentary is what a model says as it works, so it is no part of an answer that follows it.
    answers = [item for item in said if item.get("phase") != "commentary"] or said
    texts = ["".join(piece.get("text", "") for piece in item["content"]) for item in answers]
    text = "\n\n".join(filter(None, texts)) if texts and not refusal else None
    calls = [ToolCall(c["call_id"], c["name"], arguments_of(c["arguments"])) for c in asked]
    message = {"role": "assistant", "content": text, "refusal": refusal or None}
    finish = "refusal" if refusal else "tool_calls" if calls else "stop"
    response = LLMResponse(refusal or text, calls, finish)
    response.message = {key: value for key, value in message.items() if value is not None}
    response.message = chat_message(response)
    return response


def _items(message: Message) -> list[Item]:
    role = message["role"]
    content: Any = message.get("content")
    if role == "assistant":
        return _own_items(message) or _assistant_items(message)
    if role == "tool":
        output = list(map(_part, content)) if is_parts(content) else as_text(content)
        answered = {"type": "function_call_output", "call_id": message.get("tool_call_id")}
        return [answered | {"output": output}]
    parts = list(map(_part, content)) if isinstance(content, list) else as_text(content)
    return [{"role": role, "content": parts}]


def _own_items(message: Message) -> list[Item]:
    """Return the items that a message came as, if it still says the same and they can go back."""
    items: list[Item] = message.get(OUTPUT_ITEMS) or []
    thoughts = [item for item in items if item["type"] == "reasoning"]
    is_whole = all(item.get("encrypted_content") or item.get("content") for item in thoughts)
    is_unchanged = items and _text_and_calls(_response(items).message) == _text_and_calls(message)
    return items if is_whole and is_unchanged else []


def _text_and_calls(message: Message) -> list[Any]:
    items = _assistant_items(message)
    return [item | {"arguments": arguments_of(item.get("arguments"))} for item in items]


def _assistant_items(message: Message) -> list[Item]:
    text = text_of(message.get("content")) or message.get("refusal")
    items = [{"type": "message", "role": "assistant", "content": text}] if text else []
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"].get("arguments")
        asked = {"call_id": call["id"], "name": name, "arguments": as_text(arguments) or "{}"}
        items.append({"type": "function_call"} | asked)
    return items


def _part(given: Any) -> Item:
    kind = part(given, "type")
    if kind == "text":
        return {"type": "input_text", "text": given["text"]}
    if kind == "image_url":
        image = given["image_url"]
        detail = image.get("detail") or "auto"
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    if kind == "file":
        return {"type": "input_file", **given["file"]}
    if kind in ("input_text", "input_image", "input_file"):
        return dict(given)
    raise UsageError(
        f"The Responses API takes text, images and files, not {quoted(kind or given)}."
    )


def _parameter(name: str, value: Any) -> tuple[str, Any]:
    """Translate a chat's parameter. Any other is sent as it is, for the server to judge."""
    if name == "reasoning_effort":
        return "reasoning", {"effort": value}
    if name == "verbosity":
        return "text", {"verbosity": value}
    if name == "response_format":
        return "text", {"format": _flat(value)}
    if name == "tool_choice" and isinstance(value, dict):
        if "tools" in (choice := _flat(value)):
            choice = choice | {"tools": list(map(_flat, choice["tools"]))}
        return name, choice
    return ("max_output_tokens" if name == "max_completion_tokens" else name), value


def _flat(value: dict[str, Any]) -> dict[str, Any]:
    """A chat nests an object's fields under the name of its type. This API does not."""
    kind = value.get("type", "")
    return {"type": kind, **value[kind]} if kind in value else value
