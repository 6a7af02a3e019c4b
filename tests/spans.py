"""A small trace, as another program would send it."""

import json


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
