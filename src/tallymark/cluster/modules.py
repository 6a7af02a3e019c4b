"""The user's own modules on a worker: the driver's source, in the state that the driver has it in.

Importing a module is not enough. After `agent.PROMPT = "..."` on the driver, a worker would
evaluate the old prompt. So each global has a digest, and those that differ are sent over.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from hashlib import blake2b
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from msgspec import Struct

Place = tuple[str, str]
"""A module's name, and that of a global in it, or of an attribute of one of its classes."""

_DEEPEST = 8
_MOST_PARTS = 1_000_000
_SCALARS = (str, bytes, int, float, complex, type(None))
_RECORDS = ("types", "argparse")
_TEXTUAL = ("pathlib", "decimal", "fractions", "datetime", "re")


class Module(Struct):
    """One of the user's modules. With no `path`, it is a package without an `__init__.py`."""

    path: str | None
    source: bytes
    folders: list[str] | None
    has_own_code: bool = True
    """False if an import hook, such as pytest's, has rewritten it."""
    digests: dict[str, bytes] = {}


def own_modules() -> tuple[dict[str, Module], dict[Place, Any]]:
    """Return the imported modules that are not installed packages, and their globals."""
    library, found = os.path.dirname(os.__file__) + os.sep, {}
    for name, module in list(sys.modules.items()):
        held = vars(module) if type(module) is ModuleType else {}
        path, top = held.get("__file__"), name.partition(".")[0]
        if not isinstance(path, str) or not path.endswith(".py") or path.startswith(library):
            continue
        if top not in ("__main__", "__mp_main__", "tallymark") and f"-packages{os.sep}" not in path:
            with suppress(OSError), open(path, "rb") as file:
                folders = list(held["__path__"]) if "__path__" in held else None
                is_plain = type(held.get("__loader__")) is importlib.machinery.SourceFileLoader
                found[name] = Module(path, file.read(), folders, is_plain)
    values = {(name, key): value for name in found for key, value in _globals(name)}
    for (name, key), value in values.items():
        found[name].digests[key] = _digest(value, found)
    for name in list(found):
        while name := name.rpartition(".")[0]:
            if not getattr(parent := sys.modules.get(name), "__file__", None):
                found.setdefault(name, Module(None, b"", list(getattr(parent, "__path__", ()))))
    return found, values


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the driver's code, even where a node has an older copy of it."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules, self._imported = modules, list[str]()
        self.is_working = False
        """Once it is, there is no way to bring a module into the driver's state."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (module := self._modules.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(
            name, module.path or name, loader=self, submodule_search_locations=module.folders
        )

    def get_source(self, name: str) -> str:
        """Give tracebacks their lines."""
        return importlib.util.decode_source(self._modules[name].source)

    def exec_module(self, module: ModuleType) -> None:
        name, shipped = module.__name__, self._modules[module.__name__]
        exec(compile(shipped.source, shipped.path or "", "exec", dont_inherit=True), vars(module))
        if self.is_working and (keys := self._differences(name)):
            raise ImportError(
                f"{name}.{keys[0]} has another value on the driver. To have that sent to Ray's "
                f"workers, import {name} at the top of the agent's module."
            )
        self._imported.append(name)

    def differences(self) -> list[Place]:
        """Return the globals of the imported modules that are not as the driver has them."""
        return [(name, key) for name in self._imported for key in self._differences(name)]

    def _differences(self, name: str) -> list[str]:
        own = {key: _digest(value, self._modules) for key, value in _globals(name)}
        return [
            key for key, digest in self._modules[name].digests.items() if own.get(key) != digest
        ]


def set_global(place: Place, value: Any) -> None:
    """Give a global the driver's value."""
    owner_name, _, key = place[1].rpartition(".")
    module = sys.modules[place[0]]
    owner = getattr(module, owner_name) if owner_name else module
    if isinstance(variable := getattr(owner, key, None), ContextVar):
        variable.set(value)
    else:
        setattr(owner, key, value)


def _globals(name: str) -> Iterator[tuple[str, Any]]:
    for key, value in list(vars(sys.modules[name]).items()):
        if key.isidentifier() and not key.startswith("__") and not isinstance(value, ModuleType):
            yield key, value.get(None) if isinstance(value, ContextVar) else value
            if isinstance(value, type) and value.__module__ == name:
                members = list(vars(value).items())
                yield from (
                    (f"{key}.{k}", v) for k, v in members if not k.startswith(("__", "_abc"))
                )


def _digest(value: Any, modules: Mapping[str, Module]) -> bytes:
    digest, waiting = blake2b(digest_size=8), [(value, 0)]
    for _ in range(_MOST_PARTS):
        if not waiting:
            break
        value, depth = waiting.pop()
        text, parts = _opened(value, modules)
        digest.update(f"{text}\0{len(parts)}\0".encode(errors="replace"))
        waiting += [(part, depth + 1) for part in parts] if depth < _DEEPEST else ()
    return digest.digest()


def _opened(value: Any, modules: Mapping[str, Module]) -> tuple[str, list[Any]]:
    """Return what a value is, and what it holds. Another library's object is known by its type."""
    kind = type(value)
    home = str(kind.__module__)
    if isinstance(value, _SCALARS) or home in _TEXTUAL:
        return hex(value) if kind is int else repr(value), []
    if isinstance(value, dict):
        return "dict", [part for pair in list(value.items()) for part in pair]
    if isinstance(value, list | tuple):
        return kind.__name__, list(value)
    if isinstance(value, set | frozenset):
        return "set", sorted((item for item in value if isinstance(item, _SCALARS)), key=repr)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}", []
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
    if hasattr(kind, "__tallymark_settings__"):
        return kind.__name__, [getattr(value, "_arguments", None) or value.__tallymark_settings__()]
    is_ours = home.startswith("tallymark.agents.")
    if is_ours or home in modules or home in _RECORDS or hasattr(kind, "model_fields"):
        slots = [
            getattr(value, name, None) for name in getattr(kind, "__slots__", ()) if name[0] != "_"
        ]
        return kind.__name__, [dict(getattr(value, "__dict__", {})), slots]
    return f"{home}.{kind.__qualname__}", []


def _function_parts(function: FunctionType, modules: Mapping[str, Module]) -> list[Any]:
    if (module := modules.get(function.__globals__.get("__name__", ""))) is None:
        return [function.__wrapped__] if hasattr(function, "__wrapped__") else []
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            parts.append(cell.cell_contents)
    return [*parts, function.__code__ if module.has_own_code else None]
