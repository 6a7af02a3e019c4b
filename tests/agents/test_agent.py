import asyncio
import dataclasses
import json
import time
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

from provider import KEY, Reply
from tallymark import (
    Agent,
    EvalError,
    LLMClient,
    UsageError,
    evaluate,
    load_trace,
    set_rate_overrides,
    tool,
)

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


class Stop(pydantic.BaseModel):
    city: str
    nights: int = pydantic.Field(1, ge=1)


@dataclasses.dataclass
class Trip:
    first: Stop


def one(stop: Stop):
    return stop.nights


def many(schema: list[Stop] | None = None, _id: int = 5, **rest):
    return schema[0].nights + _id + rest["more"]


def inside(trip: Trip):
    return trip.first.nights


def bounded(nights: Annotated[int, pydantic.Field(ge=1)], days: int = pydantic.Field(3)):
    return nights + days


@pytest.mark.parametrize(
    ("function", "arguments", "output"),
    [
        (one, lambda n: {"stop": {"city": "Oslo", "nights": n}}, 2),
        (many, lambda n: {"schema": [{"city": "Oslo", "nights": n}], "more": 1}, 8),
        (inside, lambda n: {"trip": {"first": {"city": "Oslo", "nights": n}}}, 2),
        (bounded, lambda n: {"nights": n}, 5),
    ],
)
def test_pydantic_describes_and_checks_a_tools_parameters(provider, function, arguments, output):
    calls = [(function.__name__, json.dumps(arguments(nights))) for nights in (2, 0)]
    provider.says(Reply(tool_calls=calls), "Done.")
    agent = Agent(tools=[function], llm="openai:house")
    [case] = evaluate(agent, [{"input": "Go.", "expected": "Done."}]).cases
    good, bad = (message["content"] for message in provider.seen[1].body["messages"][-2:])
    assert (case.outcome, good, "greater than or equal to 1" in bad) == (
        "passed",
        str(output),
        True,
    )
    schema = provider.seen[0].body["tools"][0]["function"]["parameters"]
    assert next(iter(arguments(1))) in schema["properties"]
    assert '"minimum": 1' in json.dumps(schema)


def test_a_parameter_that_json_cannot_describe_is_refused():
    def use(stop: Stop, loop: asyncio.Event):
        pass

    with pytest.raises(UsageError, match="JSON cannot describe the parameters of the tool use"):
        tool(use)


def test_a_method_as_a_tool(provider):
    class Station:
        sky = "dry"

        @tool
        def weather(self, city: str):
            return self.sky

    provider.says(CALL, "Sun.")
    result = Agent(tools=[Station().weather], llm="openai:house").run("Oslo?")
    assert result.tool_calls[0]["output"] == "dry"
