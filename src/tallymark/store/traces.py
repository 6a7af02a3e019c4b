"""Traces in the store. Spans may come in any order, and more than once."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import astuple

from tallymark.core.errors import NotFoundError, UsageError, suggest
from tallymark.core.pricing import catalog_rates
from tallymark.core.run import LATEST
from tallymark.core.values import encode
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.store.database import storable
from tallymark.store.runs import Store

FILTERS = {
    "all": "",
    "favorites": "AND favorite = 1",
    "noted": "AND note IS NOT NULL",
    "guardrail": "AND guardrail = 1",
    "failed": "AND failed = 1",
}

_PAGE = 100
_NEVER = 1e18
_decode = msgspec.json.Decoder(Step).decode

_PUT_SPANS = """INSERT INTO spans (project, trace_id, id, record) VALUES {rows}
    ON CONFLICT (project, trace_id, id) DO NOTHING"""
_MOVE_CURSOR = """INSERT INTO cursors VALUES (?, ?, ?, ?) ON CONFLICT (project, name)
    DO UPDATE SET arrived_at = excluded.arrived_at, trace_id = excluded.trace_id"""
_PUT_TRACES = """INSERT INTO traces
    (project, id, started_at, agent, agent_at, failed, guardrail, experiment, run_id, arrived_at)
    VALUES {rows} ON CONFLICT (project, id) DO UPDATE SET arrived_at = excluded.arrived_at,
    started_at = CASE WHEN excluded.started_at < traces.started_at
        THEN excluded.started_at ELSE traces.started_at END,
    agent = CASE WHEN excluded.agent_at < traces.agent_at THEN excluded.agent ELSE traces.agent END,
    agent_at = CASE WHEN excluded.agent_at < traces.agent_at
        THEN excluded.agent_at ELSE traces.agent_at END,
    run_id = COALESCE(traces.run_id, excluded.run_id),
    failed = traces.failed | excluded.failed,
    guardrail = traces.guardrail | excluded.guardrail,
    experiment = traces.experiment | excluded.experiment"""


class _Summary(msgspec.Struct, gc=False):
    """What some spans of one trace add to its row, in the order of the columns."""

    started_at: float = _NEVER
    agent: str | None = None
    agent_at: float = _NEVER
    failed: int = 0
    guardrail: int = 0
    experiment: int = 0
    run_id: str | None = None

    def add(self, span: Step) -> None:
        self.started_at = min(self.started_at, span.start)
        if span.kind == "agent" and span.subject:
            named = (span.start, storable(span.subject))
            self.agent_at, self.agent = min(named, (self.agent_at, self.agent or ""))
        self.failed |= span.error is not None
        self.guardrail |= span.fired
        self.experiment |= span.experiment
        self.run_id = self.run_id or span.run_id


class Traces:
    """One project's traces."""

    def __init__(self, store: Store) -> None:
        self._database, self._project = store.database, store.project

    def add(self, spans: Iterable[Step]) -> int:
        """Store all of the spans, or none if reading them raises. Returns how many were new."""
        # All are read before the first write, which makes other writers wait.
        rows, summaries = [], defaultdict[str, _Summary](_Summary)
        for span in spans:
            rows.append((self._project, span.trace_id, span.id, encode(span).decode()))
            summaries[span.trace_id].add(span)
        with self._database.transaction():
            added, now = self._database.insert(_PUT_SPANS, rows), time.time()
            # Writers that lock their rows in one order cannot deadlock.
            traces = [(self._project, id, *astuple(summaries[id]), now) for id in sorted(summaries)]
            self._database.insert(_PUT_TRACES, traces)
        return added

    @contextmanager
    def after_cursor(self, cursor: str, quiet_for: float, limit: int) -> Iterator[list[Trace]]:
        """Yield the next traces that have had no new span for some seconds, in order of arrival.

        The named cursor moves past them if the block ends well. A later span brings a trace back.
        """
        database, key = self._database, (self._project, cursor)
        sql = "SELECT arrived_at, trace_id FROM cursors WHERE project = ? AND name = ?"
        rows = database.query(
            "SELECT arrived_at, id FROM traces WHERE project = ? AND (arrived_at, id) > (?, ?) "
            "AND arrived_at <= ? ORDER BY arrived_at, id LIMIT ?",
            self._project,
            *next(iter(database.query(sql, *key)), (0.0, "")),
            *(time.time() - quiet_for, limit),
        )
        yield [trace for _, id in rows for trace in self._select("AND id = ?", [id])]
        if rows:
            database.execute(_MOVE_CURSOR, *key, *rows[-1])

    def get(self, ref: str) -> Trace:
        """Find a trace by its id, by the start of its id, or as `latest`."""
        start = storable(str(ref)).strip().lower()
        if ref == LATEST:
            found = list(islice(self._select("", []), 1))
        else:
            matching = self._select("AND id >= ? AND id <= ?", [start, start.ljust(32, "f")])
            found = [t for t in islice(matching, 2) if start and t.id.startswith(start)]
        if len(found) != 1:
            raise NotFoundError(
                f"{'More than one' if found else 'No'} trace in {self._database.name} has an id "
                f"that starts with {ref!r}. `tallymark traces list` shows the stored traces."
            )
        return found[0]

    def find(
        self,
        filter: str,
        agent: str | None,
        since: float | None,
        experiments: bool,
        after: Trace | None = None,
        with_costs: bool = True,
    ) -> Iterator[Trace]:
        """Stream traces, newest first; or those that come `after` one in that order."""
        if filter not in FILTERS:
            raise UsageError(
                f"There is no filter {filter!r}.{suggest(str(filter), FILTERS)} "
                f"Choose from: {', '.join(FILTERS)}."
            )
        condition = FILTERS[filter] + ("" if experiments else " AND experiment = 0")
        given = {" AND agent = ?": agent and storable(agent), " AND started_at >= ?": since}
        given = {sql: value for sql, value in given.items() if value is not None}
        found = self._select(condition + "".join(given), list(given.values()), after, with_costs)
        # The row says only that some span has an error. Whether that matters takes all of them.
        return (trace for trace in found if filter != "failed" or trace.failed)

    def has(self, id: str) -> bool:
        """Tell whether a trace has exactly this id."""
        sql = "SELECT 1 FROM traces WHERE project = ? AND id = ?"
        return bool(self._database.query(sql, self._project, storable(id)))

    def agents(self) -> list[str]:
        """Return the names of the agents that have traces, sorted."""
        sql = "SELECT DISTINCT agent FROM traces WHERE project = ? AND agent IS NOT NULL LIMIT 500"
        return sorted(name for (name,) in self._database.query(sql, self._project))

    def add_replay(self, trace_id: str, id: str, record: str) -> None:
        """Keep what a rerun of a trace did, for as long as the trace is kept."""
        row = (self._project, trace_id, time.time(), id, record)
        self._database.insert("INSERT INTO replays VALUES {rows}", [row])

    def replays(self, trace_id: str) -> dict[str, str]:
        """Return the records of a trace's reruns by their ids, newest first."""
        sql = "SELECT id, record FROM replays WHERE project = ? AND trace_id = ?"
        rows = self._database.query(f"{sql} ORDER BY created_at DESC", self._project, trace_id)
        return dict(rows)

    def mark(self, id: str, favorite: bool, note: str | None) -> None:
        """Set whether a trace is a favourite, and its note."""
        sql = "UPDATE traces SET favorite = ?, note = ? WHERE project = ? AND id = ?"
        self._database.execute(sql, int(favorite), storable(note or "") or None, self._project, id)

    def prune(self, before: float) -> int:
        """Delete traces that began earlier and are neither favourites nor noted."""
        old = "FROM traces WHERE project = ? AND started_at < ? AND favorite = 0 AND note IS NULL"
        with self._database.transaction():
            for table in ("spans", "replays"):
                self._database.execute(
                    f"DELETE FROM {table} WHERE project = ? AND trace_id IN (SELECT id {old})",
                    *(self._project, self._project, before),
                )
            return self._database.execute(f"DELETE {old}", self._project, before)

    def _select(
        self, condition: str, values: list[Any], last: Trace | None = None, with_costs: bool = True
    ) -> Iterator[Trace]:
        rates = catalog_rates(self._database.name)
        after: Sequence[Any] = (last.spans[0].start, last.id) if last else (_NEVER, "")
        while rows := self._database.query(
            f"SELECT started_at, id, favorite, note FROM traces WHERE project = ? {condition} "
            f"AND (started_at, id) < (?, ?) ORDER BY started_at DESC, id DESC LIMIT {_PAGE}",
            *(self._project, *values, *after),
        ):
            for _, id, favorite, note in rows:
                sql = "SELECT record FROM spans WHERE project = ? AND trace_id = ?"
                if records := self._database.query(sql, self._project, id):  # else just pruned
                    trace = Trace((_decode(record) for (record,) in records), bool(favorite), note)
                    yield trace.priced(rates) if with_costs else trace
            after = rows[-1][:2]
