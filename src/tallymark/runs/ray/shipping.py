"""Packs a run for its workers, in one of two ways that are exact, or refuses it.

What the user gave as a reference is built afresh by each worker, from the same source. Anything
else is copied whole by cloudpickle, with the globals that it uses as they are now.
"""

import dis
import io
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import CodeType
from typing import Any

from msgspec import Struct

from tallymark.agents.under_test import AgentUnderTest
from tallymark.core import references
from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError
from tallymark.core.pricing import Rates, current_rates, rate_overrides
from tallymark.core.scope import RunScope, inside
from tallymark.identity.hashing import CACHED_FUNCTION, hash_of_code
from tallymark.identity.source import is_own_file, is_own_module
from tallymark.runs.ray.joining import ray_module
from tallymark.runs.ray.modules import Module, own_modules
from tallymark.runs.request import RunRequest
from tallymark.scorers.base import Scorer
from tallymark.tracing import switch
from tallymark.tracing.privacy import Privacy

USE_A_REFERENCE = 'Give it as a reference, such as "agent.py:answer", with any settings as params.'


class WorkerSetup(Struct, kw_only=True):
    """A run, as far as a worker has to know it."""

    agent: AgentUnderTest | None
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
    """A pickled `WorkerSetup`, and the code that it may refer to."""

    setup: bytes
    modules: dict[str, Module]
    has_references: bool
    folder: str
    search_path: list[str]
    arguments: list[str]
    environment: dict[str, str | None] = {}
    """Variables to set; or, with `None`, to remove."""


def pack(request: RunRequest, scorers: Sequence[Scorer], scope: RunScope) -> Shipment:
    """Pack a run. What cannot be sent whole is refused, with the name of the part that it is."""
    agent, options, modules = request.agent, request.options, own_modules()
    with inside(scope):
        rates = (rate_overrides(), current_rates())
    setup = WorkerSetup(
        agent=agent,
        scorers=scorers,
        keywords=request.keywords,
        judge=scope.judge,
        timeout=options["timeout"],
        rates=rates,
        tracing=switch.setting(),
        has_budget=scope.budget is not None,
        has_cache=options["cache"] and options["persist"],
        keeps_traces=scope.keeps_traces,
    )
    parts: dict[str, Any] = {f"The agent {agent.name}": agent} if agent else {}
    parts |= {f"The scorer {scorer.name}": scorer for scorer in scorers}
    parts |= {f"The keyword {name}": value for name, value in request.keywords.items()}
    parts |= {"The judge": setup.judge, "The redact function": setup.tracing, "The run": setup}
    for what, part in parts.items():
        try:
            packed, has_references = _pickled(part, modules)
        except Exception as error:
            cause = describe_error(error)[0]
            raise UsageError(
                f"{what} cannot be copied to Ray's workers ({cause}). {USE_A_REFERENCE}"
            ) from None
    folders = list(map(os.path.abspath, sys.path))
    return Shipment(packed, modules, has_references, os.getcwd(), folders, sys.argv)


def _pickled(whole: Any, modules: Mapping[str, Module]) -> tuple[bytes, bool]:
    """Return a value pickled, and whether any of it goes as a reference."""
    cloudpickle, used = ray_module().cloudpickle, []

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if place := references.places.get(id(value)):
                used.append(place)
                is_fresh = references.is_only_importer or place.imported_before.isdisjoint(modules)
                state = None if is_fresh else hash_of_code(value, "state")
                return _build, (place.module, place.attribute, state)
            _check_copy(value, modules)
            return super().reducer_override(value)

    copied = {name for name in modules if name in sys.modules}
    copied -= cloudpickle.list_registry_pickle_by_value()
    for name in copied:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        Pickler(file := io.BytesIO()).dump(whole)
    finally:
        for name in copied:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return file.getvalue(), bool(used)


def _check_copy(value: Any, modules: Mapping[str, Module]) -> None:
    """Refuse what a worker would import for itself, and so get in another state than ours."""
    if type(value).__module__ == "unittest.mock":
        raise TypeError("it holds a mock")
    if type(value) is CACHED_FUNCTION and is_own_module(value.__module__):
        raise TypeError(f"{value.__name__} has a cache")
    if isinstance(value, CodeType) and is_own_file(value.co_filename):
        for step in dis.get_instructions(value):
            if step.opname == "IMPORT_NAME" and (step.argval in modules or not step.argval):
                raise TypeError(f"{value.co_name} imports {step.argval or 'a module'} as it runs")


def _build(module: str, attribute: str, state: str | None) -> Any:
    """On a worker, make what a reference names. `state` is the hash that it has on the driver."""
    built: Any = import_module(module)
    for step in attribute.split("."):
        built = built[int(step)] if step.isdecimal() else getattr(built, step)
    if state is not None and state != hash_of_code(built, "state"):
        raise UsageError(
            f"{module}:{attribute} is not as it is on the driver: a global or a cache that it "
            "uses, or its file, has changed since it was imported. Pass settings as params, and "
            "start from a process that has not imported or run the module."
        )
    return built
