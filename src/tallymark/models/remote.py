"""A model behind an HTTP API."""

import asyncio
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakSet

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import EvalError, ModelError
from tallymark.core.loop import network_loop, on_loop
from tallymark.core.pricing import current_rates, price
from tallymark.core.scope import record
from tallymark.core.secrets import remember_secret, scrub
from tallymark.core.usage import ModelCall, Tokens, read_tokens
from tallymark.core.values import decode, encode, quoted
from tallymark.models import anthropic_messages, openai_chat
from tallymark.models.exchange import LLMResponse, Request
from tallymark.models.providers import THIS_MACHINE, address, find_provider

if TYPE_CHECKING:
    from tallymark.models.transport import ProviderEndpoint

_FIRST_CALL_HEAD_START = 0.5
_BYTES_PER_TOKEN = 3
_LONG_REPLY_TOKENS = 4096


class _Lessons(Struct):
    """The request features that a model has rejected, and the first calls that test for them."""

    refused: frozenset[str] = frozenset()
    first_calls: dict[frozenset[str], asyncio.Future[None]] = {}


_lessons: dict[tuple[Any, ...], _Lessons] = {}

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
    api_key: str | None
    headers: dict[str, str]
    timeout: float
    max_retries: int | None

    def __repr__(self) -> str:
        return f"<Endpoint of {self.provider}>"


class RemoteModel:
    """Speaks a provider's protocol, and records the cost of every reply."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.name = f"{endpoint.provider}:{model}"
        self._endpoint, self._model = endpoint, model
        self._provider = find_provider(endpoint.provider)
        found = address(endpoint.provider, model, endpoint.base_url, endpoint.api_key)
        self.is_portable = endpoint.base_url is None and not endpoint.headers
        """Whether its name is all that another machine needs in order to call it."""
        self.host = urlsplit(found.url("")).hostname
        self._address = replace(found, headers=found.headers | endpoint.headers)
        self._siblings: dict[str, RemoteModel] = {}
        self._connection: ProviderEndpoint | None = None
        self.identity = [self.name, found.base, found.query, endpoint.headers]
        """All that decides which model answers."""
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

    @property
    def _protocol(self) -> Any:
        return anthropic_messages if self._endpoint.provider == "anthropic" else openai_chat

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
        listed = await on_loop(network_loop(), self._connect().get(url))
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
        return {"endpoint": self._endpoint.base_url}

    def lacks_price(self) -> bool:
        """Tell whether its calls are bound to have an unknown cost."""
        return self.cost(Tokens(1, 1)) is None

    def cost(self, tokens: Tokens | None, operation: str = "") -> float | None:
        """Return what a call of this size costs, if that is known."""
        # The table has the standard rates only.
        unlisted = {"decisions": "openai-decisions", "tier": "unknown"}
        prices = unlisted.get(operation, self._provider.prices)
        return price(self.name, prices, tokens, current_rates())

    async def chat(self, request: Request) -> LLMResponse:
        """Return the model's reply."""
        self.check()  # a broken file is reported before the call is paid for
        return await on_loop(network_loop(), self._chat(request))

    async def operate(self, operation: str, body: dict[str, Any]) -> str:
        """Return the JSON reply of one of OpenAI's other operations."""
        data = await on_loop(network_loop(), self._post(operation, body, operation))
        tokens = Tokens(0, 0) if operation == "moderations" else None
        with suppress(ValueError, TypeError, AttributeError):
            usage = decode(data).get("usage")
            if operation == "embeddings":  # which write nothing, and need not say so
                usage = {"completion_tokens": 0} | usage
            tokens = tokens or read_tokens(usage)
        self._record(tokens, operation)
        return data.decode(errors="replace")

    async def _chat(self, request: Request) -> LLMResponse:
        key = (asyncio.get_running_loop(), self._address.base, self._model)
        lessons = _lessons.setdefault(key, _Lessons())
        # The first call with these features runs alone, so only it fails if one is unsupported.
        body = self._protocol.body(self._model, request, self._provider, frozenset())
        kind = frozenset(self._protocol.refusable(body))
        if (first := lessons.first_calls.get(kind)) is None:
            first = lessons.first_calls[kind] = asyncio.get_running_loop().create_future()
        elif not first.done():
            await asyncio.wait([first], timeout=_FIRST_CALL_HEAD_START)
        try:
            data = await self._adapting(request, body, lessons)
        finally:
            if not first.done():
                first.set_result(None)
        try:
            response, tokens = self._protocol.read(data)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            self._record(None)
            shown = quoted(scrub(data[:2000].decode(errors="replace")), 200)
            raise ModelError(f"{self.name} sent something other than a reply: {shown}") from None
        response.usage = self._record(tokens, "tier" if "service_tier" in request.extra else "")
        return response  # type: ignore[no-any-return]

    async def _adapting(self, request: Request, body: dict[str, Any], lessons: _Lessons) -> bytes:
        """Send a request, leaving out whatever the model turns out not to support."""
        from tallymark.models.transport import Rejected

        refused = lessons.refused
        for_now: frozenset[str] = frozenset()
        while True:
            if left_out := refused | for_now:
                body = self._protocol.body(self._model, request, self._provider, left_out)
            try:
                data = await self._post(self._protocol.PATH, body)
            except Rejected as error:
                feature = _objected_to(self._protocol.refusable(body), error.failure.subject)
                if feature is None or feature in left_out:
                    raise
                if not error.failure.about_value:
                    refused |= {feature}
                elif feature in openai_chat.LENGTHS and request.flexible_length:
                    for_now |= frozenset(openai_chat.LENGTHS)
                else:
                    raise
                continue
            learnt = refused - lessons.refused
            if "temperature" in learnt and request.temperature:
                logging.getLogger("tallymark").warning("%s takes no temperature.", self.name)
            if learnt and refused >= set(openai_chat.LENGTHS) and not request.flexible_length:
                logging.getLogger("tallymark").warning("%s takes no limit on tokens.", self.name)
            lessons.refused |= refused
            return data

    async def _post(self, path: str, body: dict[str, Any], operation: str = "") -> bytes:
        return await self._connect().post(path, body, partial(self._estimate, body, operation))

    def _estimate(self, body: dict[str, Any], operation: str) -> ModelCall:
        """Price a request whose reply never came, as if the model had used all of its room."""
        room = next((body[name] for name in openai_chat.LENGTHS if name in body), None)
        written = 0 if operation else room or _LONG_REPLY_TOKENS
        tokens = Tokens(len(encode(body)) // _BYTES_PER_TOKEN, written)
        cost = self.cost(tokens, operation)
        return ModelCall(self.name, tokens.input, tokens.output, cost, estimated=True)

    def _connect(self) -> "ProviderEndpoint":
        if self._connection is None:
            from tallymark.models.transport import ProviderEndpoint

            timeout, retries = self._endpoint.timeout, self._endpoint.max_retries
            self._connection = ProviderEndpoint(self.name, self._address, timeout, retries)
            UNCONNECTED.discard(self)
        return self._connection

    def _record(self, tokens: Tokens | None, operation: str = "") -> ModelCall:
        used = tokens or Tokens(0, 0)
        return record(ModelCall(self.name, used.input, used.output, self.cost(tokens, operation)))


def _objected_to(features: dict[str, tuple[str, ...]], subject: str) -> str | None:
    """Return the request feature that an error message rejects, if it names one.

    The first one mentioned counts, because the message may then suggest a replacement.
    """
    mentions = [
        (subject.index(w), f) for f, words in features.items() for w in words if w in subject
    ]
    return min(mentions)[1] if mentions else None
