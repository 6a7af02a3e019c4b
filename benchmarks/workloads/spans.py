"""Traces of four spans, with their messages and tokens."""

import json
import random
from base64 import b64encode

rng = random.Random(0)


def said(*turns):
    return json.dumps([{"role": r, "parts": [{"type": "text", "content": t}]} for r, t in turns])


def spans(number):
    asked = [("system", "You help the customers of a bicycle shop. " * 10), ("user", f"#{number}?")]
    chat = {"input.messages": said(*asked), "output.messages": said(("assistant", "Soon. " * 30))}
    chat |= {"provider.name": "openai", "request.model": "gpt-6-luna"}
    chat |= {"usage.input_tokens": 120, "usage.output_tokens": 60}
    tool = {"tool.name": "status", "tool.call.arguments": '{"id": 1}', "tool.call.result": "sent"}
    steps = [("invoke_agent", {}), ("chat", chat), ("execute_tool", tool), ("chat", chat)]
    trace, start = rng.randbytes(16).hex(), (1_700_000_000 + 10 * number) * 10**9
    for place, (operation, attributes) in enumerate(steps):
        pairs = (attributes | {"operation.name": operation}).items()
        yield {
            "traceId": trace,
            "spanId": f"{place + 1:016x}",
            "parentSpanId": f"{1:016x}" if place else "",
            "name": operation,
            "startTimeUnixNano": str(start + place * 10**9),
            "endTimeUnixNano": str(start + (place + 1 if place else 5) * 10**9),
            "attributes": [{"key": f"gen_ai.{k}", "value": value(v)} for k, v in pairs],
        }


def value(given):
    return {"stringValue": given} if isinstance(given, str) else {"intValue": str(given)}


def protobuf_requests(traces, spans_each):
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    made = [
        span | {key: b64encode(bytes.fromhex(span[key])).decode() for key in span if "Id" in key}
        for number in range(traces)
        for span in spans(number)
    ]
    documents = (
        {"resourceSpans": [{"scopeSpans": [{"spans": made[start : start + spans_each]}]}]}
        for start in range(0, len(made), spans_each)
    )
    return [ParseDict(one, ExportTraceServiceRequest()).SerializeToString() for one in documents]
