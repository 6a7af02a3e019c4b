import sys

from texts import pairs

from tallymark import evaluate

size, concurrency, *_ = map(int, [*sys.argv[1:], 100])
texts = pairs(size, range(5, 22))
cases = [{"input": n, "output": a, "expected": b} for n, (a, b) in enumerate(texts)]
results = evaluate(None, cases, ["semantic_similarity"], concurrency)
print(results.metrics["semantic_similarity"].n)
