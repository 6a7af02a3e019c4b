"""The options that every workflow takes."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, get_args

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.run import check_run_name
from tallymark.core.scope import Budget, RunScope
from tallymark.core.settings import amount, whole
from tallymark.store.cache import DEFAULT_DAYS
from tallymark.store.database import Location
from tallymark.store.runs import Store

Backend = Literal["local", "ray"]

MAX_CONCURRENCY = 10_000


class Options(Struct, kw_only=True):
    """How a run is carried out. `evaluate()` describes each of these."""

    concurrency: int = 1
    run_name: str | None = None
    persist: bool = True
    db: Location = None
    resume: str | None = None
    progress: bool | None = False
    judge: Any = None
    cache: bool = True
    cache_days: float = DEFAULT_DAYS
    check_judges: bool = True
    max_cost_usd: float | None = None
    timeout: float | None = None
    backend: Backend = "local"
    host: Callable[[], Store] | None = None
    """Set if the cases are only part of a run that is kept elsewhere: opens that run's store."""
    host_run_id: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the options from a workflow's arguments, which spell them out for its users."""
        return cls(**{name: arguments[name] for name in cls.__struct_fields__ if name in arguments})

    def __post_init__(self) -> None:
        if self.backend not in get_args(Backend):
            raise UsageError(f'backend is "local" or "ray", not {self.backend!r}.')
        self.concurrency = whole("concurrency", self.concurrency, MAX_CONCURRENCY)
        self.cache_days = amount("cache_days", self.cache_days)
        if self.timeout is not None:
            if not (seconds := amount("timeout", self.timeout)):
                raise UsageError("timeout must be more than 0 seconds; inf waits for ever.")
            self.timeout = None if seconds == float("inf") else seconds
        if self.max_cost_usd is not None:
            self.max_cost_usd = amount("max_cost_usd", self.max_cost_usd)
            if not self.max_cost_usd:
                raise UsageError("max_cost_usd must be more than 0: cases under way are paid for.")
        check_run_name(self.run_name)
        if self.resume is not None and not self.persist:
            raise UsageError("Only a stored run can be resumed, so persist must be on.")

    def store(self) -> Store:
        """Open the store that the run goes into."""
        if not self.persist:
            return Store.temporary()
        return Store.open(self.db) if self.resume is None else Store.existing(self.db)

    def scope(self) -> RunScope:
        """Return what the run's trials will share."""
        budget = None if self.max_cost_usd is None else Budget(self.max_cost_usd)
        scope = RunScope(None, self.db, budget, keeps_traces=self.persist or bool(self.host))
        if self.judge is not None:
            from tallymark.models.client import as_client

            scope.judge = as_client(self.judge)
        return scope
