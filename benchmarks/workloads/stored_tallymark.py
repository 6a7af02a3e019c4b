import json
import statistics
import sys
import time

from tallymark import compare_runs, evaluate, load_run


def run():
    return evaluate(str.upper, sys.argv[1], ["exact_match", "contains"], 100, run_name="run")


first = run().run_id
steps = {
    "run": run,
    "load and summarise": lambda: load_run("run").summary(),
    "read every case": lambda: sum(1 for _ in load_run("run").cases),
    "compare": lambda: str(compare_runs(first, "run")),
    **{
        f"export .{kind}": lambda kind=kind: load_run("run").export(f"run.{kind}")
        for kind in ("json", "jsonl", "csv", "xml", "md", "html")
    },
    "compare with a .json file": lambda: str(compare_runs("run.json", first)),
}
seconds = {name: [] for name in steps}
for _ in range(3):
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        seconds[name].append(time.perf_counter() - start)
print(json.dumps({name: statistics.median(times) for name, times in seconds.items()}))
print(len(load_run("run").cases))
