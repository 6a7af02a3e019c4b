"""What code deep inside an agent or a scorer can know of the trial and the run around it."""

import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.records import CaseResult, Measured
from tallymark.core.usage import ModelCall


class Cache(Protocol):
    """Judges' replies, by a hash of all that was asked."""

    async def get(self, key: str) -> str | None:
        """Return a reply that has not expired."""

    def put(self, key: str, reply: str) -> None:
        """Keep a reply."""


class Budget:
    """Counts what a run spends, and says when that must end."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.exhausted: str | None = None
        """Why no more cases may start."""
        self._spent = self._dearest_answer = 0.0
        self._lock = threading.Lock()
        self._warned = False

    def spend(self, cost: float | None, spender: str) -> None:
        """Count an amount. One that is unknown cannot be kept under any limit."""
        with self._lock:
            self._spent += cost or 0.0
            if cost is None:
                self.exhausted = self.exhausted or unpriced(spender)
            elif self._spent >= self.limit * (1 - 1e-9) and self._spent > 0:
                self.exhausted = self.exhausted or f"it has spent its limit of ${self.limit:g}"

    def note_result(self, result: CaseResult) -> None:
        """Track the highest answer cost, and charge it for a timeout with no recorded calls."""
        if result.error is None and (cost := result.cost) is not None:
            self._dearest_answer = max(self._dearest_answer, cost)
        elif result.error and "Timeout" in result.error.partition(":")[0] and not result.calls:
            self.spend_on_lost_answers(1)

    def spend_on_lost_answers(self, number: int) -> None:
        """Charge for agent calls that never returned, each at the highest answer cost so far."""
        self.spend(number * self._dearest_answer, "the agent")

    def note_silent_agent(self) -> None:
        """Warn once that the agent reports no cost, so the cost limit cannot count its spending."""
        if not self._warned:
            self._warned = True
            logging.getLogger("tallymark").warning(
                "The agent reports no cost, so the limit on cost cannot price what it spends. "
                "Call its model through LLMClient, or return an AgentResult with a cost."
            )


def unpriced(spender: str) -> str:
    """Return a message that an unknown price prevents enforcing the cost limit, with a remedy."""
    remedy = "give its model a rate with set_rate_overrides() or in models.json"
    if spender.startswith("function:"):
        remedy = "have the function return an LLMResponse whose usage has a cost"
    return f"the limit on cost cannot be kept, as the price of {spender} is unknown; {remedy}"


class RunScope(Struct):
    """What all trials of a run share."""

    judge: Any = None
    """The client for judges that were given none."""
    db: Any = None
    budget: Budget | None = None
    cache: Cache | None = None
    shared: dict[Any, Any] = {}
    """Work that is done once for the whole run."""
    has_strays: bool = False
    """Whether a call was made that may be the agent's, but belongs to no trial."""
    keeps_traces: bool = True
    run_id: str | None = None
    """The stored run that the traces belong to."""
    has_stray_spans: bool = False
    """Whether a tool or a retriever was traced outside any trial."""
    agree: Callable[[str, str], Awaitable[str]] | None = None
    """Where a run has several processes: returns the first text that any gave for a key."""
    first_repeat: int = 0
    """Is added to each trial's number, so that a test's rerun is judged anew."""


class TrialContext(Struct):
    """One trial's model calls."""

    run: RunScope
    repeat: int = 0
    scoring: bool = False
    calls: list[ModelCall] = []
    shared: dict[Any, Any] = {}
    """Work that several scorers need, and is done once."""
    requested: list[Any] | None = None
    """The tool calls that the agent's models asked for, if they were offered any tool."""
    spans: list[Any] | None = None
    """The agent's spans, as `Step`s, if it is traced."""
    replies: list[Any] = []
    """Each `LLMResponse` that the agent got, and has not itself checked for being finished."""
    system_prompts: set[str] = set()
    """Those that the agent gave its models."""
    unanswered: set[Callable[[], None]] = set()
    """A callback for each pending request, which charges its estimate if no reply arrives."""
    so_far: Measured | None = None
    """The measurements to keep if the agent raises an exception."""

    is_abandoned: bool = False
    """Whether the trial has timed out. Its thread may go on, but may call no model."""

    def give_up(self) -> None:
        """Mark the trial as abandoned, and charge the estimated cost of its pending requests."""
        self.is_abandoned = True
        for charge in self.unanswered.copy():
            charge()


LIVE_RUNS: dict[int, RunScope] = {}


current_trial: ContextVar[TrialContext | None] = ContextVar("trial_context", default=None)
_watcher: ContextVar[list[ModelCall] | None] = ContextVar("watcher", default=None)


@contextmanager
def inside(run: RunScope) -> Iterator[TrialContext]:
    """Let scorers see a run's settings before it has any trial."""
    token = current_trial.set(trial_context := TrialContext(run))
    try:
        yield trial_context
    finally:
        current_trial.reset(token)


@contextmanager
def on_the_judges_account() -> Iterator[None]:
    """Attribute the model calls in the block to the judges, and let them use the judge cache."""
    trial_context = current_trial.get()
    token = current_trial.set(trial_context and replace(trial_context, scoring=True))
    try:
        yield
    finally:
        current_trial.reset(token)


@contextmanager
def watching_calls() -> Iterator[list[ModelCall]]:
    """Collect the calls that the enclosed code makes."""
    calls: list[ModelCall] = []
    token = _watcher.set(calls)
    try:
        yield calls
    finally:
        _watcher.reset(token)
        if (outer := _watcher.get()) is not None:
            outer += calls


def record(call: ModelCall) -> ModelCall:
    """Charge a call to the current trial, if there is one."""
    if (watched := _watcher.get()) is not None:
        watched.append(call)
    if (trial_context := current_trial.get()) is not None:
        trial_context.calls.append(replace(call, judge=trial_context.scoring))
        # An agent may yet report the cost of a call that we cannot price.
        if trial_context.run.budget and (trial_context.scoring or call.cost is not None):
            trial_context.run.budget.spend(call.cost, call.model)
    else:
        for run in list(LIVE_RUNS.values()):
            note_stray_call(run, call.model, call.cost)
    return call


@contextmanager
def awaiting_reply(estimate: Callable[[], ModelCall]) -> Iterator[Callable[[], None]]:
    """Wrap a request that is billed whether or not its reply arrives.

    Yields a function that charges the request's estimated cost. The estimate is also charged if the
    trial times out first, but never more than once.
    """
    trial_context, context, uncharged = current_trial.get(), copy_context(), [estimate]

    def charge() -> None:
        with suppress(IndexError):
            context.run(_record_estimate, uncharged.pop())

    unanswered = set() if trial_context is None else trial_context.unanswered
    unanswered.add(charge)
    try:
        yield charge
    finally:
        unanswered.discard(charge)


def _record_estimate(estimate: Callable[[], ModelCall]) -> None:
    record(estimate())


def note_stray_call(run: RunScope, model: str, cost: float | None) -> None:
    """Count a call that was made during a run, and outside any of its trials."""
    if not run.has_strays:
        run.has_strays = True
        logging.getLogger("tallymark").warning(
            "A call to %s belongs to no case, so the agent's cost counts as unknown. If the agent "
            "starts threads, run their work in contextvars.copy_context().",
            model,
        )
    if run.budget:
        run.budget.spend(cost, model)


def settle_agent_cost(trial_context: TrialContext, measured: Measured) -> None:
    """Fill in what the agent did not report from the calls that it was seen to make."""
    calls = [call for call in trial_context.calls if not call.judge]
    budget = trial_context.run.budget
    counted = sum(call.cost or 0.0 for call in calls)
    if trial_context.requested is not None and "tool_calls" not in measured:
        measured["tool_calls"] = trial_context.requested
    if calls:
        measured.setdefault("tokens_used", sum(c.input_tokens + c.output_tokens for c in calls))
        if not measured.get("cost_known"):
            known = "cost" not in measured and all(call.cost is not None for call in calls)
            measured["cost_known"] = known
            if known:
                measured["cost"] = counted
            if known and trial_context.run.has_strays:  # the budget has counted those already
                measured["cost_known"] = False
                return
    if budget is None:
        return
    if "cost_known" not in measured:
        budget.note_silent_agent()
    elif measured["cost_known"]:
        budget.spend(max(0.0, measured["cost"] - counted), "the agent")
    else:
        budget.spend(None, next((call.model for call in calls if call.cost is None), "the agent"))
