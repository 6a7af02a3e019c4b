"""The connection to a team server. Every request of ours is safe to repeat, so each is retried."""

import gzip
import logging
import os
import random
import ssl
import time
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec

from tallymark.core.errors import (
    NotFoundError,
    PlatformError,
    PlatformNotConnectedError,
    UsageError,
)
from tallymark.core.secrets import remember_secret, scrub
from tallymark.core.settings import amount, is_web_address
from tallymark.core.values import encode, shorten
from tallymark.remote.protocol import API, KEY_HEADER, MAX_BODY_BYTES, Project

T = TypeVar("T")

_FIRST_CONTACT = 3.0
_TIMEOUT = 300
_PASSING = (408, 429, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the key to another address."""

    def redirect_request(self, *args: Any) -> None:
        return None


class Connection:
    """One project on a team server."""

    def __init__(self, url: str, key: str, patience: float) -> None:
        self.url, self._patience = _checked(url, key), _FIRST_CONTACT
        if not (key.isascii() and key.isprintable()):
            raise UsageError("The key has a character that no key has. Copy it again.")
        remember_secret(key)
        self._headers = {KEY_HEADER: key, "Accept": "application/json"}
        self._opener = build_opener(_NoRedirects)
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
        request = Request(url, headers=self._headers, method=method)
        if body is not None:
            if len(data := encode(body)) > MAX_BODY_BYTES:
                raise UsageError(
                    f"That is {len(data) >> 20} MB as JSON, and a team server takes "
                    f"{MAX_BODY_BYTES >> 20} MB at a time."
                )
            request.data = gzip.compress(data, 1)
            request.add_header("Content-Type", "application/json")
            request.add_header("Content-Encoding", "gzip")
        try:
            return msgspec.json.decode(self._send(request), type=reply)
        except msgspec.DecodeError as error:
            raise PlatformError(f"{self.url} does not answer as Tallymark does: {error}.") from None

    def _send(self, request: Request) -> bytes:
        deadline, wait = None, 0.1
        while True:
            try:
                with self._opener.open(request, timeout=_TIMEOUT) as response:
                    content: bytes = response.read()
                    return content
            except HTTPError as error:
                with error:
                    if error.code not in _PASSING:
                        raise self._refusal(error) from None
                cause: Any = f"status {error.code}"
            except (OSError, HTTPException) as error:
                cause = getattr(error, "reason", error)
            deadline = deadline or time.monotonic() + self._patience
            if isinstance(cause, ssl.CertificateError):
                raise PlatformError(
                    f"The certificate of {self.url} is not trusted ({cause.verify_message}). If it "
                    "is your own, name its file in SSL_CERT_FILE."
                )
            if time.monotonic() + wait > deadline:
                raise PlatformError(
                    f"Could not reach the team server at {self.url} ({scrub(str(cause))}). "
                    "Nothing is lost here; try again once it is up."
                )
            time.sleep(wait * random.uniform(0.5, 1))
            wait = min(2 * wait, 3)

    def _refusal(self, error: HTTPError) -> Exception:
        try:
            detail = shorten(str(msgspec.json.decode(error.read(2**16))["detail"]), 1000)
        except (ValueError, LookupError, TypeError, OSError, HTTPException):
            return PlatformError(
                f"{self.url} answered with the status {error.code}, and not as Tallymark does. "
                "Check the URL, and whether it should start with https."
            )
        kind = NotFoundError if error.code == 404 else UsageError
        return (kind if error.code < 500 else PlatformError)(scrub(f"{self.url}: {detail}"))

    def __repr__(self) -> str:
        return f"<Connection to {self.project} at {self.url}>"


_joined: list[Connection] = []


def connect(
    api_key: str | None = None,
    target: str | None = None,
    project: str | None = None,
    *,
    patience: float = 60,
) -> Connection:
    """Join a team server. Nothing is sent to it until you publish.

    `api_key` and `target` are by default `TALLYMARK_API_KEY` and `TALLYMARK_URL`. A key belongs to
    one project; name the `project` to be sure which. `patience` is how many seconds a later call
    waits for a server that has gone down.
    """
    disconnect()
    _joined.append(_open(api_key, target, project, amount("patience", patience)))
    return _joined[0]


def disconnect() -> None:
    """Leave the server that `connect()` joined."""
    _joined.clear()


def connection() -> Connection:
    """Return the server that was joined, else the one that the environment names."""
    return _joined[0] if _joined else _open(None, None, None, 60)


def _open(key: str | None, url: str | None, project: str | None, patience: float) -> Connection:
    if not (url := url or os.environ.get("TALLYMARK_URL")):
        raise PlatformNotConnectedError(
            "No team server is named. Call connect(api_key=..., target=URL), or set TALLYMARK_URL "
            "and TALLYMARK_API_KEY. `tallymark serve` starts one."
        )
    opened = Connection(url, (key or os.environ.get("TALLYMARK_API_KEY", "")).strip(), patience)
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
