import sys

from fastaiagent.eval import evaluate
from subjects import TRIVIAL

path, kind = sys.argv[1:]
results = evaluate(TRIVIAL[kind], path, ["exact_match", "contains"], concurrency=100)
print(sum(score.passed for score in results.scores["contains"]))
