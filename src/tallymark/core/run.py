"""What is recorded about a run as a whole."""

from typing import Any, Literal

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.usage import ModelCall

Status = Literal["running", "finished", "stopped"]

COLLECTED = "pytest"
"""The kind of a run whose cases were not known ahead."""
LATEST = "latest"
PUBLISHED = "platform:"
"""Before the name of a run, a dataset or a scorer, says that it is on the team server."""
MAX_REPEATS = 10_000
MAX_NAME = 500


def check_run_name(name: object) -> None:
    """Refuse a name that a run could not be found by."""
    if name is not None and (not isinstance(name, str) or not name.isprintable() or name == LATEST):
        raise UsageError(f"A run's name is one line of text other than {LATEST!r}, not {name!r}.")
    if isinstance(name, str) and len(name) > MAX_NAME:
        raise UsageError(f"A run's name can have at most {MAX_NAME} characters.")
    if isinstance(name, str) and (is_export(name) or name.startswith(PUBLISHED)):
        raise UsageError(
            f"{name!r} would be taken for a file or a published run. Give the run another name."
        )


def published(ref: str) -> tuple[str, int | None]:
    """Read `platform:NAME` or `platform:NAME@VERSION`."""
    name, at, version = ref.removeprefix(PUBLISHED).partition("@")
    if at and not (version.isascii() and version.isdecimal() and len(version) < 10):
        raise UsageError(f"Write {ref!r} as {PUBLISHED}NAME, or with a version as NAME@3.")
    return name, int(version) if at else None


def is_export(ref: str) -> bool:
    """Tell the path of an exported run from a run's id or name."""
    return ref.lower().endswith((".json", ".jsonl"))


class DatasetInfo(Struct, frozen=True):
    """Which cases were run. The cases themselves are stored with their results."""

    name: str
    size: int
    fingerprint: str
    version: int | None = None
    """Set if the cases came from a team server, where `name` is the dataset's."""
    selection: str | None = None
    """How the cases were chosen, if they may be only a part of a dataset or a suite."""

    @property
    def label(self) -> str:
        """The dataset as people refer to it."""
        return self.name if self.version is None else f"{self.name}@{self.version}"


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
    fields_read: list[str] = []
    """The fields of a case that the scorers use, so that editing one edits the case."""

    @property
    def scorer_names(self) -> list[str]:
        """The scorers' names, in the order given."""
        return [scorer["name"] for scorer in self.scorers]

    def scorer(self, name: str) -> dict[str, Any]:
        """Return what is recorded of one scorer."""
        return self.scorers[self.scorer_names.index(name)]

    @property
    def trials(self) -> int:
        """How many results the run has once it is whole."""
        return self.dataset.size * self.repeats


class Settled(Struct, frozen=True):
    """The thresholds whose verdict on the whole dataset was known after some of its cases."""

    cases: int
    met: list[str]
    missed: list[str]


class JudgeCheck(Struct, frozen=True):
    """What a judge made of some plainly wrong answers."""

    scorer: str
    judge: str
    """The scorer's own name, or that of the part of it which was checked."""
    model: str
    shown: int
    missed: int
    unjudged: int
    example: str
    """One of the answers that it missed."""
    cause: str
    """Why it gave no verdict on one of them."""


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
    failed_tests: int = 0
    """Under a pytest gate, the tests that failed for reasons other than their scores."""
    lost_workers: int = 0
    """On Ray, the workers that died or hung, whose cases were run again."""
    doubts: list[str] = []
    """Further reasons for which a gate on the run is invalid."""
    judge_checks: list[JudgeCheck] = []
    check_calls: list[ModelCall] = []
    """The calls that checking the judges took."""
    awaits_judge_checks: bool = False
    """Set from the start of a run whose judges may need a check, until that is done."""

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
