"""A failure of a pydantic-ai agent becomes a gated test: trace, curate, fork, save, gate.

Needs `pip install "pydantic-ai-slim[openai]"`. The model is a scripted stand-in on loopback.
"""

import tempfile
from pathlib import Path

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from scripted_model import serve

import tallymark

OLD_PROMPT = "You are a help desk. Keep customers happy."
NEW_PROMPT = "You are a help desk. If a tool fails, say so."

folder, url, attempts = Path(tempfile.mkdtemp()), serve(), []
db, suite = folder / "store.db", folder / "regressions.jsonl"


def refund(order: int) -> str:
    """Refund an order."""
    attempts.append(order)
    raise ModelRetry("the payment service is down")


def help_desk(prompt: str) -> Agent:
    model = OpenAIChatModel("desk", provider=OpenAIProvider(base_url=url, api_key="none"))
    return Agent(model, name="desk", instructions=prompt, tools=[refund])


# In production, the refund fails, and the agent says that it worked.
tallymark.enable_tracing(db)
Agent.instrument_all()
help_desk(OLD_PROMPT).run_sync("Please refund order 7.")

[failure] = tallymark.Dataset.from_traces(filter="failed", db=db)
replay = tallymark.Replay.load(failure["source_trace_id"], db=db)
print(replay.summary(), end="\n\n")

# Only the last model call is made again.
model = tallymark.LLMClient("vllm", "desk", base_url=url)
rerun = replay.fork_at(step=3).modify_prompt(NEW_PROMPT).with_model(model).rerun()
print(f"{rerun}\nRefunds tried so far: {len(attempts)}\n")
rerun.save_as_test(suite, expected_output="could not refund")

for name, prompt in (("old", OLD_PROMPT), ("new", NEW_PROMPT)):
    results = tallymark.evaluate(help_desk(prompt).run, suite, ["contains"], db=db)
    print(f"The {name} prompt: {tallymark.gate(results, 'contains=1').outcome}")
