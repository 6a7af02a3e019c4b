"""Keeps keys and passwords out of what is stored and shown."""

import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from traceback import format_exception
from typing import Any

from tallymark.core.fields import field_name
from tallymark.core.values import encodable, shorten

HIDDEN = "***"

_SECRET_NAME = r"(?:^|_)(?:(?:api|access|secret|private)_?key|token|secret|passw(?:or)?d|auth\w*n)$"
_SECRET_VARIABLE = r"(?:^|_)(?:\w*KEY|TOKEN|SECRET|PASSWORD)(?:_|$)"
_START = r"(?:\b|(?<=\\[nrt]))"  # also after an escape, in JSON text
_SECRET_TEXT = (
    r"(?<=://)([^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)"
    rf"|{_START}((?:password|api[_-]?key|access_token)=)[^\s&'\"]+"
    rf"|{_START}(Bearer )[\w.~+/=-]{{16,}}"
    rf"|{_START}(sk-)[\w-]{{16,}}"
)
_SIGNS = ("://", "password=", "key=", "token=", "Bearer ", "sk-")  # each match has one

_known: set[str] = set()


def remember_secret(key: str) -> None:
    """Have `scrub` hide a key that was passed as an argument."""
    if len(key) >= 8:
        _known.add(key)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Tell whether a setting's name says that its value is a credential."""
    return re.search(_SECRET_NAME, field_name(name)) is not None


@lru_cache(maxsize=4096)
def _is_secret_variable(name: str) -> bool:
    return re.search(_SECRET_VARIABLE, name.upper()) is not None


def scrub(text: str) -> str:
    """Hide the environment's credentials, passwords in URLs, and what looks like a key."""
    return scrubber()(text)


def scrubber() -> Callable[[str], str]:
    """Return `scrub` for many texts, with the credentials that are known now."""
    values = (os.environ.get(name, "") for name in filter(_is_secret_variable, os.environ))
    keys = [*_known.copy(), *(value for value in values if len(value) >= 8)]

    def hide(text: str) -> str:
        for key in keys:
            text = text.replace(key, HIDDEN)
        if not any(sign in text for sign in _SIGNS):
            return text
        return re.sub(_SECRET_TEXT, lambda found: found[found.lastindex or 0] + HIDDEN, text)

    return hide


def describe_value(value: Any, depth: int = 0) -> Any:
    """Return a setting as JSON data that is safe to store and the same in every process."""
    if isinstance(value, str):
        return scrub(encodable(str(value)))
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float):
        return float(value) if value - value == 0 else str(value)
    if depth < 50:
        if isinstance(value, Mapping):
            return {
                str(key): HIDDEN if is_secret_name(str(key)) else describe_value(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple | set | frozenset):
            items = [describe_value(item, depth + 1) for item in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=str)
        if hasattr(value, "__tallymark_settings__") and not isinstance(value, type):
            return describe_value(value.__tallymark_settings__(), depth + 1)
    if isinstance(value, re.Pattern):
        return {"pattern": str(value.pattern), "flags": value.flags}
    if type(value).__module__.partition(".")[0] in ("decimal", "fractions", "datetime", "pathlib"):
        return str(value)
    # Never the repr: a client object's can hold its key, and most hold an address in memory.
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def describe_error(error: BaseException) -> tuple[str, str]:
    """Return an exception of users' code as one short text and as a traceback, both scrubbed."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("tallymark."):
        frames = frames.tb_next
    lines = format_exception(type(error), error, frames)
    try:
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        message = type(error).__name__
    return shorten(scrub(message), 2000), shorten(scrub("".join(lines)), 50_000)
