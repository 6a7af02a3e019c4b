"""Receives spans as OTLP over HTTP."""

from typing import Any

from litestar import Response, post
from litestar.exceptions import HTTPException
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp

from tallymark.core.errors import UsageError
from tallymark.core.values import encodable, shorten
from tallymark.server.replies import OTLP, PROTOBUF
from tallymark.server.site import AnyRequest, CurrentProject
from tallymark.tracing.files import MALFORMED, fault_of, from_json, from_protobuf
from tallymark.tracing.privacy import Privacy

_READERS = {PROTOBUF: from_protobuf, "application/json": from_json}


@post(OTLP, sync_to_thread=True, status_code=200)
def intake(request: AnyRequest, access: CurrentProject) -> Response[Any]:
    """Take an OTLP `ExportTraceServiceRequest`, as protobuf or JSON. Spans may be sent twice."""
    kind, faults = request.content_type[0], list[str]()
    if kind not in _READERS:
        raise HTTPException(f"Send {' or '.join(_READERS)}.", status_code=415)
    try:
        spans = list(map(Privacy().cleaner(), _READERS[kind](access.body, faults)))
    except MALFORMED as error:
        raise UsageError(f"This is not OTLP: {fault_of(error)}.") from None
    access.traces.add(spans)
    rejected, why = len(faults), shorten(encodable(faults[0]), 300) if faults else ""
    if kind == PROTOBUF:
        partly = otlp.ExportTracePartialSuccess(rejected_spans=rejected, error_message=why)
        reply = otlp.ExportTraceServiceResponse(partial_success=partly if faults else None)
        return Response(reply.SerializeToString(), media_type=kind)
    partial = {"partialSuccess": {"rejectedSpans": str(rejected), "errorMessage": why}}
    return Response(partial if faults else {}, media_type=kind)
