"""What a worker needs in order to be like the driver, and how it gets there."""

import io
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.cluster.digests import CACHED
from tallymark.cluster.joining import ray_module
from tallymark.cluster.modules import Module, own_modules, written
from tallymark.cluster.settings import Path, is_mock
from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError
from tallymark.core.scope import RunScope, inside
from tallymark.core.scorer import Scorer
from tallymark.engine.agent import Agent
from tallymark.models.pricing import Rates, current_rates, rate_overrides
from tallymark.tracing import switch
from tallymark.tracing.privacy import Privacy

_MAKE_A_MODULE = (
    "Make it a function in a module of its own, which each worker then imports; locks, connections "
    "and clients can be that module's globals."
)
_SET_AT_IMPORT = (
    "It has changed since the module was imported. Give it its value at import; or, to make it on "
    "first use, return it from a function that has @functools.cache."
)


class _Unsendable(Exception):
    """Its arguments are the cause, and the remedy."""


class Cargo(Struct, kw_only=True):
    """A run, as far as a worker has to know it."""

    agent: Agent | None
    scorers: Sequence[Scorer]
    keywords: Mapping[str, Any]
    judge: Any
    timeout: float | None
    rates: tuple[Rates, Rates]
    """The overrides of prices, and the catalog."""
    tracing: Privacy | bool
    """What `enable_tracing` was given; else whether our own spans are made."""
    has_budget: bool
    has_cache: bool
    keeps_traces: bool


class Shipment(Struct):
    """Pickled cargo, and the code that it may refer to. Installed packages are not shipped."""

    cargo: bytes
    modules: dict[str, Module]
    folder: str
    search_path: list[str]
    arguments: list[str]
    environment: dict[str, str | None] = {}
    """Variables to set; or, with `None`, to remove."""


class Shipper:
    """Packs a run. What cannot be sent is refused, with the name of the part that it is."""

    def __init__(
        self,
        agent: Agent | None,
        scorers: Sequence[Scorer],
        keywords: Mapping[str, Any],
        timeout: float | None,
        scope: RunScope,
        has_cache: bool,
    ) -> None:
        with inside(scope):
            rates = (rate_overrides(), current_rates())
        cargo = Cargo(
            agent=agent,
            scorers=scorers,
            keywords=keywords,
            judge=scope.judge,
            timeout=timeout,
            rates=rates,
            tracing=switch.setting(),
            has_budget=scope.budget is not None,
            has_cache=has_cache,
            keeps_traces=scope.keeps_traces,
        )
        parts: dict[str, Any] = {f"The agent {agent.name}": agent} if agent else {}
        parts |= {f"The scorer {scorer.name}": scorer for scorer in scorers}
        parts |= {f"The keyword {name}": value for name, value in keywords.items()}
        parts |= {"The judge": cargo.judge, "The redact function": cargo.tracing}
        modules, self._globals = own_modules()
        try:
            packed = _pickled(cargo, parts, _MAKE_A_MODULE, {})
        except UsageError:  # a worker has an object of its own for each global
            packed = _pickled(cargo, parts, _MAKE_A_MODULE, _named_objects(self._globals))
        folders = list(map(os.path.abspath, sys.path))
        self.shipment = Shipment(packed, modules, os.getcwd(), folders, sys.argv)

    def globals_at(self, places: Sequence[Path]) -> bytes:
        """Return some of the driver's globals, pickled together so that they share what they do."""
        values = {place: self._globals[place] for place in places}
        parts = {f"The global {written(place)}": value for place, value in values.items()}
        return _pickled(values, parts, _SET_AT_IMPORT, {})


def _named_objects(values: Mapping[Path, Any]) -> dict[int, str]:
    """Return the names of the globals that cannot be copied, by their ids."""
    names = {}
    for place, value in values.items():
        if len(place) == 2 and id(value) not in names:
            name = "{}:{}".format(*place)
            try:
                _dumps(value, {})
            except Exception:
                if pkgutil.resolve_name(name) is value:  # not so in a context variable
                    names[id(value)] = name
    return names


def _dumps(whole: Any, names: Mapping[int, str]) -> bytes:
    class Pickler(ray_module().cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if is_mock(value):
                raise _Unsendable("it holds a mock", "Use a plain function in its place.")
            if type(value) is CACHED and value.__module__ == "__main__":
                raise _Unsendable(
                    f"{value.__name__} has a cache", "Move that from the main script to a module."
                )
            if id(value) in names:
                return pkgutil.resolve_name, (names[id(value)],)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(whole)
    return file.getvalue()


def _pickled(whole: Any, parts: Mapping[str, Any], remedy: str, names: Mapping[int, str]) -> bytes:
    try:
        return _dumps(whole, names)
    except Exception:
        for what, part in parts.items():
            try:
                _dumps(part, names)
            except Exception as error:
                is_known = isinstance(error, _Unsendable)
                cause, remedy = error.args if is_known else (describe_error(error)[0], remedy)
                message = f"{what} cannot be sent to Ray's workers ({cause}). {remedy}"
                raise UsageError(message) from None
        raise
