"""Looks inside another library's object for what a program may have put there."""

import gc
import re
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tallymark.identity.source import is_own_file

_MOST_OBJECTS = 50_000
_OF_THE_PROCESS = ("logging", "os", "threading", "asyncio", "opentelemetry", "weakref", "ssl")
_AN_ID = r"(?i)[\da-f-]*\d[\da-f-]{4,}"


def settings_inside(root: Any) -> Iterator[Any]:
    """Yield the texts, the mocks and the user's functions that an object holds, however deep."""
    seen, waiting = {id(root)}, [root]
    for value in waiting:
        kind, held = type(value), gc.get_referents(value)
        if kind is str:
            yield re.sub(_AN_ID, "", value)
        elif kind.__module__ == "unittest.mock":
            yield "a mock"
        elif kind is FunctionType and is_own_file(value.__code__.co_filename):
            yield value
        elif len(waiting) < _MOST_OBJECTS and not _is_shared(kind):
            if kind is FunctionType:
                held = list(value.__closure__ or ())
            elif kind is ContextVar:  # as an override does
                held = [value.get(None)]
            elif kind is dict:  # Its keys are left out, as some only name what it has cached.
                held = list(value.values())
            waiting += [one for one in held if id(one) not in seen]
            seen.update(map(id, held))


def _is_shared(kind: type) -> bool:
    library = str(kind.__module__).partition(".")[0]
    return issubclass(kind, type | ModuleType | CodeType | FrameType) or library in _OF_THE_PROCESS
