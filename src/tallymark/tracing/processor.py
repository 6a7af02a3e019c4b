"""The OpenTelemetry span processor that stores spans, on a thread of its own."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import StatusCode

from tallymark.core.describing import describe_error
from tallymark.core.location import Location, locate
from tallymark.core.pricing import catalog_rates
from tallymark.core.scope import LIVE_RUNS, RunScope, TrialContext, current_trial, note_stray_call
from tallymark.core.values import plain
from tallymark.messages.traces.costs import price_of
from tallymark.messages.traces.step import OWN_SOURCE, Step
from tallymark.store.runs import Store
from tallymark.store.traces import Traces
from tallymark.tracing.conventions import read_span
from tallymark.tracing.logs import event_name, read_log
from tallymark.tracing.privacy import Privacy
from tallymark.tracing.spool import Spool
from tallymark.tracing.state import state

_GATHER = 0.05
_MOST_PENDING = 5000
_RETRY = 1.0


class StoringProcessor(SpanProcessor):
    """Stores spans, and gives each evaluated case its own. It never raises into the program."""

    def __init__(self, db: Location, privacy: Privacy) -> None:
        self.is_on = True
        self.db, self.privacy = db and _absolute(db), privacy
        self._begun: dict[int, tuple[str | None, TrialContext | None, bool]] = {}
        self._warned: set[str] = set()
        self._records = count()
        self._reset()
        atexit.register(self.force_flush)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._pending: deque[tuple[str, Step]] = deque()
        self._stores: dict[str, Traces] = {}
        self._spooled: set[str] = set()
        """The stores that could not be written. New spans for them go straight to their spools."""
        self._writing, self._scheduled = threading.Lock(), threading.Lock()

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if not self.is_on:
            return
        context = current_trial.get()
        place = _absolute(self.db) if context is None else self._place(context.run)
        is_scoring = bool(context and context.scoring)
        self._begun[span.context.span_id] = (place, context, is_scoring)
        if context is not None:
            span.set_attribute("tallymark.experiment", True)

    def on_end(self, span: ReadableSpan) -> None:
        if span.context is None or (begun := self._begun.pop(span.context.span_id, None)) is None:
            return
        try:
            self._take(_step(span), *begun)
        except Exception as error:
            self._warn("Some spans were not stored", error)

    def on_emit(self, log: Any) -> None:
        """Take a log record that has a model's messages, as the processor of a logger provider."""
        record = log.log_record
        if (begun := self._begun.get(record.span_id)) is None or not self.is_on:
            return
        try:
            given = record.attributes or {}
            if name := event_name(getattr(record, "event_name", None), given):
                time = record.timestamp or record.observed_timestamp
                ids = f"{record.trace_id:032x}", f"{record.span_id:016x}"
                step = Step(*ids, name, time / 1e9, time / 1e9, experiment=begun[1] is not None)
                content = plain(dict(given)), plain([record.body])[0]
                self._take(read_log(step, time, next(self._records) % 10**6, *content), *begun)
        except Exception as error:
            self._warn("Some log records were not stored", error)

    emit = on_emit  # its name in older versions of the SDK

    def enabled(self, *args: Any, **about: Any) -> bool:
        """Tell a logger provider whether records are wanted."""
        return self.is_on

    def _take(
        self, step: Step, place: str | None, context: TrialContext | None, is_scoring: bool
    ) -> None:
        step.run_id = None if context is None else context.run.run_id
        if context is not None and not is_scoring:
            # Scorers get the span unredacted. The case's result is cleaned after scoring.
            context.spans = context.spans or []
            context.spans.append(step)
        elif context is None and step.kind in ("tool", "retriever"):
            for run in list(LIVE_RUNS.values()):
                _note_stray(run, step)
                if step.parent_id is None:
                    place, step.experiment, step.run_id = self._place(run), True, run.run_id
        elif context is None and step.kind == "model" and step.source != OWN_SOURCE:
            for run in list(LIVE_RUNS.values()) if not step.is_log else ():
                note_stray_call(
                    run, step.subject or step.name, price_of(step, catalog_rates(run.db))
                )
        if place is not None:
            self._queue(place, step)

    def keep(self, spans: list[Step], db: Location) -> None:
        """Store spans that have ended elsewhere."""
        place = _absolute(db)
        for span in spans:
            self._queue(place, span)

    def _place(self, run: RunScope) -> str | None:
        return _absolute(run.db or self.db) if run.keeps_traces else None

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        with self._writing:
            batches: dict[str, list[Step]] = {}
            for _ in range(len(self._pending)):
                place, step = self._pending.popleft()
                batches.setdefault(place, []).append(step)
            for place, steps in batches.items():
                self._write(place, self._cleaned(steps))
            return not self._spooled

    def _write(self, place: str, steps: list[Step]) -> None:
        if state.outlet is not None:
            return state.outlet(steps)
        spool = Spool(place)
        if place not in self._spooled:
            try:
                if place not in self._stores:
                    self._stores = {place: _open(place)}
                self._stores[place].add(steps)
                steps = []
                return spool.hand_over(self._stores[place].add)
            except Exception as error:
                self._stores = {}
                self._spooled.add(place)
                self._warn(f"Spans were not stored yet, and wait in {spool.folder}", error)
                with suppress(RuntimeError):  # the interpreter is exiting
                    threading.Thread(
                        None, self._retry, "tallymark-spool", [place], daemon=True
                    ).start()
        try:
            spool.keep(steps)
        except OSError as error:
            message = "%d spans are lost, as they can be neither stored nor kept: %s"
            logging.getLogger("tallymark").error(message, len(steps), error)

    def _retry(self, place: str) -> None:
        """Try a store until it has taken all the spans that wait for it."""
        spool = Spool(place)
        while self.is_on:
            time.sleep(_RETRY)
            with suppress(Exception):
                add = _open(place).add
                spool.hand_over(add)
                with self._writing:  # More spans may have come meanwhile.
                    spool.hand_over(add)
                    self._spooled.discard(place)
                return

    def shutdown(self, timeout_millis: float = 0) -> None:
        self.is_on = False
        self.force_flush()

    def _cleaned(self, steps: list[Step]) -> list[Step]:
        clean, bare, cleaned = self.privacy.cleaner(), Privacy(content=False).cleaner(), []
        for step in steps:
            try:
                cleaned.append(clean(step))
            except Exception as error:  # The user's `redact` has raised.
                self._warn("Some spans were stored without their content", error)
                cleaned.append(bare(step))
        return cleaned

    def _queue(self, place: str, step: Step) -> None:
        self._pending.append((place, step))
        if len(self._pending) > _MOST_PENDING:
            self.force_flush()
        elif self._scheduled.acquire(blocking=False):
            try:
                # It is no daemon, as a `multiprocessing` child joins threads but skips `atexit`.
                threading.Thread(None, self._flush_soon, "tallymark-spans", daemon=False).start()
            except RuntimeError:  # the interpreter is exiting
                self._flush_soon()

    def _flush_soon(self) -> None:
        time.sleep(_GATHER)
        with self._writing:  # so that no more threads start while a write is stuck
            self._scheduled.release()
        self.force_flush()

    def _warn(self, what: str, error: Exception) -> None:
        if what not in self._warned:
            self._warned.add(what)
            logging.getLogger("tallymark").warning("%s: %s", what, describe_error(error)[0])


def _open(place: str) -> Traces:
    store = Store.open(place)
    store.database.patience = 0  # the spool is a better place to wait
    return Traces(store)


def _note_stray(run: RunScope, step: Step) -> None:
    if not run.has_stray_spans:
        run.has_stray_spans = True
        logging.getLogger("tallymark").warning(
            "The span %r belongs to no case, so scorers get nothing from this run's traces. If the "
            "agent starts threads, run their work in contextvars.copy_context().",
            step.name,
        )


def _absolute(db: Location) -> str:
    location = locate(db)
    return location if "://" in location else os.path.abspath(location)


def _step(span: Any) -> Step:
    step = Step(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        span.name,
        span.start_time / 1e9,
        span.end_time / 1e9,
        f"{span.parent.span_id:016x}" if span.parent else None,
    )
    if span.status.status_code is StatusCode.ERROR:
        step.error = span.status.description or ""
    step.source = span.instrumentation_scope.name if span.instrumentation_scope else None
    events = [{"name": e.name, "attributes": dict(e.attributes or {})} for e in span.events]
    attributes, events = plain([dict(span.attributes or {}), events])
    return read_span(step, attributes, events, span.dropped_attributes)
