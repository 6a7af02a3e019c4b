"""What clients and the team server send each other."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from tallymark.core.records import CaseResult
from tallymark.core.run import RunInfo

API = "/api/v1"
KEY_HEADER = "X-API-Key"
MAX_BODY_BYTES = 64 * 2**20
"""For a request to the API, both as it is sent and once it is decompressed."""


class Project(Struct):
    """What a key gives access to."""

    project: str
    can_write: bool


class Upload(Struct):
    """A run on its way in. With no `id`, the server has the run already."""

    id: str | None
    received: int


class Results(Struct):
    """Some of a run's results. In a reply, `next` is the `start` of the following page."""

    results: list[CaseResult]
    next: int | None = None


class UploadEnd(Struct):
    """How many results the run has in all."""

    results: Annotated[int, Meta(ge=0)]


class Name(Struct):
    """A name for a run."""

    name: str


class Run(Struct):
    """A run and its rates."""

    run: RunInfo
    results: int
    complete: bool
    metrics: dict[str, Any]
    error_rate: float


class Cases(Struct):
    """Some cases of a dataset. In a reply, `next` is the `start` of the following page."""

    items: list[dict[str, Any]]
    next: int | None = None


class ScorerSettings(Struct, forbid_unknown_fields=True):
    """A built-in scorer by its name, and the arguments to make it with."""

    scorer: str
    settings: dict[str, Any] = {}
