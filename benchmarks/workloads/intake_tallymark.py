import json
import random
import sys
import time
from pathlib import Path

from tallymark import import_traces

store, size, rng = Path(sys.argv[1]), int(sys.argv[2]), random.Random(0)
for old in store.parent.glob(f"{store.name}*"):
    old.unlink()


def said(*turns):
    return json.dumps([{"role": r, "parts": [{"type": "text", "content": t}]} for r, t in turns])


def spans(number):
    asked = [("system", "You help the customers of a bicycle shop. " * 10), ("user", f"#{number}?")]
    chat = {"input.messages": said(*asked), "output.messages": said(("assistant", "Soon. " * 30))}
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
            "attributes": [{"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in pairs],
        }


seconds = traces = 0
for first in range(0, size, 10_000):
    batch = [span for number in range(first, first + 10_000) for span in spans(number)]
    document = {"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]}
    Path("spans.json").write_text(json.dumps(document))
    started = time.perf_counter()
    traces += len(import_traces("spans.json", db=store).trace_ids)
    seconds += time.perf_counter() - started
print(4 * size / seconds, traces)
