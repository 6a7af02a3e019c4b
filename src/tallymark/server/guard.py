"""Checks the origin, key and size of every request, even one for a route that does not exist."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from litestar import Litestar, Request, Response
from litestar.exceptions import HTTPException

from tallymark.core.errors import EvalError
from tallymark.remote.protocol import MAX_BODY_BYTES
from tallymark.server.authentication import Authenticator
from tallymark.server.bodies import decompressed, read_body
from tallymark.server.replies import OTLP, SECURITY_HEADERS, is_for_a_program, refusal
from tallymark.server.site import AnyRequest, ProjectAccess, Site
from tallymark.store.keys import Key

MAX_FORM_BYTES = 4 * 2**20
MAX_SPANS_BYTES = 20 * 2**20

_AT_ONCE = 12
_READING = ("GET", "HEAD", "OPTIONS")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_LOCAL_USER = Key("", "default", None, True, 0, None)


class Guard:
    """An ASGI application around the routes, which gives each request its `ProjectAccess`."""

    def __init__(self, app: Litestar, site: Site) -> None:
        self._app, self._site, self._authenticator = app, site, Authenticator(site)
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_safely(message: Any) -> None:
            if message["type"] == "http.response.start":
                given = {name.lower() for name, _ in message["headers"]}
                ours = [header for header in SECURITY_HEADERS if header[0] not in given]
                message["headers"] = [*message["headers"], *ours]
            await send(message)

        scope["app"] = scope["litestar_app"] = self._app
        scope["state"] = {}
        request: AnyRequest = Request(scope, receive)
        try:
            response = await self._serve(request, send_safely)
        except (HTTPException, EvalError) as error:
            response = refusal(request, error)
        if response is not None:
            await response.to_asgi_response(None, request)(scope, receive, send_safely)

    async def _serve(self, request: AnyRequest, send: Any) -> Response[Any] | None:
        """Return a response of the guard's own, or pass the request on."""
        is_team, asked = self._site.is_team, (request.method, request.scope["path"])
        _check_origin(request, is_team)
        if asked == ("GET", "/health"):
            return await self._authenticator.health()
        if is_team and asked == ("POST", "/sign-in"):
            return await self._authenticator.sign_in(request)
        key = await self._authenticator.key_of(request) if is_team else _LOCAL_USER
        if is_team and asked == ("POST", "/sign-out"):
            return await self._authenticator.sign_out(request)
        if request.method not in _READING and not key.can_write:
            raise HTTPException("This key can only read.", status_code=403)
        await self._pass_on(request, key, send)
        return None

    async def _pass_on(self, request: AnyRequest, key: Key, send: Any) -> None:
        """Call the route. No turn or connection is held while waiting for the client."""
        scope: Any = request.scope
        limit = MAX_BODY_BYTES if is_for_a_program(request) else MAX_FORM_BYTES
        limit = MAX_SPANS_BYTES if scope["path"] in OTLP else limit
        body = b"" if request.method in _READING else await read_body(request, limit)
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._turns)
            body = await decompressed(request, body, limit)
            store = await asyncio.to_thread(held.enter_context, self._site.store(key.project))
            stale = (b"content-length", b"content-encoding")
            headers = [header for header in scope["headers"] if header[0] not in stale]
            state = {"access": ProjectAccess(self._site, store, key, request, body)}
            unread = [{"type": "http.request", "body": body, "more_body": False}]

            async def receive() -> Any:
                return unread.pop() if unread else await request.receive()

            async def let_go_and_send(message: Any) -> None:
                await held.aclose()
                await send(message)

            await self._app(scope | {"headers": headers, "state": state}, receive, let_go_and_send)


def _check_origin(request: AnyRequest, is_team: bool) -> None:
    """Refuse a page of another site that writes, or that reads by having its name point here."""
    host = request.headers.get("host", "").lower()
    name, colon, port = host.rpartition(":")
    if not is_team and (name if colon and port.isdecimal() else host) not in _LOOPBACK:
        raise HTTPException("This server answers to localhost only.", status_code=403)
    if request.method in _READING:
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is None and origin is not None:  # an older browser, or one that is not on https
        site = "same-origin" if origin.lower().partition("://")[2] == host else "cross-site"
    if site not in (None, "same-origin", "none"):
        raise HTTPException("A page of another site cannot write here.", status_code=403)
