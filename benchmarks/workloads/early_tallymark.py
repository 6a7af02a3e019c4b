import statistics
import sys

from tallymark import Dataset, evaluate, gate

MARK = "overall.pass_rate=0.9"
rate, seeds = float(sys.argv[1]), int(sys.argv[2])
cases = Dataset.from_list([{"input": n, "expected": True} for n in range(5000)])
calls, wrong = [], 0
for seed in range(seeds):
    run = evaluate(lambda n: n < rate * 5000, cases, stop_early=MARK, seed=seed)
    calls.append(len(run.cases))
    wrong += gate(run, MARK).outcome != ("passed" if rate >= 0.9 else "failed")
print(statistics.median(calls), wrong, seeds)
