"""A CPU-bound agent in one process and on a local Ray; then the driver's own pace."""

import json
import time

from tallymark import Dataset, evaluate


def think(text: str) -> str:
    sum(n * n % 7 for n in range(400_000))
    return text.upper()


def timed(agent, size: int, **options) -> tuple[float, float]:
    """Return the seconds from when a worker is ready, and the CPU seconds of this process."""
    cases = Dataset({"input": f"q{n}", "expected": f"Q{n}"} for n in range(size))
    used = time.process_time()
    results = evaluate(agent, cases, **options)
    if results.metrics["exact_match"].passed != size:
        raise SystemExit(results.summary())
    return results.info.ended_at - results.info.started_at, time.process_time() - used


began = time.perf_counter()
timed(str.upper, 2, backend="ray")
figures = {"start": time.perf_counter() - began}
began = time.perf_counter()
timed(str.upper, 2, backend="ray")
figures["workers"] = time.perf_counter() - began
rounds = [(timed(think, 500)[0], timed(think, 500, backend="ray")[0]) for _ in range(3)]
figures["local"], figures["ray"] = sorted(rounds, key=lambda pair: pair[0] / pair[1])[1]
wall, cpu = timed(str.upper, 200_000, backend="ray", concurrency=100)
print(json.dumps(figures | {"pace": 200_000 / wall, "ceiling": 200_000 / cpu}))
print("done")
