"""The connection to a team server. Every request of ours is safe to repeat, so each is retried."""

import asyncio
import gzip
import itertools
import logging
import os
import time
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from tallymark.core.errors import (
    NotFoundError,
    PlatformError,
    PlatformNotConnectedError,
    UsageError,
)
from tallymark.core.loop import network_loop
from tallymark.core.secrets import remember_secret, scrub
from tallymark.core.settings import is_web_address, non_negative
from tallymark.core.values import encode, shorten
from tallymark.remote.protocol import API, KEY_HEADER, MAX_BODY_BYTES, Cases, Project, Results

T = TypeVar("T")
Page = TypeVar("Page", Cases, Results)

_FIRST_CONTACT = 3.0
_TIMEOUT = 300
_LARGEST_REPLY = 2**30
_PASSING = (408, 429, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class TeamServer:
    """One project on a team server."""

    def __init__(self, url: str, key: str, patience: float) -> None:
        self.url, self._patience = _checked(url, key), _FIRST_CONTACT
        if not (key.isascii() and key.isprintable()):
            raise UsageError("The key has a character that no key has. Copy it again.")
        remember_secret(key)
        from tallymark.transport.http import HTTPClient  # aiohttp is slow to import

        self._http = HTTPClient(self.url, {KEY_HEADER: key}, _TIMEOUT, _LARGEST_REPLY)
        access = self.call("GET", ["project"], Project)
        self.project, self._can_write, self._patience = access.project, access.can_write, patience

    def check_can_write(self) -> None:
        """Refuse now a key that publishing would be refused for."""
        if not self._can_write:
            raise UsageError(f"{self.url}: this key can only read, so it cannot publish.")

    def call(
        self, method: str, path: list[str], reply: type[T], body: Any = None, **query: Any
    ) -> T:
        """Return the server's reply, waiting for a server that is down for up to `patience`."""
        url = "/".join([self.url + API, *(quote(part, safe="") for part in path)])
        if given := {name: value for name, value in query.items() if value is not None}:
            url += f"?{urlencode(given)}"
        if len(data := b"" if body is None else encode(body)) > MAX_BODY_BYTES:
            raise UsageError(
                f"That is {len(data) >> 20} MB as JSON, and a team server takes "
                f"{MAX_BODY_BYTES >> 20} MB at a time."
            )
        try:
            content = self._send(method, url, gzip.compress(data, 1) if data else None)
            return msgspec.json.decode(content, type=reply)
        except msgspec.DecodeError as error:
            raise PlatformError(f"{self.url} does not answer as Tallymark does: {error}.") from None

    def pages(self, path: list[str], reply: type[Page], **query: Any) -> Iterator[Page]:
        """Yield each page of a long list."""
        start: int | None = 0
        while start is not None:
            page = self.call("GET", path, reply, start=start, **query)
            yield page
            start = page.next

    def _send(self, method: str, url: str, data: bytes | None) -> bytes:
        from tallymark.transport.http import Response, backoff

        headers, deadline = {"Content-Encoding": "gzip"} if data else {}, None
        for tries in itertools.count():
            sending = self._http.send(method, url, data, **headers)
            reply = asyncio.run_coroutine_threadsafe(sending, network_loop()).result()
            if isinstance(reply, Response):
                if reply.status < 300:
                    break
                if reply.status not in _PASSING:
                    raise self._refusal(reply.status, reply.body)
            elif reply.cause == "untrusted":
                raise PlatformError(
                    f"The certificate of {self.url} is not trusted ({reply.message}). If it is "
                    "your own, name its file in SSL_CERT_FILE."
                )
            deadline, wait = deadline or time.monotonic() + self._patience, backoff(tries) / 2
            if time.monotonic() + wait > deadline:
                cause = f"status {reply.status}" if isinstance(reply, Response) else reply.message
                raise PlatformError(
                    f"Could not reach the team server at {self.url} ({cause}). "
                    "Nothing is lost here; try again once it is up."
                )
            time.sleep(wait)
        return reply.body  # type: ignore[union-attr]

    def _refusal(self, status: int, body: bytes) -> Exception:
        try:
            detail = shorten(str(msgspec.json.decode(body)["detail"]), 1000)
        except (ValueError, LookupError, TypeError):
            return PlatformError(
                f"{self.url} answered with the status {status}, and not as Tallymark does. "
                "Check the URL, and whether it should start with https."
            )
        kind = NotFoundError if status == 404 else UsageError
        return (kind if status < 500 else PlatformError)(scrub(f"{self.url}: {detail}"))

    def __repr__(self) -> str:
        return f"<TeamServer to {self.project} at {self.url}>"


_joined: list[TeamServer] = []


def connect(
    api_key: str | None = None,
    target: str | None = None,
    project: str | None = None,
    *,
    patience: float = 60,
) -> TeamServer:
    """Join a team server. Nothing is sent to it until you publish.

    Args:
        api_key: A project's key; by default, `TALLYMARK_API_KEY`.
        target: The server's URL; by default, `TALLYMARK_URL`.
        project: The project that the key must be for, if you want to be sure.
        patience: How many seconds a later call waits for a server that has gone down.

    Returns:
        The connection, which later calls use without being given it.
    """
    disconnect()
    _joined.append(_open(api_key, target, project, non_negative("patience", patience)))
    return _joined[0]


def disconnect() -> None:
    """Leave the server that `connect()` joined."""
    _joined.clear()


def connection() -> TeamServer:
    """Return the server that was joined, else the one that the environment names."""
    return _joined[0] if _joined else _open(None, None, None, 60)


def _open(key: str | None, url: str | None, project: str | None, patience: float) -> TeamServer:
    if not (url := url or os.environ.get("TALLYMARK_URL")):
        raise PlatformNotConnectedError(
            "No team server is named. Call connect(api_key=..., target=URL), or set TALLYMARK_URL "
            "and TALLYMARK_API_KEY. `tallymark serve` starts one."
        )
    opened = TeamServer(url, (key or os.environ.get("TALLYMARK_API_KEY", "")).strip(), patience)
    if project not in (None, opened.project):
        raise UsageError(f"That key is for the project {opened.project!r}, not {project!r}.")
    return opened


def _checked(url: str, key: str) -> str:
    url = url.strip().rstrip("/")
    if not is_web_address(url) or set(url) & set("@?# "):
        raise UsageError(f"A team server's URL is like https://host:8765, not {scrub(url)!r}.")
    if key and (parts := urlsplit(url)).scheme == "http" and parts.hostname not in _LOOPBACK:
        logging.getLogger("tallymark").warning("%s is not https: the key travels as text.", url)
    return url
