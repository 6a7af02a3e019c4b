"""Sends a chat in the protocol, and with the features, that the model turns out to take.

No list of models decides this. What a server refuses once is not sent to it again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from tallymark.models import openai_chat, openai_responses
from tallymark.models.exchange import LLMResponse, Request
from tallymark.models.providers import Provider

_FIRST_CALL_HEAD_START = 0.5

Post = Callable[[str, dict[str, Any]], Awaitable[bytes]]


class ChatProtocol(Protocol):
    """A module that turns a request into a body, and a reply into a response."""

    @property
    def PATH(self) -> str: ...

    @property
    def LENGTHS(self) -> tuple[str, ...]: ...

    def body(
        self, model: str, request: Request, provider: Provider, refused: frozenset[str]
    ) -> dict[str, Any]: ...

    def refusable(self, sent: dict[str, Any]) -> dict[str, tuple[str, ...]]: ...

    def read(self, reply: Any) -> LLMResponse: ...


class Adapter:
    """What one model at one endpoint has refused. It is used on the network's loop only."""

    def __init__(self, name: str, provider: Provider) -> None:
        self._name, self._provider = name, provider
        self._refused: dict[str, frozenset[str]] = {}
        """For each protocol's path, the features that are left out."""
        self._need_responses: set[tuple[bool, str]] = set()
        self._first_calls: dict[Any, asyncio.Future[None]] = {}

    async def send(
        self, request: Request, protocol: ChatProtocol | None, post: Post
    ) -> tuple[ChatProtocol, bytes]:
        """Return a reply, and its protocol. With none given, it is whichever of OpenAI's works."""
        first: ChatProtocol = protocol or openai_chat
        body = self._body(first, request, frozenset())
        # The first call of a kind runs alone, so only it fails if a feature is unsupported.
        kind = (first.PATH, bool(request.tools), frozenset(first.refusable(body)))
        if (first_call := self._first_calls.get(kind)) is None:
            first_call = self._first_calls[kind] = asyncio.get_running_loop().create_future()
        elif not first_call.done():
            await asyncio.wait([first_call], timeout=_FIRST_CALL_HEAD_START)
        try:
            if protocol is not None:
                return protocol, await self._adapting(protocol, request, post, body)
            return await self._chat_or_responses(request, post, body)
        finally:
            if not first_call.done():
                first_call.set_result(None)

    async def _chat_or_responses(
        self, request: Request, post: Post, body: dict[str, Any]
    ) -> tuple[ChatProtocol, bytes]:
        from tallymark.models.transport import NotFound, Rejected

        # A model may take chats, but not with tools, or not with tools while it reasons.
        kind = (bool(request.tools), repr(request.extra.get("reasoning_effort")))
        if kind in self._need_responses:
            return openai_responses, await self._adapting(openai_responses, request, post)
        try:
            return openai_chat, await self._adapting(openai_chat, request, post, body)
        except (Rejected, NotFound) as error:
            if not error.failure.needs_responses:
                raise
            refusal = error
        try:
            data = await self._adapting(openai_responses, request, post)
        except NotFound:  # a gateway has passed on advice that it cannot follow
            raise refusal from None
        self._need_responses.add(kind)
        return openai_responses, data

    async def _adapting(
        self,
        protocol: ChatProtocol,
        request: Request,
        post: Post,
        body: dict[str, Any] | None = None,
    ) -> bytes:
        """Send a request, leaving out whatever the model does not support.

        `body` is the request with nothing left out, if that has been made already.
        """
        from tallymark.models.transport import Rejected

        refused = self._refused.get(protocol.PATH, frozenset())
        for_now: frozenset[str] = frozenset()
        while True:
            if (left_out := refused | for_now) or body is None:
                body = self._body(protocol, request, left_out)
            try:
                data = await post(protocol.PATH, body)
            except Rejected as error:
                feature = _objected_to(protocol.refusable(body), error.failure.subject)
                if feature is None or feature in left_out:
                    raise
                if not error.failure.about_value:
                    refused |= {feature}
                elif feature in protocol.LENGTHS and request.flexible_length:
                    for_now |= frozenset(protocol.LENGTHS)
                else:
                    raise
                continue
            self._learn(protocol, request, refused)
            return data

    def _learn(self, protocol: ChatProtocol, request: Request, refused: frozenset[str]) -> None:
        known = self._refused.get(protocol.PATH, frozenset())
        if "temperature" in refused - known and request.temperature:
            logging.getLogger("tallymark").warning("%s takes no temperature.", self._name)
        if refused - known and refused >= set(protocol.LENGTHS) and not request.flexible_length:
            logging.getLogger("tallymark").warning("%s takes no limit on tokens.", self._name)
        self._refused[protocol.PATH] = known | refused

    def _body(
        self, protocol: ChatProtocol, request: Request, left_out: frozenset[str]
    ) -> dict[str, Any]:
        return protocol.body(self._name.partition(":")[2], request, self._provider, left_out)


def _objected_to(features: dict[str, tuple[str, ...]], subject: str) -> str | None:
    """Return the request feature that an error message rejects, if it names one.

    The first one mentioned counts, because the message may then suggest a replacement.
    """
    mentions = [
        (subject.index(w), f) for f, words in features.items() for w in words if w in subject
    ]
    return min(mentions)[1] if mentions else None
