"""What is scored is what the agent did, and what is no answer is an error."""

import asyncio
import subprocess
import sys
import time
from dataclasses import dataclass

import anthropic
import openai
import pytest

from provider import KEY, Reply
from support import outcomes, shouting_cases, wait_until
from tallymark import (
    Agent,
    AgentResult,
    CostUnder,
    ForbiddenTools,
    Latency,
    LLMClient,
    ModelError,
    Scorer,
    evaluate,
    gate,
    rescore,
    traced,
)
from tallymark.scorers.resolving import resolve

CHAT = [{"role": "user", "content": "Capital?"}]
MODEL = "openai:gpt-4o-mini"


@pytest.mark.parametrize("as_keyword", [False, True])
@pytest.mark.parametrize(
    ("field", "good", "bad", "scorer"),
    [
        ("tool_calls", ["look_up"], ["delete_account"], ForbiddenTools(["delete_*"])),
        ("cost", 0.01, 9, CostUnder(max_usd=1)),
        ("latency_ms", 5, 9000, Latency(max_ms=100)),
        ("retrieved_ids", ["a"], ["z"], resolve("recall_at_k")),
        ("context", ["true"], ["false"], Scorer.code("c")(lambda context: context == ["true"])),
    ],
)
def test_the_agents_own_report_is_scored(field, good, bad, scorer, as_keyword):
    for given, reported, outcome in ((good, bad, "failed"), (bad, good, "passed")):
        case = {"input": "q", "relevant_ids": ["a"]} | ({} if as_keyword else {field: given})
        reply, keywords = (
            AgentResult("a", **{field: reported}),
            {field: given} if as_keyword else {},
        )
        run = evaluate(lambda _, reply=reply: reply, [case], [scorer], **keywords)
        assert outcomes(run) == outcomes(rescore(run, [scorer], **keywords)) == [outcome]


def test_only_context_stands_in_where_the_agent_reports_none():
    case = {"input": "q", "tool_calls": ["look_up"], "cost": 0.01, "context": ["true"]}
    read = Scorer.code("read")(lambda context: context == ["true"])
    scorers = [ForbiddenTools(["delete_*"]), CostUnder(max_usd=1), read]
    [result] = evaluate(lambda _: "a", [case], scorers).cases
    assert [score.outcome for score in result.scores.values()] == ["errored", "failed", "passed"]


def test_recorded_latency_and_cost_are_in_the_runs_figures():
    run = evaluate(None, shouting_cases(2, output="Q0", latency_ms="1500", cost=0.25))
    assert (run.cases[0].latency_ms, run.usage["agent"].cost) == (1500, 0.5)
    assert "1,500 ms" in run.summary()
    assert "$0.50" in run.summary()


def agents_on(provider):
    client, sdk = LLMClient(MODEL), openai.OpenAI(base_url=provider.url, api_key=KEY)
    other = anthropic.Anthropic(base_url=provider.root, api_key=KEY)
    return {
        "Agent": Agent("desk", "Answer.", llm=client),
        "response": client.complete,
        "its text": lambda q: client.complete(q).content or "",
        "its text, wrapped": lambda q: {"answer": client.complete(q).content or ""},
        "its text, changed": lambda q: f"Answer: {client.complete(q).content}".lower(),
        "openai": lambda _: sdk.chat.completions.create(model="m", messages=CHAT),
        "anthropic": lambda _: other.messages.create(model="m", messages=CHAT, max_tokens=9),
    }


@pytest.mark.parametrize(
    "reply", [Reply("It is Lisbon, or", "length"), Reply("Lisbon", "content_filter"), Reply(None)]
)
def test_a_reply_that_the_model_did_not_finish_is_an_error(provider, reply):
    for name, agent in agents_on(provider).items():
        provider.says("Lisbon.", reply)
        cases = [{"input": "Capital?", "expected": "Lisbon"}] * 2
        run = evaluate(agent, cases, ["contains", "pii_leakage"], 1)
        assert outcomes(run) == ["passed", "errored"], name
        assert "the model's reply" in run.cases[1].error


def test_an_agent_may_recover_from_a_reply_that_was_cut_off(provider):
    provider.says(Reply("Well, as", "length"))
    client = LLMClient(MODEL)

    def agent(question):
        with pytest.raises(ModelError, match="cut off"):
            client.complete(question).check_finished()
        return "Q0"

    assert outcomes(evaluate(agent, shouting_cases(1))) == ["passed"]


def test_a_case_that_has_timed_out_spends_no_more(provider):
    client, refusals = LLMClient(MODEL), []

    def agent(question):
        time.sleep(0.4)
        with pytest.raises(ModelError, match="timed out") as refusal:
            client.complete(question)
        refusals.append(refusal)

    evaluate(agent, shouting_cases(1), timeout=0.05)
    wait_until(lambda: refusals)
    assert provider.seen == []


def test_a_traced_retriever_that_finds_nothing_has_reported_that():
    search = traced(kind="retriever")(lambda _: [])
    read = Scorer.code("read")(lambda context: context == ["true"])
    run = evaluate(lambda q: str(search(q)), [{"input": "q", "context": ["true"]}], [read])
    assert outcomes(run) == ["failed"]


@dataclass
class Loop:
    question: str
    me: object = None


class Job:
    def __init__(self, question):
        self.question = question

    def __repr__(self):
        return f"Job({self.question!r})"


def holding_itself(question):
    loop = Loop(question)
    loop.me = loop
    return loop


def command(code):
    return lambda q: subprocess.run([sys.executable, "-c", code, q], capture_output=True)


@pytest.mark.parametrize(
    "agent",
    [
        command("exit(1)"),
        lambda q: AgentResult(command("exit(1)")(q)),
        holding_itself,
        Job,
        lambda q: {"job": Job(q)},
        ValueError,
        lambda q: {"messages": [{"role": "user", "content": q}]},
        lambda _: None,
    ],
)
def test_a_repr_is_never_scored(agent):
    run = evaluate(agent, [{"input": "Paris or Rome?", "expected": "Paris"}], ["contains"])
    assert outcomes(run) == ["errored"]
    assert outcomes(rescore(run, ["contains"])) != ["passed"]


def test_a_command_that_succeeds_has_said_what_it_printed():
    cases = [{"input": "Paris or Rome?", "expected": city} for city in ("Paris", "Rome")]
    assert outcomes(evaluate(command("print('Rome')"), cases, ["contains"])) == ["failed", "passed"]


def test_a_failure_is_a_failure_everywhere_beside_an_error():
    run = evaluate(str.lower, shouting_cases(1), ["exact_match", Scorer.code("b")(lambda: 1 / 0)])
    assert (outcomes(run), run.errored_count, run.error_rate) == (["failed"], 0, 1)
    assert "0 passed, 1 failed, 0 errored" in run.summary()
    assert gate(run, ["cases.pass_rate=0"]).outcome == "invalid"


class Heavy(Scorer):
    name = "heavy"
    inline = True

    def check(self, sample):
        time.sleep(0.3)
        return True


async def blocks_the_loop(output):
    time.sleep(0.3)
    return True


@pytest.mark.parametrize("scorer", [Heavy(), blocks_the_loop])
def test_scoring_is_not_the_agents_time(scorer):
    async def agent(text):
        await asyncio.sleep(0.02 + int(text[1:]) / 500)
        return text

    run = evaluate(agent, shouting_cases(8), [scorer, Latency(max_ms=290)], 4)
    assert outcomes(run) == ["passed"] * 8


def test_a_call_that_hangs_does_not_hold_up_the_others():
    answered = []

    async def agent(text):
        await asyncio.sleep(0.01)
        while text == "q0" and len(answered) < 39:
            await asyncio.sleep(0.01)
        answered.append(text)
        return "a" * 10_000

    run = evaluate(agent, shouting_cases(40), [Scorer.code("any")(lambda: True)], 16, timeout=20)
    assert outcomes(run) == ["passed"] * 40


@pytest.mark.parametrize(
    ("answer", "guard", "outcome"), [("length", "stop", "errored"), ("stop", "length", "passed")]
)
def test_the_reply_that_counts_is_the_one_in_the_answer(provider, answer, guard, outcome):
    provider.says(Reply("It is Q0", answer), Reply("Y", guard))
    client = LLMClient(MODEL)

    def agent(question):
        said, _ = client.complete(question), client.complete("Is that safe?")
        return said.content

    assert outcomes(evaluate(agent, shouting_cases(1), ["contains"])) == [outcome]
