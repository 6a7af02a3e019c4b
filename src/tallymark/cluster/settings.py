"""Settings that a global's digest leaves out: in another library's object, or behind a cache.

Such an object also holds connections and flags that merely using it has changed, which a worker
must not take over. So only what looks like a setting is watched, and each is sent by itself.
"""

import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cache, wraps
from types import FunctionType
from typing import Any, Literal, NamedTuple

from tallymark.cluster.digests import CACHED, OwnCode, digest_of

Path = tuple[str | int, ...]
"""A module's name, that of a global, and the attributes and keys that lead on from there."""

_VALUE = "()"
_LONGEST_PATH = 9
_MOST_ITEMS = 200
_MOST_HOLDERS = 2000


class Setting(NamedTuple):
    """An `override` counts even where the other side has nothing."""

    kind: Literal["override", "object", "none", "value"]
    digest: bytes

    def differs_from(self, own: "Setting | None") -> bool:
        """Whether a worker needs it. An object in place of `None` was made on first use."""
        if own is None:
            return self.kind == "override"
        return own.digest != self.digest and {self.kind, own.kind} != {"object", "none"}


def settings_of(path: Path, root: Any, modules: OwnCode) -> Iterator[tuple[Path, Setting, Any]]:
    """Yield the settings that can be reached from a global, with their values."""
    waiting, seen = deque([(path, root, False, True)]), {id(root)}
    while waiting:
        path, holder, is_hidden, is_public = waiting.popleft()
        is_hidden |= _is_foreign(holder, modules) or type(holder) in (CACHED, ContextVar)
        is_named = type(holder) not in (dict, list, tuple)
        for key, value in _members(holder, modules).items():
            shown = not str(key).startswith("_") if is_named else is_public
            setting = _setting(holder, key, value, shown, modules) if is_hidden else None
            if setting is not None:
                yield (*path, key), setting, value
            has_room = len(path) < _LONGEST_PATH and len(seen) < _MOST_HOLDERS
            if has_room and id(value) not in seen and not _is_plain(value, shown):
                seen.add(id(value))
                waiting.append(((*path, key), value, is_hidden, shown))


def fill_cache(path: Path) -> None:
    """Call a cached function that the driver has called, so that there is something to compare."""
    if path[-1] == _VALUE:
        with suppress(Exception):  # then the driver's value is sent
            _at(path)


def put(path: Path, value: Any) -> None:
    """Give a setting the driver's value."""
    holder, key = _at(path[:-1]), path[-1]
    if type(holder) is ContextVar:
        holder.set(value)
    elif type(holder) is CACHED:
        put(path[:-1], cache(wraps(holder.__wrapped__)(lambda: value)))
    elif isinstance(holder, type):
        setattr(holder, str(key), value)
    else:
        (holder if type(holder) in (dict, list) else vars(holder))[key] = value


def is_mock(value: Any) -> bool:
    """Tell a mock by its class's module, which needs no import of that."""
    return type(value).__module__ == "unittest.mock"


def _at(path: Path) -> Any:
    found: Any = sys.modules[str(path[0])]
    for key in path[1:]:
        if key == _VALUE:
            found = found.get() if type(found) is ContextVar else found()
        elif type(found) in (dict, list, tuple):
            found = found[key]
        else:
            found = vars(found)[key] if key in vars(found) else getattr(found, str(key))
    return found


def _members(holder: Any, modules: OwnCode) -> dict[Any, Any]:
    kind = type(holder)
    if kind is ContextVar:
        return {} if (value := holder.get(holder)) is holder else {_VALUE: value}
    if kind is CACHED:
        is_constant = holder.cache_info().currsize and not inspect.signature(holder).parameters
        return {_VALUE: holder()} if is_constant else {}
    if kind in (dict, list, tuple):
        if len(holder) > _MOST_ITEMS:
            return {}
        pairs = list(holder.items() if kind is dict else enumerate(holder))
    elif issubclass(kind, Enum):  # others share its members, which must stay as they are
        return {}
    elif _is_foreign(holder, modules) or kind.__module__ in modules:
        has_names = any("__dict__" in vars(base) for base in kind.__mro__)
        pairs = list(vars(holder).items()) if has_names else []
    else:
        return {}
    return {key: value for key, value in pairs if type(key) in (str, int)}


def _setting(holder: Any, key: Any, value: Any, is_public: bool, code: OwnCode) -> Setting | None:
    home = value.__module__ if type(value) is FunctionType else None
    is_stub = home in code or home == "__main__" or is_mock(value)
    hides_a_method = is_stub and callable(getattr(type(holder), str(key), None))
    if hides_a_method or type(holder) in (ContextVar, CACHED):
        return Setting("override", digest_of(value, code))
    if type(holder) is tuple:  # nothing can be put in it
        return None
    if is_stub or _is_plain(value, is_public):
        return Setting("none" if value is None else "value", digest_of(value, code))
    return Setting("object", digest_of(type(value), code)) if _is_foreign(value, code) else None


def _is_plain(value: Any, is_public: bool) -> bool:
    """Under a private name, only text is taken for a setting. A flag never is."""
    if is_public:
        return type(value) is not bool and _is_data(value, 3)
    return issubclass(type(value), str | tuple) and _is_data(value, 1)


def _is_data(value: Any, depth: int) -> bool:
    if issubclass(type(value), dict | list | tuple) and depth and len(value) <= _MOST_ITEMS:
        parts = list(value.values() if isinstance(value, dict) else value)
        return all(_is_data(part, depth - 1) for part in parts)
    return type(value) in (str, int, float, bool, type(None)) or issubclass(type(value), Enum)


def _is_foreign(value: Any, modules: OwnCode) -> bool:
    home = str(type(value).__module__)
    if issubclass(type(value), type) or home in modules:
        return False
    return (top := home.partition(".")[0]) != "tallymark" and top not in sys.stdlib_module_names
