import sys

import pandas

from tallymark import Benchmark, LLMClient


class Answered:
    def score(self, row):
        return float(bool(row.output)), ""


data = pandas.DataFrame({"content": [f"ticket {n}" for n in range(100)]})
clients = {name: LLMClient("vllm", name, base_url=sys.argv[1]) for name in "abc"}
print(int(Benchmark("Answer: {content}", data, Answered()).run(clients).metrics["score"].sum()))
