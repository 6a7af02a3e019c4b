"""The hash by which a run of format 6 knows a scorer, so that such a run is still a baseline."""

import inspect
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

from tallymark.core.describing import describe_value

_CONSTANTS = (str, int, float, tuple, frozenset)


def hash_of_words(code: Any) -> str:
    """Hash the source of a function or class, with the constants that were built into it.

    Globals, and other functions that it calls, are not followed.
    """
    return blake2b(repr(_parts(code)).encode(), digest_size=6).hexdigest()


def _parts(code: Any) -> list[Any]:
    if isinstance(code, partial):
        return [_parts(code.func), describe_value(code.args), describe_value(code.keywords)]
    if isinstance(code, type):
        return [
            (name, _parts(member) if inspect.isfunction(member) else describe_value(member))
            for kind in code.__mro__
            if not kind.__module__.startswith(("tallymark.", "builtins"))
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or (name[0] != "_" and isinstance(member, _CONSTANTS))
        ]
    function = inspect.unwrap(getattr(code, "__func__", code))
    if not inspect.isfunction(function):
        # An object's settings are the attributes that its class takes; the rest is its state.
        taken = getattr(getattr(type(function).__init__, "__code__", None), "co_varnames", ())
        held = getattr(function, "__dict__", {})
        settings = [held[name] for name in taken if isinstance(held.get(name), _CONSTANTS)]
        return [_parts(type(function)), describe_value(settings)]
    constants: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            if issubclass(type(cell.cell_contents), _CONSTANTS):
                constants.append(cell.cell_contents)
    try:
        body: Any = inspect.getsource(function).split()
    except (OSError, SyntaxError):  # typed at a prompt, or generated
        compiled = function.__code__
        body = [compiled.co_code, compiled.co_names, describe_value(compiled.co_consts)]
    return [body, describe_value(constants)]
