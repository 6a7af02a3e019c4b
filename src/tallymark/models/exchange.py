"""A request to a model and its reply, in the terms of no one provider."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.scope import current_trial
from tallymark.core.usage import ModelCall
from tallymark.core.values import as_text, quoted
from tallymark.messages.chat import Message, text_of
from tallymark.messages.endings import check_answer


class Request(Struct, frozen=True):
    """What is asked. Messages and tools are in OpenAI's chat format."""

    messages: list[Message]
    tools: list[dict[str, Any]] = []
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    extra: dict[str, Any] = {}
    flexible_length: bool = False
    """Whether `max_tokens` is only our guess, to be left out if the model has less room."""


class ToolCall(Struct, frozen=True):
    """A tool that a model asks for.

    Attributes:
        id: What the message with the tool's result must name.
        name: The tool's name.
        arguments: Its arguments, or their raw text if that is not JSON.
    """

    id: str
    name: str
    arguments: Any


class LLMResponse(Struct):
    """A model's reply.

    Attributes:
        content: Its text, if it has any.
        tool_calls: The tools that the model asks for.
        finish_reason: `stop`, `length`, `tool_calls` or `refusal`.
        parsed: The reply as the `output_type` that was asked for.
        usage: The call's tokens and cost.
        message: The reply as a chat message, to add to the conversation.
    """

    content: str | None = None
    tool_calls: list[ToolCall] = []
    finish_reason: str = "stop"
    """`stop`, `length`, `tool_calls` or `refusal`; anything else is the provider's own word."""
    parsed: Any = None
    """The content as the `output_type` that was asked for."""
    usage: ModelCall | None = None
    message: Message = {}
    """The reply as a message to append to the conversation."""

    @property
    def output(self) -> Any:
        """What an agent that returns this reply has answered."""
        return self.content if self.parsed is None else self.parsed

    def check_finished(self) -> None:
        """Raise `ModelError` if the reply was cut off or filtered, or has nothing in it.

        An answer from such a reply is an error, unless the agent has called this and recovered.
        """
        if (context := current_trial.get()) is not None:
            context.replies = [reply for reply in context.replies if reply is not self]
        declines = bool(self.message.get("refusal"))  # in the model's own words, so an answer
        ending = None if declines else self.finish_reason
        check_answer(ending, self.content, self.tool_calls or self.parsed is not None)


def chat_message(response: LLMResponse) -> Message:
    """Return a reply as a message whose tool calls are in OpenAI's format, whoever sent it."""
    message = dict(response.message)
    if isinstance(blocks := message.get("content"), list):
        message["content"] = [block for block in blocks if block.get("type") != "tool_use"]
    if response.tool_calls and not message.get("tool_calls"):
        message["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": as_text(c.arguments)},
            }
            for c in response.tool_calls
        ]
    return message


def as_messages(prompt: Any) -> list[Message]:
    """Accept a user's text, or a conversation."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Sequence) and prompt:
        if all(isinstance(message, Mapping) and "role" in message for message in prompt):
            return [dict(message) for message in prompt]
    raise UsageError(
        f'A model takes text, or a list such as [{{"role": "user", "content": "..."}}], '
        f"not {quoted(prompt)}."
    )


def as_tools(tools: Sequence[Mapping[str, Any]] | None) -> list[dict[str, Any]]:
    """Return each tool's name, description and parameters, from any provider's spelling."""
    described = []
    for tool in tools or ():
        if not isinstance(tool, Mapping) or "name" not in (fields := tool.get("function", tool)):
            raise UsageError(f"A tool is a dict with a name and parameters, not {quoted(tool)}.")
        parameters = fields.get("parameters") or fields.get("input_schema")
        kept = {key: fields[key] for key in ("name", "description", "strict") if key in fields}
        if caching := tool.get("cache_control") or fields.get("cache_control"):
            kept["cache_control"] = caching
        described.append(kept | {"parameters": parameters or {"type": "object", "properties": {}}})
    return described


def openai_function(tool: dict[str, Any]) -> dict[str, Any]:
    """Return a tool without the key that only Anthropic takes."""
    return {key: value for key, value in tool.items() if key != "cache_control"}


def is_parts(content: Any) -> bool:
    """Tell whether a tool's result is a list of a message's parts, and not a list of data."""
    fields = {"text": "text", "image_url": "image_url", "file": "file", "image": "source"}
    parts = content if isinstance(content, list) else ()
    return bool(parts) and all(
        isinstance(one, dict) and fields.get(str(one.get("type"))) in one for one in parts
    )


def with_schema_in_words(request: Request) -> list[Message]:
    """Return the messages for a server that cannot be told the reply's schema."""
    instruction = f"Reply with JSON only, fitting this schema: {as_text(request.schema)}"
    first, *rest = request.messages
    if first["role"] == "system" and isinstance(parts := first["content"], list):
        return [first | {"content": [*parts, {"type": "text", "text": instruction}]}, *rest]
    if first["role"] == "system":
        return [first | {"content": f"{text_of(first['content'])}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, first, *rest]
