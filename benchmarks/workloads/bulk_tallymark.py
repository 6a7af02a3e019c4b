import sys

from subjects import TRIVIAL

from tallymark import evaluate

path, kind = sys.argv[1:]
results = evaluate(TRIVIAL[kind], path, ["exact_match", "contains"], concurrency=100)
print(results.metrics["contains"].passed)
