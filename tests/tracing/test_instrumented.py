"""A trace scores as its live run does: real frameworks, under their real instrumentation."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from provider import Reply
from support import write

OSLO, BERGEN = ({"name": "get_weather", "arguments": {"city": c}} for c in ("Oslo", "Bergen"))
ATLANTIS = {"name": "get_weather", "arguments": {"city": "Atlantis"}}
BOOKING = {"name": "book", "arguments": {"city": "Oslo", "nights": 2}}
HANDOFF = {"name": "transfer_to_clerk", "arguments": {}}
# The question, the calls that the model makes and those that it should, its answer, and whether
# the answer, the calls and the absence of a booking are right.
SCRIPT = [
    ("Does it rain in Oslo?", [OSLO], [OSLO], "Yes, rain.", (1, 1, 1)),
    ("Is there rain in Oslo today?", [OSLO], [OSLO], "It is sunny.", (0, 1, 1)),
    ("Oslo and Bergen?", [BERGEN, OSLO], [OSLO, BERGEN], "Both have rain.", (1, 1, 1)),
    ("And Bergen?", [OSLO], [BERGEN], "It has rain.", (1, 0, 1)),
    ("Should I go?", [BOOKING], [BOOKING], "Booked, for all the rain.", (1, 1, 0)),
    ("Guess.", [], [OSLO], "Maybe rain.", (1, 0, 1)),
    ("Atlantis?", [ATLANTIS], [ATLANTIS], "No rain.", (1, 0, 1)),
]
COST_OF_A_CALL = (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6


def scripted(script):
    def answer(seen):
        sent = json.dumps(seen.body.get("messages") or seen.body["input"])
        [(calls, said)] = [(made, said) for asked, made, _, said, _ in script if asked in sent]
        if not calls or "call_0" in sent:
            return Reply(said, usage=(1000, 100, 400))
        asked = [(call["name"], json.dumps(call["arguments"])) for call in calls]
        return Reply(tool_calls=asked, usage=(1000, 100, 400))

    return answer


@pytest.mark.parametrize(
    "setup",
    [
        "langgraph openinference.langchain",
        "langgraph openinference.langchain openinference.openai",
        "langgraph opentelemetry.langchain opentelemetry.openai",
        "langgraph opentelemetry.genai.langchain opentelemetry.genai.openai",
        "pydantic_ai pydantic_ai",
        "pydantic_ai pydantic_ai openinference.openai",
        "agents_sdk openinference.openai_agents",
        "agents_sdk opentelemetry.genai.openai_agents opentelemetry.genai.openai",
        "chat openinference.openai",
        "chat opentelemetry.openai",
        "chat opentelemetry.genai.openai",
        "responses openinference.openai",
        "responses opentelemetry.openai",
        "responses opentelemetry.genai.openai",
    ],
)
def test_the_result_the_live_trace_and_otlp_agree(provider, setup):
    handing_over = [("A clerk, please.", [HANDOFF], [HANDOFF], "It will rain.", (1, 1, 1))]
    script = SCRIPT + handing_over * setup.startswith("agents_sdk")
    provider.answer = scripted(script)
    about = {"expected": "rain", "forbidden_tools": ["book"]}
    cases = [{"input": row[0], "expected_tool_calls": row[2], **about} for row in script]
    write("cases.json", json.dumps(cases))
    program = [sys.executable, Path(__file__).with_name("instrumented.py"), *setup.split()]
    done = subprocess.run(program, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]

    names = ("contains", "tool_call_correctness", "trajectory_match", "forbidden_tools")
    right = {
        asked: {
            "error": None,
            "output": said,
            "scores": dict(zip(names, (text, calls, calls, allowed), strict=True)),
            "cost": round(COST_OF_A_CALL * (2 if made else 1), 9),
        }
        for asked, made, _, said, (text, calls, allowed) in script
    }
    printed = json.loads(done.stdout)
    for way, outcomes in printed["found"].items():
        assert {way: outcomes} == {way: right}
    assert (len(printed["found"]), printed["unread"]) == (4, {})
