import sys

import pandas
from aimu.evals import Benchmark
from aimu.models.providers.openai_compat import VLLMOpenAIClient


class Answered:
    def score(self, row):
        return float(bool(row.output)), ""


data = pandas.DataFrame({"content": [f"ticket {n}" for n in range(100)]})
model = next(iter(VLLMOpenAIClient.MODELS))
clients = {name: VLLMOpenAIClient(model, base_url=sys.argv[1]) for name in "abc"}
print(int(Benchmark("Answer: {content}", data, Answered()).run(clients).metrics["score"].sum()))
