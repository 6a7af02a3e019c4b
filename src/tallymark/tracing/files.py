"""Reads OTLP's spans and logs, as JSON or protobuf, and Jaeger's JSON."""

import gzip
import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tallymark.core.errors import UsageError
from tallymark.core.values import MAX_NESTING, as_text, decode, part, quoted
from tallymark.messages.chat import UNREADABLE
from tallymark.messages.traces.step import Step
from tallymark.tracing.conventions import read_span
from tallymark.tracing.logs import event_name, read_log

MAX_BYTES = 256 * 2**20


_MOST_FAULTS = 1000
_PROTOBUF = (".pb", ".binpb", ".proto", ".protobuf", ".bin", ".otlp")
_is_hex = re.compile("[0-9a-fA-F]+").fullmatch


class _Scope(Struct, rename="camel"):
    """Each span is decoded only in its turn, which saves time and most of the memory."""

    spans: list[Raw] | None = None
    scope: Any = None
    instrumentation_library: Any = None


class _Resource(Struct, rename="camel"):
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None


_documents = msgspec.json.Decoder(dict[str, Raw] | list[dict[str, Raw]]).decode_lines
_resources = msgspec.json.Decoder(list[_Resource]).decode


def read_file(path: str) -> Iterator[Step]:
    """Yield a file's spans. A fault raises `UsageError` when the reading reaches it."""
    seen = 0
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MB; split it")
        is_protobuf = path.lower().removesuffix(".gz").endswith(_PROTOBUF)
        for step in from_protobuf(content) if is_protobuf else from_json(content):
            seen += 1
            yield step
        if not seen:
            raise ValueError("it holds no span")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Could not read {path}: {cause}. Nothing of it was stored.") from None
    except UNREADABLE as error:
        cause = fault_of(error)
        raise UsageError(
            f"Could not import {path}{f', after span {seen}' if seen else ''}: {cause}. Nothing of "
            "it was stored. It must be OTLP or Jaeger JSON, or OTLP protobuf named .pb."
        ) from None


def fault_of(error: Exception) -> str:
    """Say what one of `UNREADABLE` means."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def from_json(content: bytes, faults: list[str] | None = None) -> Iterator[Step]:
    """Read one document, a list of them, or one on each line.

    A bad span raises an error. If `faults` is given, the span is left out and described there.
    """
    text = content.decode(json.detect_encoding(content))
    for documents in _documents(text):
        for document in documents if isinstance(documents, list) else [documents]:
            if "data" in document or "spans" in document:
                whole = {key: decode(value) for key, value in document.items()}
                for trace in whole.get("data", [whole]) or ():
                    yield from _each(_jaeger_span, zip(trace["spans"]), faults)
            elif "resourceLogs" in document:
                records = _otlp_logs(decode(document["resourceLogs"]))
                yield from _each(_otlp_log, enumerate(records), faults)
            elif document:
                yield from _each(_otlp_span, _otlp_spans(document), faults)


def from_protobuf(content: bytes, faults: list[str] | None = None) -> Iterator[Step]:
    """Read an `ExportTraceServiceRequest`."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    resources = _parsed(ExportTraceServiceRequest, content).resource_spans
    scopes = ((one.scope.name, one.spans) for r in resources for one in r.scope_spans)
    return _each(_protobuf_span, ((name, s) for name, spans in scopes for s in spans), faults)


def logs_from_protobuf(content: bytes, faults: list[str] | None = None) -> Iterator[Step]:
    """Read an `ExportLogsServiceRequest`."""
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    resources = _parsed(ExportLogsServiceRequest, content).resource_logs
    records = (record for r in resources for one in r.scope_logs for record in one.log_records)
    return _each(_protobuf_log, enumerate(records), faults)


def _parsed(kind: Any, content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(content)
    except DecodeError as error:
        raise ValueError(str(error)) from None


def _each(
    read: Callable[..., Step | None], items: Iterable[tuple[Any, ...]], faults: list[str] | None
) -> Iterator[Step]:
    for item in items:
        try:
            if (step := read(*item)) is not None:
                yield step
        except UNREADABLE as error:
            if faults is None or len(faults) == _MOST_FAULTS:
                raise
            faults.append(fault_of(error))


def _protobuf_span(source: str, span: Any) -> Step:
    ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
    step = _step(ids, span.name, span.start_time_unix_nano, span.end_time_unix_nano, source)
    step.error = span.status.message if span.status.code == 2 else None
    events = [{"name": e.name, "attributes": _protobuf_pairs(e.attributes)} for e in span.events]
    return read_span(step, _protobuf_pairs(span.attributes), events, span.dropped_attributes_count)


def _protobuf_log(place: int, record: Any) -> Step | None:
    ids = (record.trace_id.hex(), record.span_id.hex())
    time = record.time_unix_nano or record.observed_time_unix_nano
    attributes, body = _protobuf_pairs(record.attributes), _protobuf_value(record.body)
    return _log(ids, record.event_name, time, place, attributes, body)


def _protobuf_pairs(pairs: Any) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _protobuf_value(pair.value) for pair in pairs}


def _protobuf_value(value: Any) -> Any:
    if (kind := value.WhichOneof("value")) == "array_value":
        return list(map(_protobuf_value, value.array_value.values))
    if kind == "kvlist_value":
        return _protobuf_pairs(value.kvlist_value.values)
    if kind == "bytes_value":
        return b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)


def _otlp_spans(document: dict[str, Raw]) -> Iterator[tuple[Any, Raw]]:
    for resource in _resources(document["batches" if "batches" in document else "resourceSpans"]):
        for scope in resource.scope_spans or resource.instrumentation_library_spans or ():
            source = part(scope.scope or scope.instrumentation_library, "name")
            yield from ((source, span) for span in scope.spans or ())


def _otlp_logs(resources: Any) -> Iterator[Any]:
    for resource in resources or ():
        for scope in resource.get("scopeLogs") or ():
            yield from scope.get("logRecords") or ()


def _otlp_log(place: int, record: dict[str, Any]) -> Step | None:
    ids = (record.get("traceId") or "", record.get("spanId") or "")
    time = int(record.get("timeUnixNano") or 0) or int(record.get("observedTimeUnixNano") or 0)
    attributes, body = _pairs(record.get("attributes"), 0), _value(record.get("body") or {}, 0)
    return _log(ids, record.get("eventName"), time, place, attributes, body)


def _log(
    ids: tuple[str, str], name: Any, time: int, place: int, attributes: dict[str, Any], body: Any
) -> Step | None:
    if (name := event_name(name, attributes)) is None:
        return None
    if not all(id.strip("0") for id in ids):
        raise ValueError(f"the record {quoted(name)} belongs to no span")
    return read_log(_step((*ids, None), name, time, time, None), time, place, attributes, body)


def _otlp_span(source: Any, encoded: Raw) -> Step:
    span = decode(encoded)
    ids = (span["traceId"], span["spanId"], span.get("parentSpanId"))
    times = span["startTimeUnixNano"], span.get("endTimeUnixNano", 0)
    step = _step(ids, span.get("name"), *times, source)
    status = span.get("status") or {}
    if status.get("code") in (2, "2", "STATUS_CODE_ERROR"):
        step.error = as_text(status.get("message"))
    events = [
        {"name": as_text(event.get("name")), "attributes": _pairs(event.get("attributes"), 0)}
        for event in span.get("events") or ()
    ]
    dropped = int(span.get("droppedAttributesCount") or 0)
    return read_span(step, _pairs(span.get("attributes"), 0), events, dropped)


def _pairs(pairs: Any, depth: int) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        text = (value := pair.get("value") or {}).get("stringValue")
        found[str(pair["key"])] = text if type(text) is str else _value(value, depth)
    return found


def _value(value: dict[str, Any], depth: int) -> Any:
    if depth > MAX_NESTING // 2:
        raise ValueError(f"an attribute is nested more than {MAX_NESTING // 2} levels deep")
    for kind, inner in value.items():
        if kind == "arrayValue":
            return [_value(item, depth + 1) for item in inner.get("values") or ()]
        if kind == "kvlistValue":
            return _pairs(inner.get("values"), depth + 1)
        return int(inner) if kind == "intValue" else _scalar(inner)
    return None


def _scalar(value: Any) -> Any:
    return as_text(value) if isinstance(value, dict | list) else value


def _jaeger_span(span: dict[str, Any]) -> Step:
    parents = [r["spanID"] for r in span.get("references") or () if r["traceID"] == span["traceID"]]
    ids = (span["traceID"], span["spanID"], parents[0] if parents else None)
    start = int(span["startTime"]) * 1000
    tags, end = _tags(span.get("tags")), start + int(span["duration"]) * 1000
    source = part(tags, "otel.scope.name", "otel.library.name")
    step = _step(ids, span.get("operationName"), start, end, source)
    if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
        step.error = as_text(tags.get("otel.status_description"))
    logs = (_tags(log.get("fields")) for log in span.get("logs") or ())
    events = [{"name": as_text(log.pop("event", None)), "attributes": log} for log in logs]
    return read_span(step, tags, events)


def _tags(tags: Any) -> dict[str, Any]:
    return {str(tag["key"]): _scalar(tag.get("value")) for tag in tags or ()}


def _step(ids: tuple[str, str, str | None], name: Any, start: Any, end: Any, source: Any) -> Step:
    began, ended = int(start) / 1e9, int(end) / 1e9
    if not 0 <= began <= max(began, ended) < 2**35:
        raise ValueError(f"the span {quoted(name)} has no time in nanoseconds since 1970")
    parent = _id(ids[2], 8) if ids[2] else None
    step = Step(_id(ids[0], 16), _id(ids[1], 8), as_text(name), began, max(began, ended), parent)
    step.source = as_text(source) if source else None
    return step


def _id(text: str, size: int) -> str:
    """Ids are hex by the specification, and base64 from protobuf's own JSON writers."""
    if len(text) <= 2 * size and _is_hex(text):
        return text.lower().zfill(2 * size)
    alphabet = "-_" if re.search("[-_]", text) else None
    if text.endswith("=") and len(raw := b64decode(text, alphabet)) == size:
        return raw.hex()
    raise ValueError(f"{quoted(text)} is not an id of {size} bytes")
