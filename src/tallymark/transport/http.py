"""HTTP to providers and to a team server. It all runs on one loop, which owns the connections."""

import asyncio
import atexit
import errno
import os
import random
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Literal
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct

from tallymark.core.secrets import scrub
from tallymark.core.version import __version__
from tallymark.transport.open_files import RequestSlots
from tallymark.transport.proxies import proxy_for

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"tallymark/{__version__}"}


class Response(Struct):
    """What a server answered, whatever its status."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class NoResponse(Struct):
    """Why a request got no whole response."""

    cause: Literal["untrusted", "unreachable", "timed out", "broke off", "dropped", "too large"]
    message: str


class HTTPClient:
    """Sends requests to one server. It follows no redirect, which would take a key elsewhere."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float, most: int) -> None:
        """`timeout` is in seconds, and `most` is the largest response to take, in bytes."""
        self._headers, self._timeout, self._most = _HEADERS | dict(headers), timeout, most
        self._options: dict[str, Any] = {
            "timeout": aiohttp.ClientTimeout(total=timeout, sock_connect=10),
            "allow_redirects": False,
        }
        # Not aiohttp's `trust_env`, which starts threads for every call and sends ~/.netrc.
        if proxy := proxy_for(url):
            self._options["proxy"] = proxy
        self._certificates = None
        if urlsplit(url).scheme == "https":
            bundle = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
            self._certificates = (bundle, os.environ.get("SSL_CERT_DIR"))
            with suppress(OSError):  # loaded now, so that it is no part of a call's latency
                _tls(*self._certificates)

    async def send(
        self, method: str, url: str, data: bytes | None = None, **headers: str
    ) -> Response | NoResponse:
        """Make one request. This must be awaited on the network's loop."""
        loop = asyncio.get_running_loop()
        session, options = _session(loop), self._options
        try:
            options = options | ({"ssl": _tls(*self._certificates)} if self._certificates else {})
        except OSError as error:
            return NoResponse("untrusted", f"could not read the certificates: {error}")
        try:
            headers = self._headers | headers
            async with (
                _slots(loop),
                session.request(method, url, data=data, headers=headers, **options) as reply,
            ):
                body = bytearray()
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > self._most:
                        return NoResponse("too large", f"a reply of more than {self._most} bytes")
                return Response(reply.status, reply.headers, bytes(body))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return self._no_response(error)

    def _no_response(self, error: Exception) -> NoResponse:
        message = scrub(str(error) or type(error).__name__)
        unreachable = (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
            ValueError,  # a header or a proxy that cannot be used
        )
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return NoResponse("untrusted", message)
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):  # the server may be fine
            return NoResponse("dropped", "too many open files; lower the concurrency")
        if isinstance(error, unreachable):
            return NoResponse("unreachable", message)
        if isinstance(error, TimeoutError):
            return NoResponse("timed out", f"no reply within {self._timeout:g} s")
        has_begun = isinstance(error, aiohttp.ClientPayloadError)
        return NoResponse("broke off" if has_begun else "dropped", message)


def backoff(tries: int) -> float:
    """Return the seconds to wait after so many failed tries."""
    return float(min(0.25 * 2 ** min(tries, 5), 8) * random.uniform(0.75, 1))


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
def _slots(loop: asyncio.AbstractEventLoop) -> RequestSlots:
    return RequestSlots()


@cache
def _tls(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    """Trust the certificates that the environment names, else the system's."""
    # On Linux, truststore reads OpenSSL's files again for every connection, and holds up the loop.
    has_files = sys.platform not in ("darwin", "win32") and ssl.get_default_verify_paths().cafile
    if bundle or folder or has_files:
        return ssl.create_default_context(cafile=bundle, capath=folder)
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
