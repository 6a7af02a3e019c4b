import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from provider import Reply
from support import ROOT, write
from tallymark import (
    Agent,
    Dataset,
    EvalError,
    LLMClient,
    Replay,
    UsageError,
    enable_tracing,
    evaluate,
    gate,
    traced,
)

REFUND = Reply(tool_calls=[("refund", '{"order": 7}')])


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    def refund(order: int):
        refunds.append(order)
        return f"refunded {order}"

    return refund


@pytest.fixture
def replay(provider, refund, refunds):
    provider.says(REFUND, "Done.")
    result = Agent("desk", "Old.", [refund], "openai:house").run("Refund 7.")
    provider.seen.clear()
    refunds.clear()
    return Replay.load(result.trace_id)


def test_a_fork_pays_only_for_what_follows_it(replay, provider, refunds):
    provider.says("Refunded order 7.")
    fork = replay.fork_at(step=3).modify_prompt("New.").modify_config(temperature=0.5)
    result = fork.rerun()
    [sent] = [seen.body for seen in provider.seen]
    assert [m.get("content") for m in sent["messages"]] == ["New.", "Refund 7.", None, "refunded 7"]
    assert (sent["temperature"], sent["tools"][0]["function"]["name"]) == (0.5, "refund")
    assert (result.original_output, result.new_output) == ("Done.", "Refunded order 7.")
    assert (fork.compare(result).diverged_at, result.steps_executed, refunds) == (3, 1, [])
    assert len(Dataset.from_traces()) == 1


@pytest.mark.parametrize("step", [0, 1, 2])
def test_the_refund_does_not_run_again(replay, provider, refund, refunds, step):
    provider.says(*[REFUND] * (step < 2), "Done.")
    result = replay.fork_at(step).with_tools([refund]).rerun()
    assert [call["disposition"] for call in result.tool_dispositions] == ["recorded"]
    assert (refunds, result.comparison.diverged_at) == ([], None)


def test_a_new_call_runs_only_if_it_is_allowed_by_name(replay, provider, refund, refunds):
    def rerun(*policy, **allowed):
        provider.says(Reply(tool_calls=[("refund", '{"order": 8}')]), "Done.")
        fork = replay.fork_at(1).modify_input("Refund 8.").with_tools([refund])
        return fork.with_tool_policy(*policy, **allowed).rerun()

    blocked = rerun()
    assert (len(blocked.blocked_tool_calls), blocked.comparison.diverged_at) == (1, 1)
    with pytest.raises(EvalError, match="no result of refund"):
        rerun("error")
    assert refunds == []
    assert (rerun(allow=["refund"]).input, refunds) == ("Refund 8.", [8])


def test_stubs_overrides_and_another_model(replay):
    def echo(messages):
        return messages[-1]["content"]

    stubbed = replay.fork_at(2).with_model(echo).with_tool_stub("refund", "declined").rerun()
    assert (stubbed.new_output, stubbed.comparison.diverged_at) == ("declined", 2)
    fork = replay.fork_at(2).with_model(echo).with_tool_override("refund", lambda order: order + 1)
    assert fork.rerun().new_output == "8"


def test_a_recorded_rerun_calls_nothing(replay, provider, refunds):
    result = replay.fork_at(0).with_determinism("recorded").rerun()
    assert (result.new_output, result.cost, provider.seen, refunds) == ("Done.", 0, [], [])
    with pytest.raises(UsageError, match="a new prompt would do nothing"):
        replay.fork_at(0).with_determinism("recorded").modify_prompt("New.").rerun()


def test_a_trace_is_not_sent_to_a_host_that_it_never_saw(replay, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(UsageError, match="with_model"):
        replay.fork_at(3).rerun()
    assert provider.seen == []


def test_what_is_missing_is_named():
    enable_tracing(content=False, provider=TracerProvider())
    replay = Replay.load(Agent(llm=str.upper).run("a").trace_id)
    with pytest.raises(UsageError, match="lacks the messages"):
        replay.fork_at(1)
    with pytest.raises(UsageError, match="has 2 steps"):
        replay.fork_at(2)


def test_saved_tests_are_whole_lines_that_evaluate_reads(replay):
    result = replay.fork_at(3).with_determinism("recorded").rerun()
    path = write("suite.jsonl", '{"input": "hello", "expected": "Done."}')
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda n: result.save_as_test(path, "x" * 20_000 + str(n), "Done."), range(40))
        )
    run = evaluate(lambda _: "Done.", path)
    assert run.metrics["exact_match"].passed == 41
    assert run.cases[-1].fields["source_trace_id"] == replay.trace.id
    result.save_as_test(path)
    assert json.loads(Path(path).read_text().splitlines()[-1])["input"] == "Refund 7."
    assert gate(evaluate(lambda _: "Done.", path)).outcome == "invalid"
    with pytest.raises(UsageError, match="jsonl"):
        result.save_as_test("suite.csv")


def test_the_story_of_a_pydantic_ai_agent():
    story = [sys.executable, ROOT / "examples" / "trace_to_test" / "story.py"]
    done = subprocess.run(story, capture_output=True, text=True, timeout=90)
    for line in (
        "The rerun diverges at step 3.",
        "Refunds tried so far: 1",
        "The old prompt: failed",
        "The new prompt: passed",
    ):
        assert line in done.stdout.splitlines(), done.stdout + done.stderr


def test_untraced_tools_answer_in_their_order_and_a_structured_answer_ends_the_rerun(provider):
    poll = Reply(tool_calls=[("poll", "{}")])
    provider.says(poll, poll, Reply(tool_calls=[("final_result", '{"sent": true}')]))

    @traced(kind="agent")
    def tracker(question):
        chat = [{"role": "user", "content": question}]
        for status in ("pending", "shipped", ""):
            chat.append(LLMClient("openai:house").complete(chat).message)
            chat.append({"role": "tool", "tool_call_id": "call_0", "content": status})

    tracker("Where?")
    result = Replay.load("latest").fork_at(2).with_determinism("recorded").rerun()
    assert [step.output for step in result.steps if step.kind == "tool"] == ["shipped"]
    assert result.new_output == result.original_output == {"sent": True}


def test_a_rerun_ends_at_the_first_answer_and_not_inside_a_tool(provider):
    llm = LLMClient(function=lambda prompt: prompt + "!")
    traced(kind="agent")(lambda q: llm.complete(llm.complete(q).content).content)("a")
    result = Replay.load("latest").fork_at(1).with_determinism("recorded").rerun()
    assert (result.original_output, result.new_output, result.comparison.diverged_at) == (
        "a!",
        "a!",
        None,
    )

    def refund(order: int):
        return llm.complete("inner").content

    provider.says(REFUND, "Done.")
    with pytest.raises(UsageError, match="inside a tool"):
        Replay.load(Agent(tools=[refund], llm="openai:house").run("7").trace_id).fork_at(3)


def test_looking_through_the_steps(replay):
    steps = replay.steps()
    assert (len(steps), steps[2].kind, steps[2].output) == (4, "tool", "refunded 7")
    assert (replay.inspect(2), "refund" in replay.summary()) == (steps[2], True)


def test_an_awaited_rerun_is_saved_with_the_trace_that_is_named(replay, provider):
    provider.says("Sent back.")
    result = asyncio.run(replay.fork_at(step=3).modify_prompt("New.").arerun())
    result.save_as_test(
        "suite.jsonl", input="Undo 7.", expected_output=result.new_output, source_trace_id="abc"
    )
    [case] = evaluate(Agent(llm="openai:house").run, "suite.jsonl").cases
    assert (case.input, case.outcome, case.fields["source_trace_id"]) == (
        "Undo 7.",
        "passed",
        "abc",
    )
