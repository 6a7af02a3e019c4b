"""Tallymark: evaluate LLM agents, and know whether to trust the answer."""

import os
import re
from importlib import import_module

from tallymark.core.version import __version__ as __version__

# `__init__.pyi` lists the public names, for editors and for this. Each is imported on first use, so
# a program pays only for what it touches.
with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as _stub:
    _HOMES = {n: m for m, n in re.findall(r"from (\S+) import \(?\s*([A-Za-z]\w*)", _stub.read())}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tallymark' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
