"""The source of the user's own modules, which a worker imports in place of any copy on its node."""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from msgspec import Struct

from tallymark.identity.source import is_own_file


class Module(Struct):
    """One of the user's modules. With no `path`, it is a package without an `__init__.py`."""

    path: str | None
    source: bytes
    folders: list[str] | None


def own_modules() -> dict[str, Module]:
    """Return the modules that have been imported, and are not installed packages."""
    found = {}
    for name, module in list(sys.modules.items()):
        held = vars(module) if type(module) is ModuleType else {}
        path = held.get("__file__") or ""
        if is_own_file(path) and path.endswith(".py") and name not in ("__main__", "__mp_main__"):
            with suppress(OSError), open(path, "rb") as file:
                folders = list(held["__path__"]) if "__path__" in held else None
                found[name] = Module(path, file.read(), folders)
    for name in list(found):
        while name := name.rpartition(".")[0]:
            if not getattr(parent := sys.modules.get(name), "__file__", None):
                found.setdefault(name, Module(None, b"", list(getattr(parent, "__path__", ()))))
    return found


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the driver's source. If `refusal` is set, it raises that instead."""

    def __init__(self, modules: Mapping[str, Module], refusal: str | None) -> None:
        self._modules, self._refusal = modules, refusal

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (module := self._modules.get(name)) is None:
            return None
        if self._refusal and module.path:
            raise RuntimeError(f"a copy of the agent cannot import {name}. {self._refusal}")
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
        shipped = self._modules[module.__name__]
        exec(compile(shipped.source, shipped.path or "", "exec", dont_inherit=True), vars(module))
