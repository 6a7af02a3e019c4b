from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

cases = [Case(inputs=text, expected_output=text.upper()) for text in ("left", "right")]
dataset = Dataset(name="start", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(lambda text: text.upper(), max_concurrency=100, progress=False)
print(sum(case.assertions["EqualsExpected"].value for case in report.cases))
