"""Pages and refusals as responses."""

import logging
from base64 import b64encode
from hashlib import sha256
from typing import Any

from litestar import Response
from litestar.exceptions import HTTPException
from litestar.response import Redirect
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from tallymark.core.describing import describe_error
from tallymark.core.errors import ModelError, NotFoundError, StoreError, UsageError
from tallymark.core.secrets import scrub
from tallymark.core.values import encodable, shorten
from tallymark.remote.protocol import API
from tallymark.server.rendering import asset, link, render
from tallymark.server.site import AnyRequest, ProjectAccess

Page = Response[str]

OTLP = OTLP_SPANS, OTLP_LOGS = "/v1/traces", "/v1/logs"
PROTOBUF = "application/x-protobuf"

# Only our own files may load or run. The sign-in page holds the stylesheet, allowed by its hash.
_STYLE_HASH = b64encode(sha256(asset("style.css").text.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; style-src 'self' 'sha256-{_STYLE_HASH}'; script-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
SECURITY_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"private, no-cache"),
]


def page(access: ProjectAccess, template: str, **values: Any) -> Page:
    """Return a page."""
    return Response(render(access.request, access, template, **values), media_type="text/html")


def see(*path: Any, **query: Any) -> Redirect:
    """Send the browser on to a page, as after a form."""
    return Redirect(link(*path, **query), status_code=303)


def is_for_a_program(request: AnyRequest) -> bool:
    """Tell a request to the API from one for a page."""
    return request.scope["path"].startswith((f"{API}/", *OTLP, "/health"))


def refusal(request: AnyRequest, error: Exception) -> Response[Any]:
    """Say why a request was not served, in the form that its sender reads."""
    status, message = _status_and_message(error)
    access = request.state.get("access")
    message = shorten(encodable(scrub(access.public(message) if access else message)), 2000)
    headers = dict(getattr(error, "headers", None) or {})
    headers |= {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    content: Any = {"status_code": status, "detail": message}
    kind = "application/json"
    if request.scope["path"] in OTLP:
        content = {"message": message}
        if request.content_type[0] == PROTOBUF:
            # OTLP wants a `google.rpc.Status`, whose text is in field 2, as it is in this message.
            content = ExportTracePartialSuccess(error_message=message).SerializeToString()
            kind = PROTOBUF
    elif not is_for_a_program(request):
        query = request.scope["query_string"].decode("latin-1")
        here = request.scope["raw_path"].decode("latin-1") + (query and f"?{query}")
        wanted = request.state.get("wanted") or (here if request.method == "GET" else "/")
        template, kind = "sign_in" if status == 401 else "refusal", "text/html"
        content = render(request, access, template, message=message, code=status, wanted=wanted)
    return Response(content, status_code=status, media_type=kind, headers=headers)


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        faults = error.extra if isinstance(error.extra, list) else []
        told = "; ".join(f"{fault.get('key', 'the body')}: {fault['message']}" for fault in faults)
        return error.status_code, told or error.detail
    if isinstance(error, UsageError):
        return 404 if isinstance(error, NotFoundError) else 400, str(error)
    if isinstance(error, RecursionError):
        return 400, "The request is nested too deeply."
    if isinstance(error, ModelError):
        return 424, str(error)
    log = logging.getLogger("tallymark")
    if isinstance(error, StoreError):
        log.error("%s", error)
        return 503, "The store cannot be used right now. The server's log says why."
    log.error("%s", describe_error(error)[1])
    return 500, "Tallymark crashed on this request. The server's log says where."
