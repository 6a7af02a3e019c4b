"""Prints a line for each kind of agent: how often the gate fails it, and what it should."""

import json
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import permutations, product
from pathlib import Path

import gates

from tallymark import evaluate, gate


def unchanged_cells():
    kinds, shapes = (0.8, 0.98, "mix", "wide mix"), ((1, 10), (False, True), (1, 5))
    for size, kind, scorers, graded, group in product((10, 100, 1000), kinds, *shapes):
        name = f"unchanged, {size} cases, {kind}, {scorers} {'graded' if graded else 'binary'}"
        make = partial(gates.unchanged, kind, size, scorers=scorers, graded=graded, group=group)
        runs = 400 if size * scorers <= 100 else 200 if size * scorers <= 1000 else 60
        yield name + ", grouped" * (group > 1), make, runs, 0, 0.05
    for name, shape in (
        ("10 tags", {"tags": list("abcdefghij")}),
        ("3 judges of five levels", {"graded": "steps", "scorers": 3}),
        ("3 repeats", {"repeats": 3}),
        ("a baseline with reruns", {"is_rolling": True}),
    ):
        for kind in (0.8, "mix"):
            make = partial(gates.unchanged, kind, 100, **shape)
            yield f"unchanged, 100 cases, {kind}, {name}", make, 200, 0, 0.05


def changed_cells():
    for size in (10, 100, 1000):
        yield f"deterministic, one of {size} lost", partial(gates.one_lost, size), 20, 1, 1
    yield "five broken behind 30 flaky", gates.five_broken, 400, 0.95, 1
    yield "200 cases, from 90% to 80%", gates.ten_points_down, 400, 0.75, 1
    yield "a tag lost while others gain", gates.one_tag_lost, 200, 1, 1


def measured(cell):
    name, make, runs, low, high = cell
    seeds = [f"{name} {number}" for number in range(runs)]
    fails, extra = zip(*(make(seed).gate(seed) for seed in seeds), strict=True)
    return [name, runs, sum(fails) / runs, sum(extra) / runs, low, high]


def tau_bench(folder):
    """Each of its four trials against each other one. Reruns draw from the task's real trials."""
    rewards = defaultdict(list)
    for line in (Path(folder) / "tau_bench/gpt-4o-airline.jsonl").read_text("utf-8").splitlines():
        trial = json.loads(line)
        rewards[trial["task_id"]].append(trial["reward"] == 1)
    cases = [{"input": task, "expected": True} for task in rewards]

    def run(trial, pool=(), seed=0, **options):
        rng, asked = random.Random(seed), set()

        async def agent(task):
            drawn = rng.choice(pool) if task in asked else trial
            asked.add(task)
            return rewards[task][drawn]

        return evaluate(agent, cases, persist=False, **options)

    pairs = list(permutations(range(4), 2))
    fails = [not gate(run(new), baseline=run(old)) for old, new in pairs]
    yield ["tau-bench, with no reruns", len(pairs), sum(fails) / len(pairs), 0, 0, 1]
    for name, with_baseline in (("all four trials", True), ("the other three", False)):
        fails, extra = [], []
        for (old, new), seed in product(pairs, range(20)):
            pool, baseline = [n for n in range(4) if with_baseline or n != old], run(old)
            results = run(new, pool, seed, baseline=baseline)
            fails.append(not gate(results, baseline=baseline))
            extra.append(results.rerun_count / len(cases))
        rates = sum(fails) / len(fails), sum(extra) / len(extra)
        yield [f"tau-bench, rerun from {name}", len(fails), *rates, 0, 0.05 if with_baseline else 1]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for line in pool.map(measured, [*changed_cells(), *unchanged_cells()]):
            print(json.dumps(line), flush=True)
    for line in tau_bench(sys.argv[1]) if sys.argv[1] else ():
        print(json.dumps(line))
    print("done")
