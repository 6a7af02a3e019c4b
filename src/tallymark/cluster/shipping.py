"""What a worker needs in order to be like the driver, and how it gets there."""

import importlib.abc
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from msgspec import Struct

from tallymark.cluster.joining import ray_module
from tallymark.core.errors import UsageError
from tallymark.core.scope import RunScope, inside
from tallymark.core.scorer import Scorer
from tallymark.core.secrets import describe_error
from tallymark.core.values import encode, is_plain, too_deep
from tallymark.engine.agent import Agent
from tallymark.models.pricing import Rates, current_rates, rate_overrides
from tallymark.tracing import switch
from tallymark.tracing.privacy import Privacy

_MOST_SETTING_BYTES = 2**20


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


class Module(Struct):
    """One of the user's own modules, and the plain values that its public names have now."""

    path: str | None
    source: bytes
    folders: list[str] | None
    settings: dict[str, Any]


class Shipment(Struct):
    """Cargo, and the code that it may refer to. Installed packages are not shipped."""

    cargo: bytes
    modules: dict[str, Module]
    folder: str
    search_path: list[str]
    environment: dict[str, str] | None = None

    def unpack(self) -> Cargo:
        """Make this process like the driver, and load the agent and the scorers."""
        os.environ.update(self.environment or {})
        with suppress(OSError):  # another machine need not have it
            os.chdir(self.folder)
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        sys.meta_path.insert(0, _Importer(self.modules))
        cargo: Cargo = pickle.loads(self.cargo)
        return cargo


def pack(
    agent: Agent | None,
    scorers: Sequence[Scorer],
    keywords: Mapping[str, Any],
    timeout: float | None,
    scope: RunScope,
    has_cache: bool,
) -> Shipment:
    """Return what each worker is sent; or refuse what cannot be, saying which part it is."""
    with inside(scope):
        cargo = Cargo(
            agent=agent,
            scorers=scorers,
            keywords=keywords,
            judge=scope.judge,
            timeout=timeout,
            rates=(rate_overrides(), current_rates()),
            tracing=switch.setting(),
            has_budget=scope.budget is not None,
            has_cache=has_cache,
            keeps_traces=scope.keeps_traces,
        )
    packed = _pickled(cargo)
    return Shipment(packed, _own_modules(), os.getcwd(), list(map(os.path.abspath, sys.path)))


def _pickled(cargo: Cargo) -> bytes:
    dumps: Callable[[Any], bytes] = ray_module().cloudpickle.dumps
    try:
        return dumps(cargo)
    except Exception:
        parts = {f"The agent {cargo.agent.name}": cargo.agent} if cargo.agent else dict[str, Any]()
        parts |= {f"The scorer {scorer.name}": scorer for scorer in cargo.scorers}
        parts |= {f"The keyword {name}": value for name, value in cargo.keywords.items()}
        parts |= {"The judge": cargo.judge, "The redact function": cargo.tracing}
        for what, part in parts.items():
            try:
                dumps(part)
            except Exception as error:
                raise UsageError(
                    f"{what} cannot be sent to Ray's workers ({describe_error(error)[0]}). Make it "
                    "a function in a module of its own, which each worker then imports; locks, "
                    "connections and clients can be that module's globals."
                ) from None
        raise


def _own_modules() -> dict[str, Module]:
    installed = os.path.dirname(os.__file__) + os.sep
    found = {}
    for name, module in list(sys.modules.items()):
        held = vars(module) if type(module) is ModuleType else {}
        path, top = held.get("__file__"), name.partition(".")[0]
        if not isinstance(path, str) or not path.endswith(".py") or path.startswith(installed):
            continue
        if top in ("__main__", "__mp_main__", "tallymark") or "-packages" + os.sep in path:
            continue
        with suppress(OSError), open(path, "rb") as file:
            folders = list(held["__path__"]) if "__path__" in held else None
            found[name] = Module(path, file.read(), folders, _settings(held))
    for name in list(found):
        while name := name.rpartition(".")[0]:  # a package with no `__init__.py`
            if not getattr(parent := sys.modules.get(name), "__file__", None):
                found.setdefault(name, Module(None, b"", list(getattr(parent, "__path__", ())), {}))
    return found


def _settings(held: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(held.items())
        if name[0] != "_"
        and not too_deep(value)
        and is_plain(value)
        and len(encode(value)) < _MOST_SETTING_BYTES
    }


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the driver's code, even where a node has an older copy of it."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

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
        shipped, held = self._modules[module.__name__], vars(module)
        exec(compile(shipped.source, shipped.path or "", "exec", dont_inherit=True), held)
        # Else `agent.PROMPT = ...` on the driver would have the old prompt evaluated.
        for name, value in shipped.settings.items():
            if type(value) is dict and type(own := held.get(name)) is dict and own != value:
                own.clear()  # in place, as other objects may refer to it
                own.update(value)
            elif type(value) is list and type(own := held.get(name)) is list:
                own[:] = value
            elif type(value) is not dict or type(held.get(name)) is not dict:
                held[name] = value
