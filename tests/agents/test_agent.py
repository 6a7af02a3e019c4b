import asyncio
import time
from pathlib import Path

import pytest

from provider import KEY, Reply
from tallymark import Agent, EvalError, LLMClient, evaluate, load_trace, set_rate_overrides, tool

CALL = Reply(tool_calls=[("weather", '{"city": "Oslo"}')])


@tool
def weather(city: str, days: int = 1) -> dict:
    """Return the forecast."""
    return {"sky": "wet", "days": days}


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_the_loop_with_its_cost_and_its_trace(provider, name):
    set_rate_overrides({"house": (5, 50)})
    provider.says(CALL, "Rain.")
    llm = LLMClient(name, "house", base_url=provider.url, api_key=KEY)
    result = Agent("desk", "Be brief.", [weather], llm).run("Oslo?")
    call = {"name": "weather", "arguments": {"city": "Oslo"}, "output": {"sky": "wet", "days": 1}}
    assert (result.output, result.tool_calls, result.tokens_used) == ("Rain.", [call], 2200)
    assert "wet" in provider.seen[1].prompt
    trace = load_trace(result.trace_id)
    assert [step.kind for step in trace.steps] == ["agent", "model", "tool", "model"]
    assert (trace.agent, trace.input, trace.output) == ("desk", "Oslo?", "Rain.")
    assert trace.cost == result.cost == pytest.approx(0.02)


def test_a_tool_describes_itself():
    assert weather("Oslo")["sky"] == "wet"
    assert weather.definition["description"] == "Return the forecast."
    assert weather.definition["parameters"]["required"] == ["city"]


@pytest.mark.parametrize(
    "call", [("weather", "{oops"), ("weather", '{"town": "Oslo"}'), ("other", "{}")]
)
def test_a_bad_call_is_told_to_the_model(provider, call):
    provider.says(Reply(tool_calls=[call]), "Sorry.")
    result = asyncio.run(Agent(tools=[weather], llm="openai:house").arun("Oslo?"))
    assert (result.output, "error" in result.tool_calls[0]) == ("Sorry.", True)
    assert provider.seen[1].body["messages"][-1]["content"].startswith("Error: ")


def test_the_step_limit_is_an_error_and_runs_no_tool_in_vain(provider):
    provider.says(CALL)
    with pytest.raises(EvalError, match="no answer in 3 model calls"):
        Agent(tools=[weather], llm="openai:house", max_steps=3).run("Oslo?")
    trace = load_trace("latest")
    assert (len(provider.seen), len(trace.main_line()) - 3, trace.output) == (3, 2, None)


def test_earlier_messages():
    agent = Agent(llm=lambda messages: str(len(messages)))
    first = agent.run("a")
    assert agent.run("b", first.messages).output == "3"
    assert [m["content"] for m in load_trace("latest").input] == ["a", "1", "b"]


def test_blocking_tools_run_side_by_side(provider):
    busy = []

    def weather(city: str):
        busy.append(city)
        deadline = time.monotonic() + 10
        while len(busy) < 40 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(busy)

    provider.answer = lambda seen: (
        (seen.body["messages"][-1].get("tool_call_id") and seen.body["messages"][-1]["content"])
        or CALL
    )
    cases = [{"input": str(n), "expected": "40"} for n in range(40)]
    run = evaluate(Agent(tools=[weather], llm="openai:house"), cases, concurrency=40, persist=False)
    assert run.metrics["exact_match"].passed == 40
    assert not Path(".tallymark").exists()


def test_a_method_as_a_tool(provider):
    class Station:
        sky = "dry"

        @tool
        def weather(self, city: str):
            return self.sky

    provider.says(CALL, "Sun.")
    result = Agent(tools=[Station().weather], llm="openai:house").run("Oslo?")
    assert result.tool_calls[0]["output"] == "dry"
