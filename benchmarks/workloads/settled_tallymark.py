"""Stops early against a baseline: for an agent that fell from 90% to 80%, and one that did not."""

import json
import random
import statistics
import sys

from tallymark import Dataset, evaluate, gate

cases = Dataset.from_list([{"input": n, "expected": True} for n in range(5000)])


def run(rate, luck, **options):
    rng = random.Random(luck)

    async def agent(_):
        return rng.random() < rate

    return evaluate(agent, cases, persist=False, **options)


calls, missed, alarms = [], 0, 0
for seed in range(int(sys.argv[1])):
    baseline = run(0.9, f"{seed} before")
    options = {"baseline": baseline, "stop_early": True, "seed": seed}
    worse, same = run(0.8, f"{seed} worse", **options), run(0.9, f"{seed} same", **options)
    calls.append(len(worse.cases) + worse.rerun_count)
    missed += gate(worse, baseline=baseline).outcome != "failed"
    alarms += not same.complete and not gate(same, baseline=baseline)
print(json.dumps({"calls": statistics.median(calls), "missed": missed, "alarms": alarms}))
print("done")
