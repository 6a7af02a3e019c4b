"""Checks on the values that users pass as settings."""

import re
from numbers import Integral, Real
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.values import quoted


def proportion(name: str, value: Any) -> float:
    """Check a setting that must be a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    """Check a setting that must be a number, 0 or more."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise UsageError(f"{name} must be a number, 0 or more, not {value!r}.")
    return float(value)


def positive_int(name: str, value: Any, most: int | None = None) -> int:
    """Check a setting that must be a whole number, 1 or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    if most is not None and int(value) > most:
        raise UsageError(f"{name} can be at most {most}, not {value}.")
    return int(value)


def shared_name(what: str, value: Any) -> str:
    """Check a name that stands in URLs and in the names of files, on any system."""
    if not isinstance(value, str) or not re.fullmatch(r"\w(?:[\w .-]{0,78}\w)?", value):
        raise UsageError(
            f"The name of a {what} is up to 80 letters and digits, with any of '.', '-', '_' and "
            f"spaces between them; not {quoted(value)}."
        )
    if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", value):
        raise UsageError(f"Windows keeps the name {value!r} for itself. Choose another.")
    return value


def is_web_address(url: str) -> bool:
    """Tell whether a URL is one that a request could go to."""
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def text_list(name: str, value: Any) -> tuple[str, ...]:
    """Check a setting that must be a text or a list of texts."""
    items = (value,) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(
        isinstance(i, str) for i in items
    ):
        raise UsageError(f"{name} must be a list of texts, not {value!r}.")
    return tuple(sorted(items) if isinstance(items, set | frozenset) else items)
