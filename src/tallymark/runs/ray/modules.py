"""The source of the user's own modules, which a worker imports in place of any copy on its node."""

import importlib.abc
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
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


class Importer(importlib.abc.MetaPathFinder):
    """Imports the driver's source. If `refusal` is set, it raises that instead."""

    def __init__(self, modules: Mapping[str, Module], refusal: str | None) -> None:
        self._modules, self._refusal = modules, refusal

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (module := self._modules.get(name)) is None:
            return None
        if self._refusal and module.path:
            raise RuntimeError(f"a copy of the agent cannot import {name}. {self._refusal}")
        path = module.path or os.path.join(*(module.folders or [])[:1], "__init__.py")
        loader = _Loader(name, path)
        loader.source = module.source
        return spec_from_file_location(
            name, path, loader=loader, submodule_search_locations=module.folders
        )


class _Loader(SourceFileLoader):
    """Loads a module from the driver's source, and a package's data from this node's files."""

    source: bytes

    def get_data(self, path: str) -> bytes:
        return self.source if path == self.path else super().get_data(path)

    def get_code(self, name: str) -> CodeType:
        return self.source_to_code(self.source, self.path)
