"""Finds what a reference such as `agent.py:answer` names."""

import importlib
import importlib.util
import os
import re
import sys
from types import ModuleType
from typing import Any, NamedTuple

from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError, suggest

is_only_importer = False
"""Set by the command line, where no program of the user's can have changed a module's globals."""


class Place(NamedTuple):
    """Where a reference has found an object, and which modules had been imported before that."""

    value: Any
    module: str
    attribute: str
    imported_before: frozenset[str]


places: dict[int, Place] = {}
"""By its id, each object that was last given as a reference."""


def load_object(reference: str) -> Any:
    """Return what `path/file.py:name` or `package.module:name` refers to."""
    place, _, attribute = reference.rpartition(":")
    if not place or not attribute:
        raise UsageError(f"Write {reference!r} as file.py:name, or as package.module:name.")
    before = frozenset(sys.modules)
    found: Any = (module := _import(place))
    for step in attribute.split("."):
        if not hasattr(found, step):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise UsageError(f"{place} has nothing named {attribute!r}.{suggest(step, public)}")
        found = getattr(found, step)
    places[id(found)] = Place(found, module.__name__, attribute, before)
    for number, item in enumerate(found if isinstance(found, list | tuple) else ()):
        places[id(item)] = Place(item, module.__name__, f"{attribute}.{number}", before)
    return found


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py") or os.sep in place
    if is_file and not os.path.isfile(place):
        raise UsageError(f"There is no file {place}.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return _import_file(os.path.abspath(place)) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        message, traceback = describe_error(error)
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {place}; for a file, write {place}.py.") from None
        trace = re.sub(r'  File "<frozen importlib.*\n', "", traceback).rstrip()
        raise UsageError(f"Importing {place} failed with {message}\n{trace}") from None


def _import_file(path: str) -> ModuleType:
    """Import a file as a script would see it: with its neighbours and its package in reach."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    while os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if "." in name and all(part.isidentifier() for part in name.split(".")):
        return importlib.import_module(name)
    while name in sys.modules:  # it may be named like a module that is in use, such as json.py
        if getattr(sys.modules[name], "__file__", None) == path:
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]  # or a second try would get half of it
        raise
    return module
