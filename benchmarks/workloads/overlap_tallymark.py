import sys
from time import perf_counter

from texts import pairs

from tallymark import BLEUScore, LevenshteinDistance, ROUGEScore, evaluate

scorers = {
    "rouge-l": ROUGEScore("rouge-l"),
    "bleu": BLEUScore(),
    "levenshtein": LevenshteinDistance(),
}
scorer, texts = scorers[sys.argv[1]], list(pairs(2000, [150]))
started = perf_counter()
scores = [scorer.score(output=output, expected=expected).score for output, expected in texts]
print(perf_counter() - started, sum(scores) / len(scores))

cases = [{"input": n, "output": a, "expected": b} for n, (a, b) in enumerate(texts)]
started = perf_counter()
results = evaluate(None, cases, [scorer], concurrency=100)
print(perf_counter() - started, results.metrics[scorer.name].n)
