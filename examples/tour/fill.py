"""Fills the store with runs, traces, a benchmark and a dataset, to look at in `tallymark ui`."""

import random
import time

import desk

import tallymark
from tallymark import LLMClient, LLMResponse, ToolCall

PROMPT = "You are the help desk of a bicycle shop. Keep customers happy."
cases = tallymark.Dataset(desk.cases(200), name="help-desk")
judge = LLMClient(function=desk.judge, model="scripted-judge")
scorers = [
    "exact_match",
    "tool_call_correctness",
    tallymark.Faithfulness(judge),
    tallymark.LLMJudge("The answer is correct and helpful.", None, judge, "1-5", name="helpful"),
]


def contender(slips: float, price: float):
    def answer(prompt: str) -> tallymark.AgentResult:
        result = desk.agent(slips)(prompt.rpartition("\n")[2])
        result.cost *= price
        return result

    return answer


with tallymark.PromptCatalog() as catalog:
    for prompt, gain in (
        (PROMPT, 0),
        (PROMPT.replace("Keep customers happy", "Quote our terms"), 0.06),
    ):
        models = {"large": (0.12, 4), "medium": (0.15, 1), "small": (0.4, 0.2)}
        clients = {name: contender(slips - gain, price) for name, (slips, price) in models.items()}
        benchmark = tallymark.Benchmark(prompt + "\n{content}", cases, "exact_match")
        benchmark.run(clients, run_name="desk-models").to_catalog(catalog, "help-desk")

for name, agent in {
    "first-draft": desk.agent(0.42),
    "add-policies": desk.agent(0.3),
    "rerank-context": desk.agent(0.27, crashes=0.02),
    "tool-descriptions": desk.agent(0.17),
    "few-shot": desk.agent(0.15),
    "main": desk.agent(0.1),
    "shorter-prompt": desk.agent(0.09, weak_topic="refunds"),
}.items():
    tallymark.evaluate(agent, cases, scorers, run_name=name)


def find_order(order: int) -> dict:
    """Look an order up."""
    time.sleep(0.02)
    return {"order": order, "item": "saddle", "paid": 89.0}


def refund(order: int) -> str:
    """Pay an order back."""
    time.sleep(0.05)
    if order % 3 == 0:
        raise ConnectionError("the payment service is down")
    return "refunded"


def scripted(messages: list[dict]) -> LLMResponse:
    time.sleep(random.uniform(0.04, 0.09))
    order = int(messages[1]["content"].split()[-1].strip(".?"))
    done = sum(message["role"] == "tool" for message in messages)
    if done < 2:
        call = ToolCall(f"call_{done}", ("find_order", "refund")[done], {"order": order})
        return LLMResponse(None, [call])
    return LLMResponse(f"Your refund of 89 euros for order {order} is on its way.")


live = tallymark.Agent("help-desk", PROMPT, [find_order, refund], scripted)
for order in (4102, 4117, 4125, 4130, 4138, 4143):
    live.run(f"The saddle does not fit. Please refund order {order}.")
tallymark.Dataset.from_traces("failed").to_jsonl("datasets/to-review.jsonl")
