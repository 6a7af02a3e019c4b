"""Small traces, as another program would send them."""

import json
from pathlib import Path

from tallymark import Trace, import_traces, load_trace
from tallymark.tracing.files import from_json


def otlp(trace_id, text="Refund order 7.", failed=True):
    """A trace in which a model asks for a tool, and then answers."""

    def said(*messages):
        return json.dumps([{"role": role, "parts": [part]} for role, part in messages])

    asked = [(role, {"type": "text", "content": text}) for role in ("system", "user")]
    call = ("assistant", {"type": "tool_call", "id": "c1", "name": "refund", "arguments": {}})
    told = ("tool", {"type": "tool_call_response", "id": "c1", "response": text})
    answer = ("assistant", {"type": "text", "content": f"Done: {text}"})
    steps = [
        ("invoke_agent", {"agent.name": text, text: text}),
        ("chat", {"input.messages": said(*asked), "output.messages": said(call)}),
        ("execute_tool", {"tool.name": "refund", "tool.call.id": "c1", "tool.call.result": text}),
        ("chat", {"input.messages": said(*asked, call, told), "output.messages": said(answer)}),
    ]
    spans = [
        {
            "traceId": trace_id,
            "spanId": f"{place + 1:016x}",
            "parentSpanId": f"{1:016x}" if place else "",
            "name": f"{operation} {text}",
            "startTimeUnixNano": str((1_700_000_000 + place) * 10**9),
            "endTimeUnixNano": str((1_700_000_001 + (place or 4)) * 10**9),
            "status": {"code": 2, "message": text} if failed and place == 2 else {},
            "attributes": [
                {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
                for key, value in (attributes | {"operation.name": operation}).items()
            ],
        }
        for place, (operation, attributes) in enumerate(steps)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def value(given):
    """An attribute's value in OTLP's JSON. A list or an object is sent as JSON text."""
    if type(given) is int:
        return {"intValue": str(given)}
    return {"stringValue": given if isinstance(given, str) else json.dumps(given)}


def pairs(attributes):
    return [{"key": key, "value": value(given)} for key, given in attributes.items()]


def document(*spans):
    """A trace of spans with these attributes, numbered from 1. Some keys describe the span itself.

    A span is inside its `parent`, and has any `name`, `error`, `events`, `source` and `dropped`.
    """
    scopes = []
    for number, given in enumerate(spans, 1):
        given = dict(given)
        span = {"traceId": "ab" * 16, "spanId": f"{number:016x}", "name": given.pop("name", "span")}
        if parent := given.pop("parent", None):
            span["parentSpanId"] = f"{parent:016x}"
        is_outer = any(one.get("parent") == number for one in spans) or given.pop("lasts", False)
        span["startTimeUnixNano"] = str((1_790_000_000 + number) * 10**9)
        span["endTimeUnixNano"] = str(
            (1_790_000_100 if is_outer else 1_790_000_000 + number) * 10**9
        )
        if (error := given.pop("error", None)) is not None:
            span["status"] = {"code": 2, "message": error}
        span["events"] = [{"name": n, "attributes": pairs(a)} for n, a in given.pop("events", ())]
        span["droppedAttributesCount"] = given.pop("dropped", 0)
        scope = {"name": given.pop("source", "shop")}
        scopes.append({"scope": scope, "spans": [span | {"attributes": pairs(given)}]})
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def trace_of(*spans):
    """Read such a trace, with no store."""
    return Trace(from_json(json.dumps(document(*spans)).encode()))


def stored_trace_of(*spans, **privacy):
    """Import such a trace, and load it."""
    Path("spans.json").write_text(json.dumps(document(*spans)))
    import_traces("spans.json", **privacy)
    return load_trace("latest")
