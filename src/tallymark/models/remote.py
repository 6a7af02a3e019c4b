"""A model behind an HTTP API."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from msgspec.structs import replace

from tallymark.core.errors import EvalError, ModelError
from tallymark.core.loop import network_loop, on_loop
from tallymark.core.scope import current_ledger, record
from tallymark.core.secrets import remember_secret, scrub
from tallymark.core.usage import ModelCall
from tallymark.core.values import decode, quoted
from tallymark.models import anthropic_messages, openai_chat
from tallymark.models.exchange import LLMResponse, Request, Tokens
from tallymark.models.pricing import Rates, catalog_rates, price
from tallymark.models.providers import address, find_provider

if TYPE_CHECKING:
    from tallymark.models.transport import Connection

_FIRST_CALL_HEAD_START = 0.5


class _Lessons:
    """What one model at one endpoint has shown of itself."""

    def __init__(self) -> None:
        self.refused: frozenset[str] = frozenset()
        self.first_calls: dict[frozenset[str], asyncio.Future[None]] = {}


_lessons: dict[tuple[Any, ...], _Lessons] = {}

UNCONNECTED: WeakSet["RemoteModel"] = WeakSet()
"""The models that have yet to make a call."""


def warm_up(models: Iterable["RemoteModel"]) -> None:
    """Load the HTTP library and the prices, which takes a quarter of a second."""
    for step in (RemoteModel._connect, RemoteModel.lacks_price):
        for model in models:
            with suppress(EvalError):  # the first call will meet it again, and report it
                step(model)


class RemoteModel:
    """Speaks a provider's protocol, and records the cost of every reply."""

    def __init__(
        self,
        provider: str,
        model: str,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
        timeout: float,
        max_retries: int | None,
    ) -> None:
        self.name = f"{provider}:{model}"
        self._model, self._provider = model, find_provider(provider)
        found = address(provider, model, base_url, api_key)
        for header, value in headers.items():
            if any(word in header.lower() for word in ("auth", "key", "token")):
                remember_secret(value)
        self._address = replace(found, headers=found.headers | dict(headers))
        self._arguments = (provider, base_url, api_key, headers, timeout, max_retries)
        self._siblings: dict[str, RemoteModel] = {}
        self._connection: Connection | None = None
        self.identity = [self.name, found.base, found.query, dict(headers)]
        """All that decides which model answers."""
        self.sameness: object = repr(self.identity)
        UNCONNECTED.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None}

    @property
    def _protocol(self) -> Any:
        return anthropic_messages if self.name.startswith("anthropic:") else openai_chat

    def sibling(self, model: str) -> "RemoteModel":
        """Return another model at this endpoint."""
        if model != self._model and model not in self._siblings:
            self._siblings[model] = RemoteModel(self._arguments[0], model, *self._arguments[1:])
        return self._siblings.get(model, self)

    def lacks_price(self) -> bool:
        """Tell whether its calls are bound to have an unknown cost."""
        return self.cost(Tokens(1, 1)) is None

    def cost(self, tokens: Tokens | None, operation: str = "") -> float | None:
        """Return what a call of this size costs, if that is known."""
        prices = "openai-decisions" if operation == "decisions" else self._provider.prices
        return price(self.name, prices, tokens, _catalog())

    async def chat(self, request: Request) -> LLMResponse:
        """Return the model's reply."""
        _catalog()  # a broken file is reported before the call is paid for
        return await on_loop(network_loop(), self._chat(request))

    async def operate(self, operation: str, body: dict[str, Any]) -> str:
        """Return the JSON reply of one of OpenAI's other operations."""
        data = await on_loop(network_loop(), self._connect().post(operation, body))
        tokens = Tokens(0, 0) if operation == "moderations" else None
        with suppress(ValueError, TypeError, AttributeError):
            tokens = tokens or openai_chat.tokens(decode(data).get("usage"))
        self._record(tokens, operation)
        return data.decode(errors="replace")

    async def _chat(self, request: Request) -> LLMResponse:
        key = (asyncio.get_running_loop(), self._address.base, self._model)
        lessons = _lessons.setdefault(key, _Lessons())
        # The first call of a kind goes ahead, so that one call, not a hundred, meets a refusal.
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
        response.usage = self._record(tokens)
        return response  # type: ignore[no-any-return]

    async def _adapting(self, request: Request, body: dict[str, Any], lessons: _Lessons) -> bytes:
        """Send a request, leaving out whatever the model turns out not to support."""
        from tallymark.models.transport import Rejected

        refused = lessons.refused
        while True:
            if refused:
                body = self._protocol.body(self._model, request, self._provider, refused)
            try:
                data = await self._connect().post(self._protocol.PATH, body)
            except Rejected as error:
                # A message may go on to name the parameter to use instead, so the first counts.
                mentions = [
                    (error.subject.index(word), feature)
                    for feature, words in self._protocol.refusable(body).items()
                    for word in words
                    if feature not in refused and word in error.subject
                ]
                if not mentions:
                    raise
                refused |= {min(mentions)[1]}
                continue
            if "temperature" in refused - lessons.refused and request.temperature:
                logging.getLogger("tallymark").warning("%s takes no temperature.", self.name)
            lessons.refused |= refused
            return data

    def _connect(self) -> "Connection":
        if self._connection is None:
            from tallymark.models.transport import Connection

            self._connection = Connection(self.name, self._address, *self._arguments[-2:])
            UNCONNECTED.discard(self)
        return self._connection

    def _record(self, tokens: Tokens | None, operation: str = "") -> ModelCall:
        used = tokens or Tokens(0, 0)
        return record(ModelCall(self.name, used.input, used.output, self.cost(tokens, operation)))


def _catalog() -> Rates:
    """Return the user's prices, which a run reads once."""
    if (ledger := current_ledger.get()) is None:
        return catalog_rates(None)
    if "rates" not in ledger.run.shared:
        ledger.run.shared["rates"] = catalog_rates(ledger.run.db)
    rates: Rates = ledger.run.shared["rates"]
    return rates
