"""The one client for every model."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Literal

from msgspec import to_builtins

from tallymark.core.errors import ModelError, UsageError
from tallymark.core.loop import run_sync
from tallymark.core.scope import current_trial
from tallymark.core.settings import non_negative, positive_int
from tallymark.core.values import plain
from tallymark.messages.calls import asked_together
from tallymark.messages.chat import text_of
from tallymark.messages.standard import to_parts
from tallymark.models.credentials import TokenSource
from tallymark.models.exchange import LLMResponse, Request, as_messages, as_tools, chat_message
from tallymark.models.functions import FunctionModel
from tallymark.models.providers import find_provider
from tallymark.models.remote import Endpoint, RemoteModel
from tallymark.models.replies import BadReply, json_object, usable_text
from tallymark.models.schemas import convert, schema_of
from tallymark.tracing.spans import span

DEFAULT_JUDGE = "openai:gpt-6-luna"

Prompt = str | Sequence[Mapping[str, Any]]


class LLMClient:
    """A model to call, from any thread or loop. Connections and rate limits are shared.

    Args:
        provider: A provider such as `"openai"` or `"ollama"`, or `"provider:model"`.
        model: The model's name, if `provider` does not have it.
        base_url: The server's address, in place of the provider's usual one.
        api_key: The key, in place of the one in the provider's environment variable. Or a
            function, sync or async, that is asked for a bearer token before each request.
        api: `"chat"` or `"responses"`, to use only that one of OpenAI's protocols. By default
            it is Chat Completions, until the server says that it needs the Responses API.
        temperature: The temperature of every call.
        max_tokens: The longest reply to ask for.
        timeout: The seconds to wait for one reply.
        max_retries: How often to try a failed call again, in place of the usual counts.
        extra_body: More fields for every request.
        extra_headers: More headers for every request.
        function: A function of the prompt that stands in for a server.

    Example:
        >>> LLMClient(function=lambda prompt: prompt.upper()).complete("hello").content
        'HELLO'
    """

    def __init__(
        self,
        provider: str = "openai",
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | TokenSource | None = None,
        api: Literal["chat", "responses"] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        timeout: float = 120,
        max_retries: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        function: Callable[..., Any] | None = None,
    ) -> None:
        """`provider` may be `"provider:model"`. With a `function`, `model` is a name for it."""
        self.temperature = None if temperature is None else non_negative("temperature", temperature)
        self.max_tokens = None if max_tokens is None else positive_int("max_tokens", max_tokens)
        self.extra_body: dict[str, Any] = plain(dict(extra_body or {}))
        self.backend: RemoteModel | FunctionModel
        if function is not None:
            self.backend = FunctionModel(function, model)
        else:
            if model is None:
                provider, _, model = str(provider).strip().partition(":")
            provider = provider.lower()
            find_provider(provider)
            if not model:
                raise UsageError(f"Name one of {provider}'s models, as in {provider}:MODEL.")
            if max_retries is not None:
                non_negative("max_retries", max_retries)
            headers, timeout = dict(extra_headers or {}), non_negative("timeout", timeout)
            endpoint = Endpoint(provider, base_url, api_key, headers, timeout, max_retries, api)
            self.backend = RemoteModel(endpoint, model)
        self.provider, _, self.model = self.backend.name.partition(":")

    @property
    def name(self) -> str:
        """The client as `provider:model`."""
        return self.backend.name

    def complete(
        self,
        messages: Prompt,
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        output_type: Any = None,
        **parameters: Any,
    ) -> LLMResponse:
        """Send a prompt to the model, and wait for its reply.

        Args:
            messages: A user's message as text, or a list of messages in OpenAI's chat format.
            tools: The definitions of the tools that the model may ask to call.
            output_type: A dataclass, a pydantic model or a JSON schema that the reply must match.
                The decoded value is in the reply's `parsed`.
            **parameters: Other request parameters, such as `temperature` or `top_p`.

        Returns:
            The reply, with its text, tool calls, finish reason and usage.

        Raises:
            ModelError: If the call gives no usable reply, even after retries.
        """
        return run_sync(self.acomplete(messages, tools, output_type=output_type, **parameters))

    async def acomplete(
        self,
        messages: Prompt,
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        output_type: Any = None,
        **parameters: Any,
    ) -> LLMResponse:
        """The same as `complete`, awaited."""
        schema = None if output_type is None else schema_of(output_type)
        request = self.request(messages, tools, schema, **parameters)
        if (context := current_trial.get()) is not None and context.is_abandoned:
            raise ModelError("This case has timed out, so it may not call a model again.")
        response = await self._traced_chat(request)
        if context is not None and not context.scoring:
            context.replies.append(response)
            told = (m for m in request.messages if m["role"] in ("system", "developer"))
            context.system_prompts.update(text_of(m.get("content")) or "" for m in told)
            if tools or response.tool_calls:
                calls = asked_together(to_builtins(response.tool_calls))
                context.requested = [*(context.requested or ()), *calls]
        if output_type is not None and not response.tool_calls:
            try:
                response.parsed = convert(json_object(usable_text(response)), output_type)
            except BadReply as error:
                raise ModelError(f"The reply of {self.name} {error}") from None
            except ValueError as error:
                raise ModelError(f"The reply of {self.name} does not fit: {error}") from None
        return response

    async def _traced_chat(self, request: Request) -> LLMResponse:
        """Make a call, in a span if anything is being traced."""
        about = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": self.provider}
        with span(f"chat {self.model}", about | {"gen_ai.request.model": self.model}) as opened:
            if not opened:
                return await self.backend.chat(request)
            tools = [{"type": "function"} | tool for tool in request.tools]
            opened.set({"server.address": self.backend.host})
            opened.set({"gen_ai.request.temperature": request.temperature})
            opened.content("gen_ai.input.messages", list(map(to_parts, request.messages)))
            opened.content("gen_ai.tool.definitions", tools)
            response = await self.backend.chat(request)
            finished = {"finish_reason": response.finish_reason}
            opened.content("gen_ai.output.messages", [to_parts(chat_message(response)) | finished])
            if usage := response.usage:
                opened.set({"gen_ai.usage.input_tokens": usage.input_tokens})
                opened.set({"gen_ai.usage.output_tokens": usage.output_tokens})
                opened.set({"operation.cost": usage.cost})
            return response

    def request(
        self,
        messages: Prompt,
        tools: Sequence[Mapping[str, Any]] | None,
        schema: dict[str, Any] | None,
        **parameters: Any,
    ) -> Request:
        """Return a request, with this client's settings where `parameters` give none."""
        temperature = parameters.pop("temperature", self.temperature)
        max_tokens = parameters.pop("max_tokens", self.max_tokens)
        extra = {k: v for k, v in (self.extra_body | parameters).items() if v is not None}
        if extra.get("stream") or "model" in extra:
            raise UsageError("LLMClient gets whole replies from its one model: no stream or model.")
        return Request(
            as_messages(messages), as_tools(tools), schema, temperature, max_tokens, extra
        )

    def with_model(self, model: str) -> "LLMClient":
        """Return a client for another model at the same endpoint."""
        if not isinstance(self.backend, RemoteModel):
            raise UsageError(f"{self.name} has no endpoint at which to call {model}.")
        client = copy(self)
        client.model, client.backend = model, self.backend.sibling(model)
        return client

    def __tallymark_settings__(self) -> Any:
        settings = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        settings = {k: v for k, v in (settings | self.extra_body).items() if v is not None}
        if isinstance(self.backend, FunctionModel):
            return {"model": self.name, "code": self.backend.code, **settings}
        return {"model": self.name, **settings} if settings else self.name

    def __tallymark_identity__(self) -> dict[str, Any]:
        settings = repr([self.temperature, self.max_tokens, self.extra_body])
        return {"model": self.name, "settings": settings, **self.backend.origin}

    def __repr__(self) -> str:
        return f"LLMClient({self.name!r})"


def as_client(model: Any) -> LLMClient:
    """Accept a client, `"provider:model"` or a function."""
    if isinstance(model, LLMClient):
        return model
    if isinstance(model, str):
        return LLMClient(model)
    if callable(model) and not isinstance(model, type):
        return LLMClient(function=model)
    raise UsageError(
        f'A model is an LLMClient, text such as "{DEFAULT_JUDGE}", or a function of the prompt, '
        f"not this {type(model).__name__}. Wrap another SDK's client in a function."
    )


def default_judge() -> LLMClient:
    """Return the model for a judge that was given none."""
    context = current_trial.get()
    if context is not None and context.run.judge is not None:
        client: LLMClient = context.run.judge
        return client
    name = os.environ.get("TALLYMARK_JUDGE") or (os.environ.get("OPENAI_API_KEY") and DEFAULT_JUDGE)
    if not name:
        raise UsageError(
            "A judge needs a model. Give it llm=, or pass judge= or --judge, or set "
            "TALLYMARK_JUDGE, to one such as ollama:qwen3. "
            f"With OPENAI_API_KEY set, it is {DEFAULT_JUDGE}."
        )
    client = LLMClient(name)
    if context is not None:
        context.run.judge = client
    return client


def openai_client(given: Any, model: str, user: str) -> LLMClient:
    """Return the client for an operation that only OpenAI has: `given`, else one for `model`."""
    client: LLMClient = given or default_judge()
    if client.provider not in ("openai", "azure"):
        # Going to OpenAI all the same would send it text that was meant to stay elsewhere.
        raise UsageError(
            f"{user} works with OpenAI only, not {client.name}. Give it such a client."
        )
    return client if given else client.with_model(model)
