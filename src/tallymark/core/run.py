"""What is recorded about a run as a whole."""

import os
import re
from hashlib import blake2b
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.usage import ModelCall
from tallymark.core.values import encode_sorted, quoted

Status = Literal["running", "finished", "stopped"]

COLLECTED = "pytest"
"""The kind of a run whose cases were not known ahead."""
LATEST = "latest"
PUBLISHED = "platform:"
"""Before the name of a run, a dataset or a scorer, says that it is on the team server."""
MAX_REPEATS = 10_000
MAX_NAME = 500


UNNAMED_DATASETS = ("the list", "the DataFrame")
_JUDGES_OF_CRITERIA = ("llm_judge", "g_eval", "decision_judge", "pairwise_judge", "judge_panel")


def new_run_id() -> str:
    """Return an id that no other run has."""
    return os.urandom(6).hex()


def is_same_scorer(old: Any, new: Any) -> bool:
    """Tell whether two runs' records describe the same scorer.

    A `code` value holds the format 6 hash, then "-" and a more precise hash. The precise hash is
    compared if both records have it, and the format 6 hash otherwise.
    """
    part = 2 if all(in_one_form(one, 0) != one for one in (old, new)) else 0
    return bool(in_one_form(old, part) == in_one_form(new, part))


def in_one_form(record: Any, part: int) -> Any:
    """Return a scorer's record with only the first (0) or the last (2) part of each `code`."""
    if isinstance(record, list):
        return [in_one_form(item, part) for item in record]
    if not isinstance(record, dict):
        return record
    form = {key: in_one_form(value, part) for key, value in record.items()}
    if isinstance(code := form.get("code"), str) and re.fullmatch(r"[\da-f]*-[\da-f]{16}", code):
        del form["code"]
        form |= {"code": code.partition("-")[part]} if code.partition("-")[part] else {}
    return form


def scorer_in_labels(record: dict[str, Any]) -> str:
    """Return the name that a scorer's labels are kept under.

    A judge that has been given no name of its own is told from others by what it asks.
    """
    name, settings = str(record["name"]), record.get("settings") or {}
    asked = [settings.get(key) for key in ("criteria", "evaluation_steps", "rubric", "levels")]
    if name not in _JUDGES_OF_CRITERIA or not any(asked):
        return name
    return f"{name}#{blake2b(encode_sorted(asked), digest_size=4).hexdigest()}"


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
    identity: str | None = None
    """The path of its file, in one fixed form; or, of a list with no name, a hash of the whole."""

    @property
    def key(self) -> str:
        """What the runs of one dataset have in common, however its path was typed."""
        is_unnamed = self.name in UNNAMED_DATASETS
        return self.identity or (self.fingerprint if is_unnamed else os.path.normpath(self.name))

    @property
    def label(self) -> str:
        """The dataset as people refer to it."""
        return self.name if self.version is None else f"{self.name}@{self.version}"


class GitInfo(Struct, frozen=True):
    """The checkout that a run was started in."""

    commit: str
    branch: str | None
    dirty: bool


class AgentSpec(Struct, frozen=True):
    """Which agent a run evaluated. It is the `agent` of a run's `info`.

    Attributes:
        name: The reference that the agent was given by, else the name of its function.
        params: The keywords that it was called with.
        code: For each of the user's modules and prompt files, a hash of what the agent uses. The
            entry with no name is for the texts and numbers that the agent itself holds.
        endpoints: The model servers that it was set up to use.
    """

    name: str
    params: dict[str, Any] = {}
    code: dict[str, str] = {}
    endpoints: list[str] = []

    @property
    def label(self) -> str:
        """The agent's name with its params, and a short hash of its code."""
        params = ", ".join(f"{key}={quoted(value, 30)}" for key, value in self.params.items())
        version = blake2b(encode_sorted(self.code), digest_size=3).hexdigest()
        return self.name + f"({params})" * bool(params) + f" #{version}" * bool(self.code)

    def changes_to(self, later: "AgentSpec") -> list[str]:
        """Say in what a later agent differs. Of a run of format 6, only the name is known."""
        if not (self.code and later.code):
            names = [one.name.rpartition(":")[2] for one in (self, later)]
            return [f"{self.name} became {later.name}"] * (names[0] != names[1])
        changes = [
            f"{key} was {self._param(key)}, and is now {later._param(key)}"
            for key in self.params | later.params
            if self.params.get(key) != later.params.get(key)
        ]
        if self.endpoints != later.endpoints:
            then, now = (", ".join(one.endpoints) or "the usual" for one in (self, later))
            changes.append(f"the endpoint was {then}, and is now {now}")
        edited = [k for k in self.code | later.code if self.code.get(k) != later.code.get(k)]
        if edited and self.name.rpartition(":")[2] != later.name.rpartition(":")[2]:
            changes.append(f"{self.name} became {later.name}")
        elif edited:
            modules = ", ".join(filter(None, edited))
            changes.append(f"the agent's {f'code in {modules}' if modules else 'settings'} changed")
        return changes

    def _param(self, key: str) -> str:
        return quoted(self.params[key]) if key in self.params else "not set"


class Experiment(Struct, frozen=True):
    """The set of runs that a run belongs to, such as a benchmark, and its part in that."""

    kind: str
    name: str
    variant: str


class Attempt(Struct, frozen=True):
    """One start of a run: the first, or a resume."""

    started_at: float
    agent: str | None
    git: GitInfo | None
    concurrency: int
    timeout: float | None
    version: str
    spec: AgentSpec | None = None


class RunSpec(Struct, frozen=True):
    """What a run is to do. Resuming may change none of it."""

    kind: str
    dataset: DatasetInfo
    scorers: list[dict[str, Any]]
    repeats: int = 1
    keywords: dict[str, Any] = {}
    source_run: str | None = None
    fields_read: list[str] = []
    """The case fields that the scorers read. A case counts as edited if one of them changes."""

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
    fell: dict[str, str] = {}
    """For each scorer that was shown to have dropped from the `baseline`, the measure that had."""
    baseline: str | None = None
    tolerance: float = 0.0


class Gated(Struct, frozen=True):
    """The gate that a run was held to. One that has not passed it is no later run's baseline."""

    outcome: str
    baseline: str | None = None
    name: str | None = None
    """The name that the baseline was found by."""
    accepted: str | None = None
    """The id of the earlier run of that name, which it was held to as well."""
    tolerance: float = 0.0
    ran_out: str | None = None
    """Why its reruns ended before the gate was settled, if they did."""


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
    """Additional reasons why a gate must report this run as invalid."""
    judge_checks: list[JudgeCheck] = []
    check_calls: list[ModelCall] = []
    """The calls that checking the judges took."""
    awaits_judge_checks: bool = False
    """Set from the start of a run whose judges may need a check, until that is done."""
    experiment: Experiment | None = None
    other_changes: list[str] = []
    """The entries of `changes` that cannot be derived from comparing the run's attempts."""
    gated: Gated | None = None
    accepted_at: float | None = None
    """When a person accepted the run as a baseline."""
    former_names: dict[str, float | None] = {}
    """The names that it had until it was accepted under another, each with its `accepted_at`."""

    @property
    def rejection(self) -> Gated | None:
        """The gate that the run did not pass, unless a person has accepted the run since."""
        is_rejected = self.gated and self.gated.outcome != "passed" and not self.accepted_at
        return self.gated if is_rejected else None

    @property
    def agents(self) -> list[AgentSpec]:
        """The agent of each start of the run."""
        return [one.spec or AgentSpec(one.agent) for one in self.attempts if one.agent]

    @property
    def agent(self) -> AgentSpec | None:
        """The agent that the run was last started with, if it called one."""
        return next(reversed(self.agents), None)

    @property
    def changes(self) -> list[str]:
        """What had changed when the run was resumed, so that its results are of two kinds."""
        changes = (change for old, new in pairwise(self.agents) for change in old.changes_to(new))
        return list(dict.fromkeys([*changes, *self.other_changes]))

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
