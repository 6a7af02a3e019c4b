import json
import sys
from dataclasses import dataclass

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected, Evaluator
from subjects import TRIVIAL


@dataclass
class ContainsExpected(Evaluator):
    def evaluate(self, ctx):
        return ctx.expected_output.lower() in ctx.output.lower()


path, kind = sys.argv[1:]
with open(path) as file:
    cases = [Case(inputs=r["input"], expected_output=r["expected"]) for r in map(json.loads, file)]
dataset = Dataset(name="bulk", cases=cases, evaluators=[EqualsExpected(), ContainsExpected()])
report = dataset.evaluate_sync(TRIVIAL[kind], max_concurrency=100, progress=False)
print(sum(case.assertions["ContainsExpected"].value for case in report.cases))
