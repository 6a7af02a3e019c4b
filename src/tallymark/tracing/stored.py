"""What users do with stored traces."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from tallymark.core.errors import StoreError
from tallymark.core.files import PathLike
from tallymark.core.location import Location, locate
from tallymark.core.settings import non_negative, positive_int
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.store.runs import Store
from tallymark.store.traces import Traces
from tallymark.tracing.files import read_file
from tallymark.tracing.privacy import Privacy, Redact
from tallymark.tracing.spool import Spool
from tallymark.tracing.switch import flush


class Imported(Struct, frozen=True):
    """What a file held, and how many of its spans the store did not have.

    Attributes:
        unread: What could not be understood, each with the number of traces that hold it.
    """

    trace_ids: list[str]
    spans: int
    new_spans: int
    unread: dict[str, int] = {}


def open_traces(db: Location) -> Traces:
    """Open a store's traces, with those that this process has just made and any that wait."""
    flush()
    traces = Traces(Store.existing(db))
    with suppress(StoreError):  # Spans that cannot be stored go on waiting.
        Spool(locate(db)).hand_over(traces.add)
    return traces


def import_traces(
    path: PathLike, *, content: bool = True, redact: Redact | None = None, db: Location = None
) -> Imported:
    """Store the spans of an OTLP or Jaeger file: all of them, or none.

    Args:
        path: A file of OTLP, as JSON or as protobuf, or of Jaeger's JSON.
        content: `False` keeps only names, times and counts.
        redact: A function that takes each text before it is stored, and returns the text to store.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        How many spans the file had, how many were new, the ids of their traces, and what of them
        could not be understood.
    """
    clean, traces = Privacy(content, redact).cleaner(), Traces(Store.open(db))
    sizes, doubtful, has_known = Counter[str](), dict[str, None](), False

    def spans() -> Iterator[Step]:
        nonlocal has_known
        for span in map(clean, read_file(os.path.expanduser(path))):
            sizes[span.trace_id] += 1
            has_known = has_known or span.is_known
            if span.unread:
                doubtful[span.trace_id] = None
            yield span

    added = traces.add(spans())
    unread = Counter(why for id in doubtful for why in traces.get(id).unread)
    if not (unread or has_known):
        unread["no span of an agent, a model or a tool"] = len(sizes)
    return Imported(list(sizes), sizes.total(), added, dict(unread.most_common()))


def load_trace(trace_id: str, *, db: Location = None) -> Trace:
    """Open a stored trace.

    Args:
        trace_id: The trace's id, the start of its id, or `"latest"`.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        The trace, with all of its spans.
    """
    return open_traces(db).get(trace_id)


def list_traces(
    filter: str = "all",
    *,
    agent: str | None = None,
    since_hours: float | None = None,
    limit: int = 20,
    db: Location = None,
) -> list[Trace]:
    """List the stored traces.

    Args:
        filter: `all`, `favorites`, `noted`, `guardrail` or `failed`.
        agent: Only those of the agent with this name.
        since_hours: Only those that are no older.
        limit: The most to return.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        The traces, newest first.
    """
    found = open_traces(db).find(filter, agent, hours_ago(since_hours), experiments=True)
    return list(islice(found, positive_int("limit", limit)))


def mark_trace(
    trace_id: str, *, favorite: bool | None = None, note: str | None = None, db: Location = None
) -> None:
    """Mark a stored trace. Pruning spares one that is a favourite, or has a note.

    Args:
        trace_id: The trace's id, the start of its id, or `"latest"`.
        favorite: Whether it is a favourite; `None` leaves that as it is.
        note: A note to put on it. An empty one removes its note.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.
    """
    traces = open_traces(db)
    trace = traces.get(trace_id)
    starred = trace.favorite if favorite is None else favorite
    traces.mark(trace.id, starred, trace.note if note is None else note.strip())


def prune_traces(older_than_days: float, *, db: Location = None) -> int:
    """Delete old traces that are neither favourites nor noted.

    Args:
        older_than_days: The age past which a trace goes.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        How many were deleted.
    """
    before = time.time() - 86400 * non_negative("older_than_days", older_than_days)
    return open_traces(db).prune(before)


def hours_ago(hours: float | None) -> float | None:
    """Return the start of a time window."""
    return None if hours is None else time.time() - 3600 * non_negative("since_hours", hours)
