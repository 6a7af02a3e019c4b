import asyncio
import dataclasses
import functools
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest

from support import outcomes, shout, shouting_cases
from tallymark import AgentResult, CostUnder, ForbiddenTools, Latency, evaluate, gate, load_run


async def shout_later(text):
    await asyncio.sleep(0)
    return text.upper()


class WithRun:
    def run(self, text, verbose=False):
        return AgentResult(text.upper())


class WithAsyncRun:
    async def run(self, text):
        return types.SimpleNamespace(output=text.upper())

    def __call__(self, *args):
        raise AssertionError("run is the way in")


class AsyncCallable:
    async def __call__(self, text):
        return text.upper()


@pytest.mark.parametrize(
    "agent",
    [
        shout,
        str.upper,
        shout_later,
        functools.partial(shout_later),
        lambda text: shout_later(text),
        WithRun(),
        WithRun().run,
        WithAsyncRun(),
        AsyncCallable(),
    ],
)
def test_every_kind_of_agent(agent):
    assert outcomes(evaluate(agent, shouting_cases(3))) == ["passed"] * 3


def test_the_agent_sees_the_input_alone_and_cannot_change_it():
    chat, seen = [{"role": "user", "content": "hi"}], []

    def agent(*args, **kwargs):
        seen.append((repr(args), kwargs))
        args[0].append({"role": "assistant"})
        return "a"

    results = evaluate(agent, [{"input": chat, "expected": "a"}], repeats=2, concurrency=1)
    assert seen == [(repr((chat,)), {})] * 2
    assert [case.input for case in results.cases] == [chat, chat]


def test_recorded_outputs_are_scored_without_an_agent():
    rows = [
        {"input": "a", "expected": "x", "actual_output": "x"},
        {"input": "b", "expected": "x", "output": ""},
        {"input": "c", "expected": "x"},
    ]
    assert outcomes(evaluate(None, rows)) == ["passed", "failed", "errored"]
    assert outcomes(evaluate(lambda _: "y", rows)) == ["failed"] * 3


class Panic(BaseException):
    pass


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize(
    "error", [ValueError("boom"), SystemExit(0), asyncio.CancelledError(), StopIteration(), Panic()]
)
def test_an_agent_that_raises_is_recorded_and_the_run_goes_on(kind, error):
    def agent(text):
        if text == "q1":
            raise error
        return text.upper()

    async def async_agent(text):
        return agent(text)

    results = evaluate(agent if kind == "sync" else async_agent, shouting_cases(3))
    assert outcomes(results) == ["passed", "errored", "passed"]
    broken = load_run(results.run_id).cases[1]
    assert type(error).__name__ in broken.error
    assert "raise error" in broken.traceback
    assert [result.score for result in results.scores["exact_match"]] == [1.0, None, 1.0]


def test_an_async_agent_whose_task_exits_does_not_end_the_loop():
    async def leave():
        sys.exit(0)

    async def agent(text):
        return await asyncio.create_task(leave())

    assert evaluate(agent, shouting_cases(1)).cases[0].error == "SystemExit: 0"
    assert outcomes(evaluate(shout_later, shouting_cases(1))) == ["passed"]


def test_a_stream_is_not_mistaken_for_an_answer():
    def agent(text):
        yield text

    assert "returned a stream" in evaluate(agent, shouting_cases(1)).cases[0].error


@dataclasses.dataclass
class Order:
    number: int


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (Order(7), {"number": 7}),
        ("nul \0 and half \ud83d", "nul \0 and half \ufffd"),
        ({(1, 2): {3}, "nan": float("nan")}, {"(1, 2)": [3], "nan": None}),
        (range(2), "range(0, 2)"),
        (10**40, 10**40),
        (
            {"vector": np.array([1.0, 2.0]), "client": object()},
            {"vector": [1, 2], "client": "<object>"},
        ),
        (object(), None),
    ],
    ids=["dataclass", "broken text", "odd dict", "object", "big", "array", "opaque"],
)
def test_any_output_reaches_scorers_as_it_is_and_is_stored(db, output, stored):
    def same_type(output):
        seen.append(type(output))
        return True

    seen = []
    results = evaluate(lambda _: output, shouting_cases(1), [same_type], db=db)
    assert seen == [type(output)]
    assert load_run(results.run_id, db=db).cases[0].output == stored


def test_latency_is_measured_unless_the_agent_reports_it():
    def slow(text):
        time.sleep(0.05)
        return text

    scorers = [Latency(max_ms=20)]
    assert outcomes(evaluate(slow, shouting_cases(1), scorers)) == ["failed"]
    unmeasured = evaluate(lambda t: AgentResult(slow(t), latency_ms=0), shouting_cases(1), scorers)
    assert outcomes(unmeasured) == ["failed"]
    reported = evaluate(lambda t: AgentResult(slow(t), latency_ms=5), shouting_cases(1), scorers)
    assert (outcomes(reported), reported.cases[0].latency_ms) == (["passed"], 5)


@pytest.mark.parametrize(
    ("reply", "keywords", "outcome"),
    [
        (AgentResult("a", cost=0.01), {}, "passed"),
        (AgentResult("a", cost=0.0, cost_known=True), {}, "passed"),
        (AgentResult("a", cost=0.06), {}, "failed"),
        (AgentResult("a", cost=0.0, cost_known=False), {}, "failed"),
        (AgentResult("a", cost=float("nan")), {}, "failed"),
        (AgentResult("a"), {}, "failed"),
        ("a", {}, "failed"),
        (AgentResult("a", cost=0.0, cost_known=False), {"cost": 0.01}, "failed"),
        (AgentResult("a", cost=0.01), {"cost": 0.5}, "passed"),
    ],
)
def test_cost(reply, keywords, outcome):
    results = evaluate(lambda _: reply, shouting_cases(1), [CostUnder(max_usd=0.05)], **keywords)
    assert gate(results, ["cost_under=1"]).outcome == outcome


def test_keys_in_errors_never_reach_the_store(monkeypatch, tmp_path):
    monkeypatch.setenv("ACME_API_KEY", "acme-0123456789")
    secrets = ["acme-0123456789", "sk-abcdefghijklmnop1234", "hunter22", "given-as-setting"]

    def agent(text):
        raise RuntimeError("bad key {} or {} at postgresql://me:{}@db".format(*secrets))

    def judge(output, api_key=None):
        return True

    results = evaluate(agent, shouting_cases(1), [judge], api_key=secrets[3])
    assert results.cases[0].error == "RuntimeError: bad key *** or sk-*** at postgresql://me:***@db"
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".tallymark").iterdir())
    assert not [secret for secret in secrets if secret.encode() in stored]


def test_a_recorded_latency_does_not_stand_in_for_a_live_agents():
    def slow(text):
        return AgentResult(text, latency_ms=900, cost=5.0)

    evaluate(lambda text: AgentResult(text, cost=0.0), shouting_cases(1)).export("last.csv")
    results = evaluate(slow, "last.csv", [Latency(max_ms=100), CostUnder()])
    assert [verdict.outcome for verdict in results.cases[0].scores.values()] == ["failed"] * 2
    assert results.cases[0].fields["recorded_output"] == "q0"


def test_an_output_that_cannot_be_stored_costs_only_its_own_case():
    results = evaluate(lambda text: 10**5000 if text == "q1" else shout(text), shouting_cases(3))
    assert outcomes(results) == ["passed", "errored", "passed"]


@pytest.mark.parametrize("input", [0, False, 2.5, ["a", 1], {"order": {"id": 7, "note": None}}])
def test_any_json_value_reaches_the_agent_as_it_is(input):
    assert evaluate(repr, [{"input": input, "expected": "x"}]).cases[0].output == repr(input)


def test_keys_in_errors_reach_no_export_and_no_log(monkeypatch, caplog, capsys):
    monkeypatch.setenv("ACME_API_KEY", "acme-0123456789")
    caplog.set_level("DEBUG")

    def leaky(output):
        raise RuntimeError("refused acme-0123456789")

    results = evaluate(lambda text: leaky(text) if text == "q0" else text, shouting_cases(2), leaky)
    for name in ("out.json", "out.jsonl", "out.csv"):
        results.export(name)
        exported = Path(name).read_text("utf-8")
        assert ("refused ***" in exported, "acme-0" in exported) == (True, False)
    assert "acme-0" not in results.summary() + caplog.text + "".join(capsys.readouterr())


def test_a_row_without_a_recorded_output_does_not_lend_the_agent_its_tool_calls():
    rows = [
        {"input": 1, "output": "ok", "tool_calls": ["search"]},
        {"input": 2, "tool_calls": ["search"]},
    ]
    results = evaluate(lambda _: AgentResult("ok", ["wipe"]), rows, [ForbiddenTools(["wipe"])])
    assert outcomes(results) == ["failed", "failed"]
