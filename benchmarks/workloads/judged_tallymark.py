import sys

from subjects import CRITERIA, slow, tickets

from tallymark import LLMClient, LLMJudge, evaluate

url, size = sys.argv[1:]
judge = LLMJudge(CRITERIA, llm=LLMClient("openai:gpt-6-luna", base_url=url, api_key="unused"))
results = evaluate(slow, [{"input": text} for text in tickets(size)], [judge], concurrency=100)
assert results.usage["judges"].calls == int(size)
assert results.usage["judges"].cost > 0
print(results.metrics["llm_judge"].passed)
