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
from types import ModuleType
from typing import Any

from msgspec import Struct

from tallymark.cluster.digests import CACHED, OwnCode, digest_of
from tallymark.cluster.settings import Path, Setting, fill_cache, put, settings_of


class Module(Struct):
    """One of the user's modules. With no `path`, it is a package without an `__init__.py`."""

    path: str | None
    source: bytes
    folders: list[str] | None
    is_as_written: bool = True
    digests: dict[str, bytes] = {}
    """Of its globals, and of its classes' attributes."""
    settings: dict[Path, Setting] = {}


def own_modules() -> tuple[dict[str, Module], dict[Path, Any]]:
    """Return the imported modules that are not installed packages, and the values in them."""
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
    values, code = dict[Path, Any](), _own_code(found)
    for name, own in found.items():
        for key, value in _globals(name):
            values[name, key], own.digests[key] = value, digest_of(value, code)
        for place, setting, value in _settings(name, code):
            values[place], own.settings[place] = value, setting
    for name in list(found):
        while name := name.rpartition(".")[0]:
            if not getattr(parent := sys.modules.get(name), "__file__", None):
                found.setdefault(name, Module(None, b"", list(getattr(parent, "__path__", ()))))
    return found, values


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the driver's code, even where a node has an older copy of it."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules, self._imported = modules, list[str]()
        self._code = _own_code(modules)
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

    def get_data(self, path: str) -> bytes:
        """Let `pkgutil` read a package's data."""
        with open(path, "rb") as file:
            return file.read()

    def get_resource_reader(self, name: str) -> Any:
        """Let `importlib.resources` do so too."""
        module = self._modules[name]
        path = module.path or os.path.join(*(module.folders or [])[:1], "__init__.py")
        return importlib.machinery.SourceFileLoader(name, path).get_resource_reader(name)

    def exec_module(self, module: ModuleType) -> None:
        name, shipped = module.__name__, self._modules[module.__name__]
        exec(compile(shipped.source, shipped.path or "", "exec", dont_inherit=True), vars(module))
        if self.is_working and (found := self._differences(name) or self._other_settings(name)):
            raise ImportError(
                f"{written(found[0])} has another value on the driver. To have that sent to Ray's "
                f"workers, import {name} at the top of the agent's module."
            )
        self._imported.append(name)

    def differences(self) -> list[Path]:
        """Return the globals that are not as the driver has them; if all are, such settings."""
        found = [place for name in self._imported for place in self._differences(name)]
        return found or [place for name in self._imported for place in self._other_settings(name)]

    def take(self, values: Mapping[Path, Any]) -> None:
        """Put in the driver's values."""
        for place, value in values.items():
            if len(place) > 2:
                put(place, value)
            else:
                _set_global(str(place[0]), str(place[1]), value)
        if any(len(place) == 2 for place in values):  # what was cached at import may be stale
            for name in self._imported:
                for _, value in _globals(name):
                    if type(value) is CACHED:
                        value.cache_clear()

    def _differences(self, name: str) -> list[Path]:
        own = {key: digest_of(value, self._code) for key, value in _globals(name)}
        digests = self._modules[name].digests
        return [(name, key) for key, digest in digests.items() if own.get(key) != digest]

    def _other_settings(self, name: str) -> list[Path]:
        for place in (wanted := self._modules[name].settings):
            fill_cache(place)
        own = {place: setting for place, setting, _ in _settings(name, self._code)}
        found = {place: None for place in wanted if wanted[place].differs_from(own.get(place))}
        return [one for one in found if not any(one[:end] in found for end in range(len(one)))]


def written(place: Path) -> str:
    """Return a place as a message names it."""
    return ".".join(map(str, place)).replace(".()", "()")


def _own_code(modules: Mapping[str, Module]) -> OwnCode:
    return {name: module.is_as_written for name, module in modules.items() if module.path}


def _settings(name: str, code: OwnCode) -> Iterator[tuple[Path, Setting, Any]]:
    for key, value in _globals(name):
        if not isinstance(vars(sys.modules[name]).get(key), ContextVar):
            yield from settings_of((name, *key.split(".")), value, code)


def _set_global(name: str, dotted: str, value: Any) -> None:
    owner_name, _, key = dotted.rpartition(".")
    owner = getattr(sys.modules[name], owner_name) if owner_name else sys.modules[name]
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
