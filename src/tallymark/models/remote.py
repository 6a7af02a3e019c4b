"""A model behind an HTTP API."""

import asyncio
import re
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakSet

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import EvalError, ModelError, UsageError
from tallymark.core.loop import network_loop, on_loop
from tallymark.core.pricing import current_rates, price
from tallymark.core.scope import record
from tallymark.core.secrets import remember_secret, scrub
from tallymark.core.usage import ModelCall, Tokens, read_terms, read_tokens
from tallymark.core.values import decode, encode, quoted
from tallymark.messages.chat import UNREADABLE
from tallymark.models import anthropic_messages, openai_chat, openai_responses
from tallymark.models.adapting import Adapter, ChatProtocol
from tallymark.models.credentials import TokenSource, callers_loop
from tallymark.models.exchange import LLMResponse, Request
from tallymark.models.providers import THIS_MACHINE, address, find_provider
from tallymark.models.state import for_model, with_owner
from tallymark.transport.proxies import check_proxy

if TYPE_CHECKING:
    from tallymark.models.transport import ProviderEndpoint

T = TypeVar("T")

_BYTES_PER_TOKEN = 3
_LONG_REPLY_TOKENS = 4096
_APIS: dict[str | None, ChatProtocol | None] = {
    None: None,
    "chat": openai_chat,
    "responses": openai_responses,
}

_adapters: dict[tuple[Any, ...], Adapter] = {}

UNCONNECTED: WeakSet["RemoteModel"] = WeakSet()
"""The models that have yet to make a call."""


def warm_up(models: Iterable["RemoteModel"]) -> None:
    """Load the HTTP library and the prices, which takes a quarter of a second."""
    for step in (RemoteModel._connect, RemoteModel.lacks_price):
        for model in models:
            with suppress(EvalError):  # the first call will meet it again, and report it
                step(model)


_TOKEN = r"(?=.*\d)[\w.~+/=-]{16,}"


class Endpoint(Struct, frozen=True):
    """A client's settings for reaching its provider."""

    provider: str
    base_url: str | None
    api_key: str | TokenSource | None
    headers: dict[str, str]
    timeout: float
    max_retries: int | None
    api: str | None = None

    def __repr__(self) -> str:
        return f"<Endpoint of {self.provider}>"


class RemoteModel:
    """Speaks a provider's protocol, and records the cost of every reply."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.name = f"{endpoint.provider}:{model}"
        self._endpoint, self._model = endpoint, model
        self._provider = find_provider(endpoint.provider)
        if endpoint.api not in tuple(_APIS):
            raise UsageError(f'api is "chat" or "responses", not {quoted(endpoint.api)}.')
        if endpoint.api and endpoint.provider == "anthropic":
            raise UsageError("api= chooses one of OpenAI's protocols. Leave it out for anthropic.")
        found = address(endpoint.provider, model, endpoint.base_url, endpoint.api_key)
        check_proxy(found.base)
        self.is_portable = not (endpoint.base_url or endpoint.headers or endpoint.api)
        """Whether its name is all that another machine needs in order to call it."""
        self.host = urlsplit(found.url("")).hostname
        self._address = replace(found, headers=found.headers | endpoint.headers)
        self._siblings: dict[str, RemoteModel] = {}
        self._connection: ProviderEndpoint | None = None
        self.identity = [self.name, found.base, found.query, endpoint.headers]
        """All that decides which model answers."""
        self.identity += [endpoint.api] if endpoint.api else []
        self.sameness: object = repr(self.identity)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Whichever process has this model must know its credentials, to hide them."""
        vars(self).update(state)
        for header, value in self._address.headers.items():
            token = value.rpartition(" ")[2]
            is_named = re.search("(?i)auth|key|token", header)
            if is_named or (header in self._endpoint.headers and re.fullmatch(_TOKEN, token)):
                remember_secret(token)
        for name, value in parse_qsl(self._address.query[1:]):
            remember_secret("" if "version" in name else value)
        UNCONNECTED.add(self)

    def sibling(self, model: str) -> "RemoteModel":
        """Return another model at this endpoint."""
        if model != self._model and model not in self._siblings:
            self._siblings[model] = RemoteModel(self._endpoint, model)
        return self._siblings.get(model, self)

    def check(self) -> None:
        """Raise `UsageError` for what would make every call fail."""
        current_rates()

    async def lasting_identity(self) -> Any:
        """Return what makes a later reply come from the same weights, or `None` if nothing does.

        A provider's name for a model means one thing. On the user's own server it means whatever
        was loaded last, and only Ollama says what that is.
        """
        if self._provider.prices is not None:
            is_here = urlsplit(self._address.base).hostname in THIS_MACHINE
            return None if is_here and self.lacks_price() else self.identity
        if self._endpoint.provider != "ollama":
            return None
        url = f"{self._address.base.removesuffix('/v1')}/api/tags"
        listed = await _on_network(self._connect().get(url))
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            installed = decode(listed or b"")["models"]
            digests = {one["name"].lower(): one["digest"] for one in installed}
            name = self._model.lower()
            if digest := digests.get(name) or digests[f"{name}:latest"]:
                return [self.identity, digest]
        return None

    @property
    def origin(self) -> dict[str, Any]:
        """Where its replies come from, if that is not left to the environment."""
        api = {"api": self._endpoint.api} if self._endpoint.api else {}
        return {"endpoint": self._endpoint.base_url} | api

    def lacks_price(self) -> bool:
        """Tell whether its calls are bound to have an unknown cost."""
        return self.cost(Tokens(1, 1)) is None

    def cost(self, tokens: Tokens | None, operation: str = "") -> float | None:
        """Return what a call of this size costs, if that is known."""
        prices = "openai-decisions" if operation == "decisions" else self._provider.prices
        return price(self.name, prices, tokens, current_rates())

    async def chat(self, request: Request) -> LLMResponse:
        """Return the model's reply."""
        self.check()  # a broken file is reported before the call is paid for
        return await _on_network(self._chat(request))

    async def operate(self, operation: str, body: dict[str, Any]) -> str:
        """Return the JSON reply of one of OpenAI's other operations."""
        data = await _on_network(self._post(operation, body, operation))
        tokens = Tokens(0, 0) if operation == "moderations" else None
        with suppress(ValueError, TypeError, AttributeError):
            usage = decode(data).get("usage")
            if operation == "embeddings":  # which write nothing, and need not say so
                usage = {"completion_tokens": 0} | usage
            tokens = tokens or read_tokens(usage)
        self._record(tokens, operation)
        return data.decode(errors="replace")

    async def _chat(self, request: Request) -> LLMResponse:
        key = (asyncio.get_running_loop(), self._address.base, self.name)
        if key not in _adapters:
            _adapters[key] = Adapter(self.name, self._provider)
        messages = for_model(request.messages, self.name, self.host or "", bool(request.tools))
        is_anthropic = self._endpoint.provider == "anthropic"
        protocol, data = await _adapters[key].send(
            replace(request, messages=messages),
            anthropic_messages if is_anthropic else _APIS[self._endpoint.api],
            self._post,
        )
        reply = tokens = None
        with suppress(*UNREADABLE):  # a reply is paid for, even if it cannot be read
            reply = decode(data)
            tokens = read_tokens(reply["usage"], reply, request.extra)
        call = self._record(tokens)
        try:
            response = protocol.read(reply)
            if not is_anthropic:  # whose blocks say whose they are
                response.message = with_owner(response.message, self.name)
        except ModelError as error:
            raise ModelError(scrub(f"{self.name} {error}")) from None
        except UNREADABLE:
            shown = quoted(scrub(data[:2000].decode(errors="replace")), 200)
            raise ModelError(f"{self.name} sent something other than a reply: {shown}") from None
        response.usage = call
        return response

    async def _post(self, path: str, body: dict[str, Any], operation: str = "") -> bytes:
        if path == openai_responses.PATH and self._address.deployment:
            body = body | {"model": self._address.deployment}
        return await self._connect().post(path, body, partial(self._estimate, body, operation))

    def _estimate(self, body: dict[str, Any], operation: str) -> ModelCall:
        """Price a request whose reply never came, as if the model had used all of its room."""
        lengths = (*openai_chat.LENGTHS, *openai_responses.LENGTHS)
        room = next((body[name] for name in lengths if name in body), None)
        written = 0 if operation else room or _LONG_REPLY_TOKENS
        tokens = Tokens(len(encode(body)) // _BYTES_PER_TOKEN, written, terms=read_terms(body))
        cost = self.cost(tokens, operation)
        return ModelCall(self.name, tokens.input, tokens.output, cost, estimated=True)

    def _connect(self) -> "ProviderEndpoint":
        if self._connection is None:
            from tallymark.models.transport import ProviderEndpoint

            timeout, retries = self._endpoint.timeout, self._endpoint.max_retries
            tokens = self._endpoint.api_key if callable(self._endpoint.api_key) else None
            self._connection = ProviderEndpoint(self.name, self._address, timeout, retries, tokens)
            UNCONNECTED.discard(self)
        return self._connection

    def _record(self, tokens: Tokens | None, operation: str = "") -> ModelCall:
        used = tokens or Tokens(0, 0)
        return record(ModelCall(self.name, used.input, used.output, self.cost(tokens, operation)))


async def _on_network(work: Coroutine[Any, Any, T]) -> T:
    callers_loop.set(asyncio.get_running_loop())
    return await on_loop(network_loop(), work)
