"""Settings and exceptions as data and text that are safe to store."""

import re
from collections.abc import Mapping
from traceback import format_exception
from typing import Any

from tallymark.core.secrets import HIDDEN, is_secret_name, scrub
from tallymark.core.values import encodable, shorten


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
