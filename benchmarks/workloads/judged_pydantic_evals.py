import sys

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge
from subjects import CRITERIA, slow, tickets

url, size = sys.argv[1:]
model = OpenAIChatModel("judge", provider=OpenAIProvider(base_url=url, api_key="unused"))
judge = LLMJudge(rubric=CRITERIA, model=model, include_input=True)
dataset = Dataset(name="judged", cases=[Case(inputs=t) for t in tickets(size)], evaluators=[judge])
report = dataset.evaluate_sync(slow, max_concurrency=100, progress=False)
print(sum(case.assertions["LLMJudge"].value for case in report.cases))
