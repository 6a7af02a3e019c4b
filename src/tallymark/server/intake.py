"""Receives spans, and the log records that hold their messages, as OTLP over HTTP."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from litestar import Response, post
from litestar.background_tasks import BackgroundTask
from litestar.exceptions import HTTPException
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp

from tallymark.core.errors import StoreError, UsageError
from tallymark.core.values import encodable, shorten
from tallymark.messages.chat import UNREADABLE
from tallymark.messages.traces.step import Step
from tallymark.server.replies import OTLP_LOGS, OTLP_SPANS, PROTOBUF
from tallymark.server.site import AnyRequest, CurrentProject, ProjectAccess, Site
from tallymark.tracing.files import (
    fault_of,
    from_json,
    from_protobuf,
    logs_from_protobuf,
)
from tallymark.tracing.privacy import Privacy

Reader = Callable[[bytes, list[str]], Iterator[Step]]


@post(OTLP_SPANS, sync_to_thread=True, status_code=200)
def intake(request: AnyRequest, access: CurrentProject) -> Response[Any]:
    """Take an OTLP `ExportTraceServiceRequest`, as protobuf or JSON. Spans may be sent twice."""
    return _store(request, access, from_protobuf, "rejectedSpans")


@post(OTLP_LOGS, sync_to_thread=True, status_code=200)
def intake_of_logs(request: AnyRequest, access: CurrentProject) -> Response[Any]:
    """Take an OTLP `ExportLogsServiceRequest`. Only the events named `gen_ai.*` are kept."""
    return _store(request, access, logs_from_protobuf, "rejectedLogRecords")


def _cleaned(read: Reader, body: bytes, faults: list[str]) -> Iterator[Step]:
    try:
        yield from map(Privacy().cleaner(), read(body, faults))
    except UNREADABLE as error:
        raise UsageError(f"This is not OTLP: {fault_of(error)}.") from None


def _store(
    request: AnyRequest, access: ProjectAccess, read_protobuf: Reader, count_name: str
) -> Response[Any]:
    readers: dict[str, Reader] = {PROTOBUF: read_protobuf, "application/json": from_json}
    kind, faults = request.content_type[0], list[str]()
    if kind not in readers:
        raise HTTPException(f"Send {' or '.join(readers)}.", status_code=415)
    access.traces.add(_cleaned(readers[kind], access.body, faults))
    afterwards = BackgroundTask(_copy_log, access.site)
    rejected, why = len(faults), shorten(encodable(faults[0]), 300) if faults else ""
    if kind == PROTOBUF:  # The response for logs has the same fields under the same numbers.
        partly = otlp.ExportTracePartialSuccess(rejected_spans=rejected, error_message=why)
        reply = otlp.ExportTraceServiceResponse(partial_success=partly if faults else None)
        return Response(reply.SerializeToString(), media_type=kind, background=afterwards)
    partial = {"partialSuccess": {count_name: str(rejected), "errorMessage": why}}
    return Response(partial if faults else {}, media_type=kind, background=afterwards)


def _copy_log(site: Site) -> None:
    """Wait for the disk while the next request is read. The spans are committed already."""
    with suppress(StoreError), site.store() as store:
        store.database.copy_log()
