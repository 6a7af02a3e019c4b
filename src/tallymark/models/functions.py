"""A plain function as a model."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.loop import is_coroutine_callable
from tallymark.core.scope import record, watching_calls
from tallymark.core.usage import ModelCall
from tallymark.core.values import as_text, name_of
from tallymark.identity.hashing import fingerprint
from tallymark.messages.chat import text_of
from tallymark.models.exchange import LLMResponse, Request, with_schema_in_words

_CHAT_PARAMETERS = ("messages", "msgs", "chat", "conversation", "history")
_OPTIONS = ("tools", "schema", "temperature", "max_tokens")


class FunctionModel:
    """Calls `function(prompt)` with text, or `function(messages)` with the conversation."""

    host: str | None = None
    is_portable = False

    def __init__(self, function: Callable[..., Any], model: str | None) -> None:
        self.name = f"function:{model or name_of(function)}"
        self.code = fingerprint(function)
        # Only its author can say that a function will answer tomorrow as it does today.
        self.identity = [self.name, self.code] if model else None
        self._function = function
        self.sameness: object = id(function)
        parameters = list(inspect.signature(function).parameters.values())
        self._options = [p.name for p in parameters[1:] if p.name in _OPTIONS]
        try:
            inspect.signature(function).bind("", **dict.fromkeys(self._options))
        except TypeError:
            raise UsageError(f"The model {self.name} must take one prompt, or messages.") from None
        first = parameters[0]
        self._takes_chat = first.name in _CHAT_PARAMETERS or "list" in str(first.annotation).lower()

    def check(self) -> None:
        """There is nothing to check before a call."""

    async def lasting_identity(self) -> Any:
        """Return what makes a later reply come from the same model, or `None` if nothing does."""
        return self.identity

    @property
    def origin(self) -> dict[str, Any]:
        """Where its replies come from."""
        return {"function": self._function}

    def lacks_price(self) -> bool:
        """Only its replies can say what a function costs."""
        return False

    async def chat(self, request: Request) -> LLMResponse:
        """Return the function's reply."""
        told = request.schema is None or "schema" in self._options
        messages = request.messages if told else with_schema_in_words(request)
        prompt = messages if self._takes_chat else _as_prompt(messages)
        options = {name: getattr(request, name) for name in self._options}
        with watching_calls() as inner:
            if is_coroutine_callable(self._function):
                reply = self._function(prompt, **options)
            else:
                reply = await asyncio.to_thread(self._function, prompt, **options)
            if inspect.isawaitable(reply):
                reply = await reply
        if not isinstance(reply, LLMResponse):
            reply = LLMResponse(None if reply is None else as_text(reply))
        reply.message = reply.message or {"role": "assistant", "content": reply.content}
        if not inner:  # else it called a client of ours, which has recorded the cost
            reply.usage = record(reply.usage or ModelCall(self.name))
        return reply


def _as_prompt(messages: list[dict[str, Any]]) -> str:
    is_dialogue = any(message["role"] not in ("system", "user") for message in messages)
    return "\n\n".join(
        (f"{message['role']}: " if is_dialogue else "") + (text_of(message.get("content")) or "")
        for message in messages
    )
