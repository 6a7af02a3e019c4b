"""Generate scenarios, simulate them, harden the agent, apply the advice, and compare.

Both models are scripted stand-ins, so this needs no key. For real ones, write "provider:model".
"""

import json
import tempfile
from pathlib import Path

from tallymark import Agent, generate_scenarios, harden, simulate

ITEMS = ["helmet", "saddle", "pump", "lock", "bell", "tyre", "chain", "basket"]


def desk_model(messages):
    careful = "order number" in messages[0]["content"]
    return "What is your order number?" if careful else "I have refunded it."


def tester_model(prompt):
    if '{"scenarios"' in prompt:
        success = {"success_criteria": ["It asks which order is meant."], "failure_criteria": []}
        drafts = [{"name": i, "persona": f"Wants a refund for a {i}.", **success} for i in ITEMS]
        return json.dumps({"scenarios": drafts})
    if '{"message"' in prompt:
        return json.dumps({"message": "I want my money back.", "done": True})
    if '{"statements"' in prompt:
        asked = "order number?" in prompt
        reason = "It asked." if asked else "It refunded without asking."
        return json.dumps({"statements": [{"statement": 1, "reason": reason, "holds": asked}]})
    group = {
        "findings": list(range(1, prompt.count("<finding") + 1)),
        "cause": "It refunds without knowing the order.",
        "target": "instructions",
        "recommendation": "Ask for the order number before any refund.",
    }
    return json.dumps({"groups": [group]})


folder = Path(tempfile.mkdtemp())
path, options = folder / "scenarios.jsonl", {"judge": tester_model, "db": folder / "store.db"}
agent = Agent("desk", "You are a bicycle shop's help desk.", llm=desk_model)

generate_scenarios(agent, n=8, llm=tester_model, path=path)
before = simulate(path, agent, **options)
report = harden(agent, before, llm=tester_model)
print(report, end="\n\n")

advice = [one.recommendation for one in report.recommendations if one.target == "instructions"]
hardened = Agent("desk", " ".join([agent.system_prompt, *advice]), llm=desk_model)
print(before.compare(simulate(path, hardened, **options)))
