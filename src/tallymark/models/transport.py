"""HTTP to providers. All of it runs on one loop, which owns the connections and the limits."""

import asyncio
import atexit
import logging
import os
import random
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from tallymark.core.errors import ModelAccessError, ModelError
from tallymark.core.scope import awaiting_reply, current_ledger
from tallymark.core.secrets import scrub
from tallymark.core.usage import ModelCall
from tallymark.core.values import count, encode
from tallymark.core.version import __version__
from tallymark.models.failures import Failure, failure_of
from tallymark.models.limiter import Limiter
from tallymark.models.providers import Address

MAX_REPLY_BYTES = 32 * 2**20
MAX_WAIT = 120.0

_LONG_WAIT = 10.0
_RETRIES = {"throttled": 20, "passing": 4, "unreachable": 2}
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"tallymark/{__version__}"}


class Rejected(ModelError):
    """The provider will not take this request as it is."""

    def __init__(self, message: str, failure: Failure) -> None:
        super().__init__(message)
        self.failure = failure


class Connection:
    """One client's way to its endpoint."""

    def __init__(
        self, name: str, address: Address, timeout: float, max_retries: int | None
    ) -> None:
        self._name, self._address, self._max_retries = name, address, max_retries
        self._headers = _HEADERS | address.headers
        self._quiet_until = 0.0
        parts = urlsplit(address.base)
        self._options: dict[str, Any] = {
            "timeout": aiohttp.ClientTimeout(total=timeout, sock_connect=10),
            "allow_redirects": False,
        }
        # Not aiohttp's `trust_env`, which starts threads for every call and sends ~/.netrc.
        proxies = getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if proxy and not proxy_bypass(parts.netloc.rpartition("@")[2]):
            self._options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        if parts.scheme == "https":
            bundle = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
            self._options["ssl"] = _tls(bundle, os.environ.get("SSL_CERT_DIR"))

    async def get(self, url: str) -> bytes | None:
        """Return what is at a URL of this endpoint, if one try gets it."""
        outcome = await self._attempt(url, None)
        return outcome if isinstance(outcome, bytes) else None

    async def post(
        self, path: str, body: dict[str, Any], estimate: Callable[[], ModelCall]
    ) -> bytes:
        """Return the reply to a request, waiting and trying again as long as that may help.

        A try that the provider may have worked on, and gave no reply, is charged at `estimate`.
        """
        url, data = self._address.url(path), encode(body)
        limiter = _limiter(asyncio.get_running_loop(), self._address.base)
        tries: dict[str, int] = {}
        while True:
            turn = await limiter.acquire()
            try:
                outcome = await self._billed_attempt(url, data, estimate)
                if isinstance(outcome, bytes):
                    limiter.served(turn)
                    return outcome
                tried = tries[outcome.kind] = tries.get(outcome.kind, 0) + 1
                backoff = min(0.25 * 2**tried, 8) * random.uniform(0.75, 1)
                wait = backoff if outcome.wait is None else outcome.wait
                if outcome.kind == "throttled" and wait <= MAX_WAIT:
                    limiter.throttled(turn, wait)
            finally:
                limiter.release(turn)
            allowed = _RETRIES.get(outcome.kind, 0)
            if allowed and self._max_retries is not None:
                allowed = self._max_retries
            if tried > allowed or wait > MAX_WAIT or (outcome.may_be_billed and _is_over_budget()):
                raise self._error(outcome, tried)
            if wait >= _LONG_WAIT and monotonic() > self._quiet_until:
                self._quiet_until = monotonic() + wait
                logging.getLogger("tallymark").warning(
                    "%s asks for a wait of %.0f s.", self._name, wait
                )
            await asyncio.sleep(wait)

    async def _billed_attempt(
        self, url: str, data: bytes, estimate: Callable[[], ModelCall]
    ) -> bytes | Failure:
        with awaiting_reply(estimate) as charge:
            try:
                outcome = await self._attempt(url, data)
            except asyncio.CancelledError:
                charge()
                raise
            if isinstance(outcome, Failure) and outcome.may_be_billed:
                charge()
            return outcome

    async def _attempt(self, url: str, data: bytes | None) -> bytes | Failure:
        session, method = _session(asyncio.get_running_loop()), "GET" if data is None else "POST"
        try:
            async with session.request(
                method, url, data=data, headers=self._headers, **self._options
            ) as reply:
                body = bytearray()
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        return Failure("rejected", f"a reply of more than {MAX_REPLY_BYTES} bytes")
                return failure_of(reply.status, reply.headers, bytes(body)) or bytes(body)
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
            ValueError,  # a header or a proxy that cannot be used
        ) as error:
            return Failure("unreachable", scrub(str(error) or type(error).__name__))
        except TimeoutError:
            message = f"no reply within {self._options['timeout'].total:g} s"
            return Failure("passing", message, may_be_billed=True)
        except aiohttp.ClientError as error:
            has_begun = isinstance(error, aiohttp.ClientPayloadError)
            message = scrub(str(error) or type(error).__name__)
            return Failure("passing", message, may_be_billed=has_begun)

    def _error(self, failure: Failure, tried: int) -> ModelError:
        name, place = self._name, scrub(self._address.base)
        what = f"({failure.message})"
        if failure.kind == "rejected":
            return Rejected(f"{name} rejected the request {what}.", failure)
        if failure.kind == "passing":
            return ModelError(f"{name} failed {count(tried, 'time')} {what}.")
        waited = (
            f"for {failure.wait:.0f} s" if (failure.wait or 0) > MAX_WAIT else "again and again"
        )
        return ModelAccessError(
            {
                "key": f"{name} refused access {what}. Check {self._address.key_source}.",
                "quota": f"{name} has no quota or credit left {what}. Top up the account.",
                "missing": f"{name} was not found at {place} {what}. Check the name and the URL.",
                "throttled": f"{name} was throttled {waited} {what}. Try again later.",
                "unreachable": f"Could not reach {name} at {place} {what}. Check that the server "
                "is up, and your proxy and certificate settings.",
            }[failure.kind]
        )


def _is_over_budget() -> bool:
    ledger = current_ledger.get()
    return bool(ledger and ledger.run.budget and ledger.run.budget.exhausted)


@cache
def _limiter(loop: asyncio.AbstractEventLoop, base: str) -> Limiter:
    return Limiter()


@cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )
    owner = os.getpid()

    @atexit.register
    def close() -> None:
        if os.getpid() == owner:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(session.close(), loop).result(1)

    return session


@cache
def _tls(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle, capath=folder)
    except OSError as error:
        raise ModelAccessError(f"Could not read the certificates in {bundle}: {error}.") from None
