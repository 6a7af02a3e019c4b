"""What the driver and a worker tell each other. They take turns: one order, then one report."""

import msgspec
from msgspec import Struct

from tallymark.core.records import CaseResult
from tallymark.messages.traces.step import Step
from tallymark.runs.engine.trials import Trial

Number = tuple[int, int]
"""A trial's index and repeat."""


class Order(Struct):
    """More trials, how many may be under way at once, and the answers to the last questions."""

    lanes: int
    trials: list[Trial] = []
    answers: list[str | None] = []
    is_alone: bool = False
    """Whether its one trial is suspected of ending its process."""
    stop: bool = False


class WorkerUpdate(Struct):
    """All that has happened on a worker since its last report."""

    results: list[CaseResult] = []
    answered: CaseResult | None = None
    """The result so far of a trial that runs alone, before its scorers begin."""
    unstarted: list[Number] = []
    """Trials that have waited too long here, and are for another worker to take."""
    running: int = 0
    queued: int = 0
    questions: list[tuple[str, str | None]] = []
    """A key to look up in the judge cache; or a key with a text, for all workers to agree on."""
    replies: list[tuple[str, str]] = []
    """For the judge cache."""
    spent: list[tuple[float | None, str]] = []
    has_silent_agent: bool = False
    spans: list[Step] = []
    has_abandoned: bool = False
    """Whether a call has timed out, and may be running still."""
    error: bytes | None = None
    """What has stopped the run, pickled."""


read_order = msgspec.json.Decoder(Order).decode
read_update = msgspec.json.Decoder(WorkerUpdate).decode
