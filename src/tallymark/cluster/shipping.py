"""What a worker needs in order to be like the driver, and how it gets there."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.cluster.joining import ray_module
from tallymark.cluster.modules import Module, Place, own_modules
from tallymark.core.errors import UsageError
from tallymark.core.scope import RunScope, inside
from tallymark.core.scorer import Scorer
from tallymark.core.secrets import describe_error
from tallymark.engine.agent import Agent
from tallymark.models.pricing import Rates, current_rates, rate_overrides
from tallymark.tracing import switch
from tallymark.tracing.privacy import Privacy

_MAKE_A_MODULE = (
    "Make it a function in a module of its own, which each worker then imports; locks, connections "
    "and clients can be that module's globals."
)
_SET_AT_IMPORT = "It has changed since the module was imported; give it its value at import."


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
        packed = _pickled(cargo, parts, _MAKE_A_MODULE)
        modules, self._globals = own_modules()
        self.shipment = Shipment(packed, modules, os.getcwd(), list(map(os.path.abspath, sys.path)))

    def globals_at(self, places: Sequence[Place]) -> bytes:
        """Return some of the driver's globals, pickled together so that they share what they do."""
        values = {place: self._globals[place] for place in places}
        parts = {f"The global {'.'.join(place)}": value for place, value in values.items()}
        return _pickled(values, parts, _SET_AT_IMPORT)


def _pickled(whole: Any, parts: Mapping[str, Any], remedy: str) -> bytes:
    dumps: Callable[[Any], bytes] = ray_module().cloudpickle.dumps
    try:
        return dumps(whole)
    except Exception:
        for what, part in parts.items():
            try:
                dumps(part)
            except Exception as error:
                cause = describe_error(error)[0]
                message = f"{what} cannot be sent to Ray's workers ({cause}). {remedy}"
                raise UsageError(message) from None
        raise
