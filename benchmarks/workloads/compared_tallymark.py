"""Stores two runs of a dataset, if one is given; else compares the two."""

import os
import sys

from tallymark import compare_runs, evaluate

store, *dataset = sys.argv[1:]
if dataset:
    for ending in ("", "-wal", "-shm"):
        if os.path.exists(store + ending):
            os.remove(store + ending)
    for name, every in (("before", 10), ("after", 7)):

        async def agent(text, every=every):
            return text.upper() if hash(text) % every else "no idea"

        evaluate(agent, dataset[0], ["exact_match", "contains"], 100, run_name=name, db=store)
    print("stored")
else:
    comparison = compare_runs("before", "after", db=store)
    print(comparison, comparison.gate(), sep="\n")
    print(comparison.scorers["contains"].n)
