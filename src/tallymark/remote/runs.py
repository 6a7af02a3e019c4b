"""Sends runs to the team server, and fetches them, a batch at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Raw
from msgspec.structs import replace

from tallymark.core.errors import NotFoundError, PlatformError
from tallymark.core.files import shell_command
from tallymark.core.records import CaseResult
from tallymark.core.run import RunInfo, check_run_name
from tallymark.core.values import encode
from tallymark.remote.connection import TeamServer, connection
from tallymark.remote.protocol import Name, Results, Run, Upload, UploadEnd
from tallymark.store.runs import Store, StoredRun

_BATCH_RESULTS = 2000
_BATCH_BYTES = 2**19
_TRIES = 5


def publish_run(run: StoredRun, name: str | None) -> str:
    """Upload what the server lacks of a run, and return the URL of its page."""
    check_run_name(name)
    try:
        return _publish(run, name)
    except PlatformError as error:
        if run.store.lasting:
            naming = ["--name", name] if name else []
            command = ["tallymark", "publish", "run", run.info.id, *naming]
            error.add_note(f"The run is stored here. To send it: {shell_command(command)}")
        raise


def _publish(run: StoredRun, name: str | None) -> str:
    server, info = connection(), replace(run.info, name=name or run.info.name)
    for tried in range(_TRIES):
        upload = server.call("POST", ["uploads"], Upload, info)
        # An upload that has gone was finished by a request whose reply was lost, or by others.
        with suppress(NotFoundError):
            if upload.id is not None:
                _upload(server, run, upload.id, 0 if tried else upload.received)
            if name:
                server.call("POST", ["runs", info.id, "names"], Run, Name(name))
            return f"{server.url}/runs/{info.id}"
    raise PlatformError(f"{server.url} keeps losing the upload of {info.label}. Try again later.")


def _upload(server: TeamServer, run: StoredRun, id: str, received: int) -> None:
    for batch in _batches(islice(run.results(), received, None)):
        server.call("POST", ["uploads", id, "results"], Upload, {"results": batch})
    server.call("POST", ["uploads", id, "finish"], Run, UploadEnd(run.totals.trials))


def _batches(results: Iterable[CaseResult]) -> Iterator[list[Raw]]:
    batch: list[Raw] = []
    size = 0
    for record in map(encode, results):
        if batch and (len(batch) == _BATCH_RESULTS or size + len(record) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(Raw(record))
        size += len(record)
    if batch:
        yield batch


def fetch_line(name: str) -> list[RunInfo]:
    """Return the published runs that a name could stand for as a baseline, the last first."""
    return connection().call("GET", ["runs", "line"], list[RunInfo], ref=name)


def fetch_run(ref: str) -> StoredRun:
    """Copy a published run, by its id or name, into a private store."""
    server = connection()
    found = server.call("GET", ["runs", "find"], Run, ref=ref)
    info: RunInfo = found.run
    run = Store.temporary().adopt(info)
    for page in server.pages(["runs", info.id, "results"], Results):
        run.save(page.results)
    if server.call("GET", ["runs", info.id], Run).run.attempts != info.attempts:
        raise PlatformError(f"The run {info.label} was published anew meanwhile. Try again.")
    return run
