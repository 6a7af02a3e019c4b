"""Whether spans are made, and where they go. OpenTelemetry is imported only once they are."""

import os
import sys
import threading
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.location import Location
from tallymark.messages.traces.step import Step
from tallymark.tracing.privacy import Privacy, Redact
from tallymark.tracing.state import state

_MOST_ATTRIBUTES = 20_000
_lock = threading.Lock()


def enable_tracing(
    db: Location = None, *, content: bool = True, redact: Redact | None = None, provider: Any = None
) -> None:
    """Store every span of an OpenTelemetry tracer provider, beside the exporters that it has.

    Args:
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.
        content: `False` keeps only names, times and counts.
        redact: A function that takes each text before it is stored, and returns the text to store.
        provider: A `TracerProvider`; by default the global one, which is made if there is none.
    """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider

    from tallymark.tracing.processor import StoringProcessor

    processor = StoringProcessor(db, Privacy(content, redact))
    if provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # OpenInference takes several attributes for each message, and the usual limit is 128.
        limits = {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"}
        most = None if limits & os.environ.keys() else _MOST_ATTRIBUTES
        trace.set_tracer_provider(TracerProvider(span_limits=SpanLimits(max_span_attributes=most)))
    provider = provider or trace.get_tracer_provider()
    if not hasattr(provider, "add_span_processor"):
        raise UsageError(f"This {type(provider).__name__} takes no span processor. Pass provider=.")
    disable_tracing()
    provider.add_span_processor(processor)
    # Only a program that has imported one of these has a logger provider.
    if logs := sys.modules.get("opentelemetry.logs") or sys.modules.get("opentelemetry._logs"):
        if hasattr(loggers := logs.get_logger_provider(), "add_log_record_processor"):
            loggers.add_log_record_processor(processor)
    state.processor, state.content, state.is_disabled = processor, content, False
    state.tracer = provider.get_tracer("tallymark")


def disable_tracing() -> None:
    """Store no more spans, and make none, until `enable_tracing` is called."""
    state.tracer, state.is_disabled = None, True
    if state.processor is not None:
        state.processor.shutdown()


def flush() -> None:
    """Store the spans that have ended, so that this process can read them."""
    for processor in (state.processor, state.private and state.private[1]):
        if processor is not None:
            processor.force_flush()


def setting() -> Privacy | bool:
    """Return the privacy that `enable_tracing` was given, or else whether our spans are made."""
    if state.tracer is None:
        return not (state.is_disabled or _is_switched_off())
    return privacy()


def privacy() -> Privacy:
    """Return what may be stored of this process's spans."""
    return Privacy() if state.tracer is None else state.processor.privacy


def imitate(given: Privacy | bool) -> None:
    """Trace in the same way as another process, given what its `setting()` returned."""
    if isinstance(given, Privacy):
        enable_tracing(content=given.content, redact=given.redact)
    elif not given:
        disable_tracing()


def keep_spans(spans: list[Step], db: Location, run_id: str | None) -> None:
    """Store a run's spans that another process has made, where this one's would go."""
    for span in spans:
        span.run_id = run_id if span.experiment else None
    _private()[1].keep(spans, db or (state.processor.db if state.tracer else None))


def _is_switched_off() -> bool:
    return os.environ.get("TALLYMARK_TRACING", "").strip().lower() in ("0", "off", "false", "no")


def tracer(wanted: bool) -> Any:
    """Return the tracer for our spans. Without `enable_tracing`, there is one only if `wanted`."""
    if state.tracer is not None or state.is_disabled or not wanted:
        return state.tracer
    return None if _is_switched_off() else _private()[0]


def _private() -> tuple[Any, Any]:
    with _lock:
        if state.private is None:
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider, sampling

            from tallymark.tracing.processor import StoringProcessor

            # The global provider is not used, as its exporters would send prompts away unasked.
            provider = TracerProvider(sampling.ALWAYS_ON, Resource({}), shutdown_on_exit=False)
            provider.add_span_processor(processor := StoringProcessor(None, Privacy()))
            state.private = (provider.get_tracer("tallymark"), processor)
    return state.private
