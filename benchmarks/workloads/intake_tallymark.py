import json
import sys
import time
from pathlib import Path

from spans import spans
from tallymark import import_traces

store, size = Path(sys.argv[1]), int(sys.argv[2])
for old in store.parent.glob(f"{store.name}*"):
    old.unlink()


seconds = traces = 0
for first in range(0, size, 10_000):
    batch = [span for number in range(first, first + 10_000) for span in spans(number)]
    document = {"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]}
    Path("spans.json").write_text(json.dumps(document))
    started = time.perf_counter()
    traces += len(import_traces("spans.json", db=store).trace_ids)
    seconds += time.perf_counter() - started
print(4 * size / seconds, traces)
