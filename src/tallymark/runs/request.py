"""What a run is asked to do. Python, the command line, pytest and Ray all start from this."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from tallymark.agents.under_test import AgentUnderTest
from tallymark.analysis.trust import Rules
from tallymark.core.run import DatasetInfo, Experiment, Gated
from tallymark.core.scope import Budget, RunScope
from tallymark.runs.engine.trials import Trial
from tallymark.runs.options import Options
from tallymark.scorers.base import Scorer
from tallymark.store.runs import Store


class RunRequest(Struct, kw_only=True):
    """An agent, cases, scorers and options. Making one calls nothing, and writes nothing."""

    kind: str
    agent: AgentUnderTest | None = None
    """With none, the trials' own outputs are scored."""
    dataset: DatasetInfo
    trials: Callable[..., Iterator[Trial]]
    """Yields all trials. If there is an agent, it may be given the positions of some cases."""
    scorers: Sequence[Scorer]
    keywords: dict[str, Any] = {}
    """Fields for the scorers, for every case that has none of its own."""
    options: Options
    rules: Rules = Rules()
    """The gate that the run is made for. With a baseline, cases are run again to settle it."""
    stores_outcome: bool = False
    """Whether the job gives that gate's verdict. The command line does so itself."""
    early_stop: Any = None
    """An `EarlyStop`, if the run may end once its gate is settled."""
    experiment: Experiment | None = None
    source_run: str | None = None
    """The run whose outputs are scored again."""
    doubts: list[str] = []
    """Reasons, known before the run starts, why a gate must report it as invalid."""
    other_changes: list[str] = []
    """The `changes` of the run whose outputs are scored."""
    rejection: Gated | None = None
    """The gate that that run did not pass. Scoring it again does not make it a baseline."""
    store: Store | None = None
    """The store to use in place of the one that the options name."""
    host: Callable[[], Store] | None = None
    """Set if the cases are only part of a run that is kept elsewhere: opens that run's store."""
    host_run_id: str | None = None
    rerun: int = 0
    """The number of this trial among those of the host's case, if it is not the first."""

    def __post_init__(self) -> None:
        given, options = self.options["baseline"], self.options
        if isinstance(given, Rules):  # the command line has found the baseline already
            self.rules = given
        elif given is not None:
            from tallymark.runs.baselines import check_baseline, with_baseline

            rules = Rules(tolerance=options["baseline_tolerance"])
            resumed = (
                None
                if options["resume"] is None
                else self.open_store().run_to_resume(options["resume"])
            )
            self.rules = with_baseline(rules, given, options["db"], resumed)  # type: ignore[arg-type]
            check_baseline(self.rules, resumed)
            self.stores_outcome = True

    def open_store(self) -> Store:
        """Open the store that the run goes into."""
        options = self.options
        if self.store is not None or not options["persist"]:
            return self.store or Store.temporary()
        return (Store.open if options["resume"] is None else Store.existing)(options["db"])


def scope_of(options: Options, *, has_host: bool = False) -> RunScope:
    """Return what the trials of a run with these options will share."""
    limit = options["max_cost_usd"]
    budget = None if limit is None else Budget(limit)
    scope = RunScope(None, options["db"], budget, keeps_traces=options["persist"] or has_host)
    if options["judge"] is not None:
        from tallymark.models.client import as_client

        scope.judge = as_client(options["judge"])
    return scope
