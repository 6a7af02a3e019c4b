"""Calls to a provider: within its limits, charged if no reply comes, and tried again."""

import asyncio
import logging
from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import Any

from tallymark.core.errors import ModelAccessError, ModelError
from tallymark.core.scope import awaiting_reply, current_trial
from tallymark.core.secrets import remember_token, scrub
from tallymark.core.usage import ModelCall
from tallymark.core.values import count, encode
from tallymark.models.credentials import TokenSource, fresh_token
from tallymark.models.failures import Failure, failure_of
from tallymark.models.limiter import Limiter
from tallymark.models.providers import Address
from tallymark.transport.http import HTTPClient, Response, backoff

MAX_REPLY_BYTES = 32 * 2**20
MAX_WAIT = 120.0

_LONG_WAIT = 10.0
_RETRIES = {"throttled": 20, "passing": 4, "unreachable": 2}


class Rejected(ModelError):
    """The provider will not take this request as it is."""

    failure: Failure


class NotFound(ModelAccessError):
    """The provider has no such model, or no such operation."""

    failure: Failure


class ProviderEndpoint:
    """One client's way to its endpoint."""

    def __init__(
        self,
        name: str,
        address: Address,
        timeout: float,
        max_retries: int | None,
        tokens: TokenSource | None,
    ) -> None:
        self._tokens, self._timeout = tokens, timeout
        self._name, self._address, self._max_retries = name, address, max_retries
        self._http = HTTPClient(address.base, address.headers, timeout, MAX_REPLY_BYTES)
        self._quiet_until = 0.0

    async def get(self, url: str) -> bytes | None:
        """Return what is at a URL of this endpoint, if one try gets it."""
        outcome = await self._attempt(url, None, await self._token())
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
                wait = backoff(tried) if outcome.wait is None else outcome.wait
                if outcome.kind == "throttled" and wait <= MAX_WAIT:
                    limiter.throttled(turn, wait)
            finally:
                limiter.release(turn)
            if outcome.status == 401 and self._tokens is not None and tried == 1:
                continue  # the token may have expired on its way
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
        token = await self._token()
        with awaiting_reply(estimate) as charge:
            try:
                outcome = await self._attempt(url, data, token)
            except asyncio.CancelledError:
                charge()
                raise
            if isinstance(outcome, Failure) and outcome.may_be_billed:
                charge()
            return outcome

    async def _token(self) -> str | None:
        if self._tokens is None:
            return None
        return await fresh_token(self._tokens, self._name, self._timeout)

    async def _attempt(self, url: str, data: bytes | None, token: str | None) -> bytes | Failure:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        reply = await self._http.send("GET" if data is None else "POST", url, data, **headers)
        if token:  # an error may quote it, and many others may have been used meanwhile
            remember_token(token)
        if isinstance(reply, Response):
            return failure_of(reply.status, reply.headers, reply.body) or reply.body
        if reply.cause in ("untrusted", "unreachable"):
            return Failure("unreachable", reply.message)
        if reply.cause == "too large":
            return Failure("rejected", reply.message)
        return Failure("passing", reply.message, may_be_billed=reply.cause != "dropped")

    def _error(self, failure: Failure, tried: int) -> ModelError:
        name, place = self._name, scrub(self._address.base)
        what = f"({failure.message})"
        if failure.kind in ("rejected", "missing"):
            error: Rejected | NotFound = (
                Rejected(f"{name} rejected the request {what}.")
                if failure.kind == "rejected"
                else NotFound(
                    f"{name} was not found at {place} {what}. Check the name and the URL."
                )
            )
            error.failure = failure
            return error
        if failure.kind == "passing":
            return ModelError(f"{name} failed {count(tried, 'time')} {what}.")
        wait = failure.wait or 0
        waited = f"for {wait:.0f} s" if wait > MAX_WAIT else "again and again"
        return ModelAccessError(
            {
                "key": f"{name} refused access {what}. Check {self._address.key_source}.",
                "quota": f"{name} has no quota or credit left {what}. Top up the account, or raise "
                "its limit.",
                "throttled": f"{name} was throttled {waited} {what}. Try again later.",
                "unreachable": f"Could not reach {name} at {place} {what}. Check that the server "
                "is up, and your proxy and certificate settings.",
            }[failure.kind]
        )


def _is_over_budget() -> bool:
    context = current_trial.get()
    return bool(context and context.run.budget and context.run.budget.exhausted)


@cache
def _limiter(loop: asyncio.AbstractEventLoop, base: str) -> Limiter:
    return Limiter()
