"""What is recorded about a run as a whole."""

from typing import Any, Literal

from msgspec import Struct

Status = Literal["running", "finished", "stopped"]

COLLECTED = "pytest"
"""The kind of a run whose cases were not known ahead."""


def is_export(ref: str) -> bool:
    """Tell the path of an exported run from a run's id or name."""
    return ref.lower().endswith((".json", ".jsonl"))


class DatasetInfo(Struct, frozen=True):
    """Which cases were run. The cases themselves are stored with their results."""

    name: str
    size: int
    fingerprint: str


class GitInfo(Struct, frozen=True):
    """The checkout that a run was started in."""

    commit: str
    branch: str | None
    dirty: bool


class Attempt(Struct, frozen=True):
    """One start of a run: the first, or a resume."""

    started_at: float
    agent: str | None
    git: GitInfo | None
    concurrency: int
    timeout: float | None
    version: str


class RunSpec(Struct, frozen=True):
    """What a run is to do. Resuming may change none of it."""

    kind: str
    dataset: DatasetInfo
    scorers: list[dict[str, Any]]
    repeats: int = 1
    keywords: dict[str, Any] = {}
    source_run: str | None = None

    @property
    def scorer_names(self) -> list[str]:
        """The scorers' names, in the order given."""
        return [scorer["name"] for scorer in self.scorers]

    @property
    def trials(self) -> int:
        """How many results the run has once it is whole."""
        return self.dataset.size * self.repeats


class Settled(Struct, frozen=True):
    """The thresholds whose verdict on the whole dataset was known after some of its cases."""

    cases: int
    met: list[str]
    missed: list[str]


class RunInfo(Struct):
    """A run's identity, plan and state. A run whose process was killed stays `running`."""

    id: str
    name: str | None
    status: Status
    spec: RunSpec
    attempts: list[Attempt]
    stop_reason: str | None = None
    ended_at: float | None = None
    settled: Settled | None = None

    @property
    def label(self) -> str:
        """The run as people refer to it."""
        return f"{self.name} ({self.id})" if self.name else self.id

    @property
    def started_at(self) -> float:
        """When the run was first started, in seconds since the epoch."""
        return self.attempts[0].started_at

    @property
    def git(self) -> GitInfo | None:
        """The checkout that the run was first started in."""
        return self.attempts[0].git
