"""A digest of a value, which is the same in another process that has made the same value."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from hashlib import blake2b
from types import CodeType, FunctionType, MethodType
from typing import Any

OwnCode = Mapping[str, bool]
"""The user's modules. One is false if an import hook, such as pytest's, has rewritten its code."""

CACHED = type(cache(len))

_DEEPEST = 8
_MOST_PARTS = 1_000_000
_SCALARS = (str, bytes, int, float, complex, type(None))
_RECORDS = ("types", "argparse")
_TEXTUAL = ("pathlib", "decimal", "fractions", "datetime", "re")


def digest_of(value: Any, modules: OwnCode) -> bytes:
    """Digest a value and what it holds."""
    digest, waiting = blake2b(digest_size=8), [(value, 0)]
    for _ in range(_MOST_PARTS):
        if not waiting:
            break
        value, depth = waiting.pop()
        text, parts = _opened(value, modules)
        digest.update(f"{text}\0{len(parts)}\0".encode(errors="replace"))
        waiting += [(part, depth + 1) for part in parts] if depth < _DEEPEST else ()
    return digest.digest()


def _opened(value: Any, modules: OwnCode) -> tuple[str, list[Any]]:
    """Return what a value is, and what it holds. Another library's object is known by its type."""
    kind = type(value)
    home = str(kind.__module__)
    if isinstance(value, Enum):
        return f"{kind.__name__}.{value.name}", [value.value]
    if isinstance(value, _SCALARS) or home in _TEXTUAL:
        return hex(value) if kind is int else repr(value), []
    if isinstance(value, dict):
        return "dict", [part for pair in list(value.items()) for part in pair]
    if isinstance(value, list | tuple):
        return kind.__name__, list(value)
    if isinstance(value, set | frozenset):
        return "set", sorted((item for item in value if isinstance(item, _SCALARS)), key=repr)
    if isinstance(value, type) or kind is CACHED:
        return f"{value.__module__}.{getattr(value, '__qualname__', '')}", []
    if isinstance(value, FunctionType):
        return f"{value.__module__}.{value.__qualname__}", _function_parts(value, modules)
    if isinstance(value, CodeType):
        return value.co_code.hex(), [value.co_names, value.co_consts]
    if isinstance(value, MethodType | partial):
        names = (
            ("__func__", "__self__")
            if isinstance(value, MethodType)
            else ("func", "args", "keywords")
        )
        return kind.__name__, [getattr(value, name) for name in names]
    if home == "numpy" and hasattr(value, "tobytes") and kind.__name__ != "memmap":
        if value.dtype.hasobject:
            return str(value.shape), value.ravel().tolist()
        return f"{value.shape} {blake2b(value.tobytes()).hexdigest()}", []
    if home.partition(".")[0] == "pandas" and kind.__name__ in ("DataFrame", "Series"):
        return kind.__name__, [value.to_numpy(), *(axis.to_numpy() for axis in value.axes)]
    if hasattr(kind, "__tallymark_settings__"):
        return kind.__name__, [getattr(value, "_arguments", None) or value.__tallymark_settings__()]
    is_ours = home.startswith("tallymark.agents.")
    if is_ours or home in modules or home in _RECORDS or hasattr(kind, "model_fields"):
        slots = [
            getattr(value, name, None) for name in getattr(kind, "__slots__", ()) if name[0] != "_"
        ]
        return kind.__name__, [dict(getattr(value, "__dict__", {})), slots]
    return f"{home}.{kind.__qualname__}", []


def _function_parts(function: FunctionType, modules: OwnCode) -> list[Any]:
    if (is_as_written := modules.get(function.__globals__.get("__name__", ""))) is None:
        return [function.__wrapped__] if hasattr(function, "__wrapped__") else []
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            parts.append(cell.cell_contents)
    return [*parts, function.__code__ if is_as_written else None]
