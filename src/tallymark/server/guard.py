"""Stands before every route, those that do not exist included: who may ask, and how much."""

import asyncio
from contextlib import ExitStack
from typing import Any

from litestar import Litestar, Request, Response
from litestar.exceptions import HTTPException
from litestar.response import Redirect

from tallymark.core.errors import EvalError
from tallymark.remote.protocol import KEY_HEADER, MAX_BODY_BYTES
from tallymark.server.bodies import read_body
from tallymark.server.replies import AnyRequest, is_for_a_program, refusal, security_headers
from tallymark.server.site import Site, Visit, read_form
from tallymark.store.keys import SIGN_IN_SECONDS, Key, Keys

MAX_FORM_BYTES = 4 * 2**20
COOKIE = "tallymark_sign_in"

_CONNECTIONS = 16
_SIGN_IN_BYTES = 2**14
_READING = ("GET", "HEAD", "OPTIONS")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_LOCAL_USER = Key("", "default", None, True, 0, None)


class Guard:
    """An ASGI application around the routes, which gives each request its `Visit`."""

    def __init__(self, app: Litestar, site: Site) -> None:
        self._app, self._site = app, site
        self._turns = asyncio.Semaphore(_CONNECTIONS)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_safely(message: Any) -> None:
            if message["type"] == "http.response.start":
                given = {name.lower() for name, _ in message["headers"]}
                ours = [header for header in security_headers() if header[0] not in given]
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
        site, asked = self._site, (request.method, request.scope["path"])
        _check_origin(request, site.is_team)
        if asked == ("GET", "/health"):
            await self._with_keys(lambda keys: None)
            return Response({"status": "ok"}, media_type="application/json")
        if site.is_team and asked == ("POST", "/sign-in"):
            return await self._sign_in(request)
        key = await self._key(request) if site.is_team else _LOCAL_USER
        if site.is_team and asked == ("POST", "/sign-out"):
            await self._with_keys(lambda keys: keys.sign_out(request.cookies.get(COOKIE, "")))
            response = Redirect("/", status_code=303)
            response.delete_cookie(COOKIE)
            return response
        body = b""
        if request.method not in _READING:
            if not key.can_write:
                raise HTTPException("This key can only read.", status_code=403)
            limit = MAX_BODY_BYTES if is_for_a_program(request) else MAX_FORM_BYTES
            body = await read_body(request, limit)
        async with self._turns:
            with ExitStack() as stack:
                store = await asyncio.to_thread(stack.enter_context, site.store(key.project))
                await self._pass_on(request, Visit(site, store, key.can_write, body), send)
        return None

    async def _pass_on(self, request: AnyRequest, visit: Visit, send: Any) -> None:
        scope: Any = request.scope
        stale = (b"content-length", b"content-encoding")
        headers = [header for header in scope["headers"] if header[0] not in stale]
        unread = [{"type": "http.request", "body": visit.body, "more_body": False}]

        async def receive() -> Any:
            return unread.pop() if unread else await request.receive()

        await self._app(scope | {"headers": headers, "state": {"visit": visit}}, receive, send)

    async def _key(self, request: AnyRequest) -> Key:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = request.headers.get(KEY_HEADER) or (scheme.lower() == "bearer" and bearer)
        token = request.cookies.get(COOKIE)
        if not given and not token:
            raise HTTPException(f"This needs a key, in the header {KEY_HEADER}.", status_code=401)
        key: Key | None = await self._with_keys(
            lambda keys: keys.check(given) if given else keys.signed_in(token)
        )
        if key is None:
            raise HTTPException("That key is wrong, or has been revoked.", status_code=401)
        return key

    async def _sign_in(self, request: AnyRequest) -> Response[Any]:
        form = read_form(await read_body(request, _SIGN_IN_BYTES))
        key, wanted = form.get("key", ""), form.get("next", "")
        is_ours = wanted.isascii() and wanted.isprintable() and wanted[:1] == "/"
        if not is_ours or wanted[1:2] in ("/", "\\") or wanted.startswith("/sign-"):
            wanted = "/"
        request.state.wanted = wanted
        token = await self._with_keys(lambda keys: keys.check(key) and keys.sign_in(key))
        if not token:
            raise HTTPException("That key is wrong, or has been revoked.", status_code=401)
        response = Redirect(wanted, status_code=303)
        is_https = request.scope["scheme"] == "https" or request.headers.get(
            "origin", ""
        ).startswith("https:")
        response.set_cookie(
            COOKIE, token, max_age=SIGN_IN_SECONDS, httponly=True, secure=is_https, samesite="lax"
        )
        return response

    async def _with_keys(self, work: Any) -> Any:
        def with_keys() -> Any:
            with self._site.store() as store:
                return work(Keys(store))

        async with self._turns:
            return await asyncio.to_thread(with_keys)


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
