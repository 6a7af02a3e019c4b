"""Finds the key of a request, and signs browsers in and out."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from litestar import Response
from litestar.exceptions import NotAuthorizedException
from litestar.response import Redirect

from tallymark.remote.protocol import KEY_HEADER
from tallymark.server.bodies import read_body
from tallymark.server.site import AnyRequest, Site, read_form
from tallymark.store.keys import SIGN_IN_SECONDS, Key, Keys

T = TypeVar("T")

_COOKIE = "tallymark_sign_in"
_AT_ONCE = 4
_SIGN_IN_BYTES = 2**14
_WRONG = "That key is wrong, or has been revoked."


class Authenticator:
    """Has connections of its own, so that slow pages never hold up a key or the health check."""

    def __init__(self, site: Site) -> None:
        self._site, self._turns = site, asyncio.Semaphore(_AT_ONCE)

    async def health(self) -> Response[Any]:
        """Answer if the store does."""
        await self._with_keys(lambda keys: None)
        return Response({"status": "ok"}, media_type="application/json")

    async def key_of(self, request: AnyRequest) -> Key:
        """Return the valid key that a request has, or is signed in with."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = request.headers.get(KEY_HEADER) or (scheme.lower() == "bearer" and bearer)
        token = request.cookies.get(_COOKIE, "")
        if not given and not token:
            raise NotAuthorizedException(f"This needs a key, in the header {KEY_HEADER}.")
        key = await self._with_keys(lambda k: k.check(given) if given else k.signed_in(token))
        if key is None:
            raise NotAuthorizedException(_WRONG)
        return key

    async def sign_in(self, request: AnyRequest) -> Redirect:
        """Give a browser a token for its key, and send it on to the page that it wanted."""
        form = read_form(await read_body(request, _SIGN_IN_BYTES))
        key, wanted = form.get("key", ""), form.get("next", "")
        is_ours = wanted.isascii() and wanted.isprintable() and wanted[:1] == "/"
        if not is_ours or wanted[1:2] in ("/", "\\") or wanted.startswith("/sign-"):
            wanted = "/"
        request.state.wanted = wanted
        token = await self._with_keys(lambda keys: keys.sign_in(key) if keys.check(key) else None)
        if token is None:
            raise NotAuthorizedException(_WRONG)
        response = Redirect(wanted, status_code=303)
        schemes = (request.scope["scheme"], request.headers.get("origin", "").partition(":")[0])
        response.set_cookie(
            _COOKIE,
            token,
            SIGN_IN_SECONDS,
            httponly=True,
            secure="https" in schemes,
            samesite="lax",
        )
        return response

    async def sign_out(self, request: AnyRequest) -> Redirect:
        """End a browser's token."""
        await self._with_keys(lambda keys: keys.sign_out(request.cookies.get(_COOKIE, "")))
        response = Redirect("/", status_code=303)
        response.delete_cookie(_COOKIE)
        return response

    async def _with_keys(self, work: Callable[[Keys], T]) -> T:
        def with_keys() -> T:
            with self._site.store() as store:
                return work(Keys(store))

        async with self._turns:
            return await asyncio.to_thread(with_keys)
