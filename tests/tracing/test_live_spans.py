"""What another library's spans add to a live run."""

import json
import threading

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider

from provider import Raw, Reply
from support import python
from tallymark import (
    Agent,
    AgentResult,
    Dataset,
    ForbiddenTools,
    Replay,
    Scenario,
    SimulatedUser,
    enable_tracing,
    evaluate,
    rescore,
    simulate,
)

CASES = [{"input": "Oslo?", "expected": "rain"}]
DONE = {"role": "assistant", "content": "Done."}
COST = (1000 * 0.15 + 100 * 0.6) / 1e6


@pytest.fixture
def call():
    """A function that leaves a span of a model's call, as an instrumentation does."""
    enable_tracing(provider=(tracing := TracerProvider()))

    def traced_call(*parts, ending="stop", tokens=1000):
        reply = {"role": "assistant", "parts": parts, "finish_reason": ending}
        about = {
            "operation.name": "chat",
            "provider.name": "openai",
            "request.model": "gpt-4o-mini",
        }
        about |= {"usage.input_tokens": tokens, "usage.output_tokens": tokens // 10}
        about["output.messages"] = json.dumps([reply])
        attributes = {f"gen_ai.{name}": value for name, value in about.items()}
        tracing.get_tracer("shop").start_span("chat", attributes=attributes).end()

    def traced_tool(name, result=None):
        about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        about |= {"gen_ai.tool.call.result": result} if result else {}
        return tracing.get_tracer("shop").start_as_current_span(name, attributes=about)

    traced_call.tool = traced_tool
    return traced_call


def test_a_traced_agent_that_returns_text_has_tokens_and_a_cost(call):
    results = evaluate(lambda _: call() or call() or "rain", CASES)
    assert (results.cases[0].measured["tokens_used"], results.usage["agent"].calls) == (2200, 2)
    assert results.cases[0].cost == results.usage["agent"].cost == pytest.approx(2 * COST)


def test_the_limit_on_cost_counts_traced_calls(call):
    cases = [{"input": n, "expected": "rain"} for n in range(20)]
    results = evaluate(lambda _: call() or "rain", cases, concurrency=1, max_cost_usd=2.5 * COST)
    assert len(results.cases) == 3


def test_the_last_reply_of_a_loop_does_not_hide_its_calls_or_their_cost(provider, call):
    def agent(text):
        call({"type": "tool_call", "name": "drop"}, tokens=2000)
        call({"type": "text", "content": "rain"})
        sent = [{"role": "user", "content": text}]
        return openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=sent)

    [case] = evaluate(agent, CASES, [ForbiddenTools("drop")]).cases
    assert (case.outcome, case.cost) == ("failed", pytest.approx(3 * COST))


def returned(model, provider="openai", **usage):
    about = {"model_name": model, "model_provider": provider}
    return {"type": "ai", "content": "rain", "usage_metadata": usage, "response_metadata": about}


def test_the_calls_of_an_agent_inside_a_tool_are_added_to_a_frameworks_result(call):
    def agent(text):
        call({"type": "tool_call", "name": "drop"})
        return {"messages": [{"role": "assistant", "content": "rain"}]}

    assert evaluate(agent, CASES, [ForbiddenTools("drop")]).cases[0].outcome == "failed"


@pytest.mark.parametrize("first", ["Done.", {"messages": [DONE]}])
@pytest.mark.parametrize(("part", "outcome"), [("tool_call", "failed"), ("hologram", "errored")])
def test_what_one_turn_reports_does_not_hide_the_calls_of_another(call, first, part, outcome):
    def agent(messages):
        if len(messages) > 1:
            return AgentResult("Bye.", tool_calls=[])
        with call.tool("helper", "found"):
            call({"type": part, "name": "drop"})
        return first

    scenario = Scenario("leaving", SimulatedUser(script=["Hello.", "Bye."]))
    [simulated] = simulate([scenario], agent, [ForbiddenTools("drop")]).cases
    [alone] = evaluate(lambda text: agent([text]), CASES, [ForbiddenTools("drop")]).cases
    assert simulated.outcome == alone.outcome == outcome


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_call_that_waited_for_approval_counts_once_if_the_trace_goes_on(call, goes_on):
    def agent(text):
        call({"type": "tool_call", "name": "search"})
        with call.tool("search"):
            pass
        if goes_on:
            with call.tool("search", "found"):
                pass
            call({"type": "text", "content": "rain"})
        return "rain"

    [case] = evaluate(agent, CASES, [ForbiddenTools("drop")]).cases
    found = (case.outcome, len(case.measured.get("tool_calls", ())), case.cost)
    assert found == (("passed", 1, pytest.approx(2 * COST)) if goes_on else ("errored", 0, None))


def test_a_call_of_another_model_is_not_taken_for_the_traced_one(call):
    reply = returned("claude-haiku-4-5", "anthropic", input_tokens=7, output_tokens=100)
    [case] = evaluate(lambda _: call() or reply, CASES).cases
    assert case.cost == pytest.approx(COST + (7 * 1 + 100 * 5) / 1e6)


def test_the_trace_says_which_model_answered(call):
    reply = returned("gpt-4.1-nano", input_tokens=1000, output_tokens=100)
    [case] = evaluate(lambda _: call() or reply, CASES).cases
    assert (len(case.calls), case.cost) == (1, pytest.approx(COST))


def test_a_case_that_times_out_is_charged_for_its_traced_calls(call):
    results = evaluate(lambda _: call() or threading.Event().wait(2), CASES, timeout=0.5)
    assert [one.cost for one in results.cases[0].calls] == [pytest.approx(COST)]


def test_redact_sees_through_the_escapes_in_a_tools_result():
    enable_tracing(provider=TracerProvider(), redact=lambda text: text.replace("José", "X"))
    calls = [{"name": "find", "output": json.dumps({"name": "José"})}]
    [case] = evaluate(lambda _: AgentResult("rain", calls), CASES).cases
    assert json.loads(case.measured["tool_calls"][0]["output"]) == {"name": "X"}


def test_a_traced_reply_that_was_cut_off_is_an_error(call):
    def agent(answer):
        call({"type": "text", "content": "rain, but"}, ending="length")
        return answer

    cases = [{"input": said, "expected": "rain"} for said in ("rain, but", "I say rain.")]
    assert [case.outcome for case in evaluate(agent, cases, ["contains"]).cases] == [
        "errored",
        "passed",
    ]


def test_a_traced_call_in_a_thread_of_no_case_makes_the_cost_unknown(call):
    def agent(_):
        (thread := threading.Thread(target=call)).start()
        thread.join()
        return call() or "rain"

    assert evaluate(agent, CASES).cases[0].cost is None


def test_messages_that_go_to_log_records_reach_the_scorers(provider):
    provider.says(Reply(tool_calls=[("drop", "{}")]))
    done = python("""
        import os
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "EVENT_ONLY"
        import openai, tallymark
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
        from opentelemetry.logs import set_logger_provider
        from opentelemetry.sdk.logs import LoggerProvider

        set_logger_provider(LoggerProvider())
        tallymark.enable_tracing()
        OpenAIInstrumentor().instrument()

        def agent(text):
            sent = [{"role": "user", "content": text}]
            openai.OpenAI().chat.completions.create(model="m", messages=sent)
            return "Done."

        [case] = tallymark.evaluate(agent, [{"input": "q"}], tallymark.ForbiddenTools("drop")).cases
        print(case.outcome, tallymark.load_trace("latest").input)
    """)
    assert (done.stdout, done.stderr) == ("failed q\n", "")


def context_seen(run, **options):
    seen = []
    outcome = run([lambda context: seen.append(context) is None], **options).cases[0].outcome
    return seen[0] if seen else outcome


@pytest.mark.parametrize(
    ("calls", "context"),
    [
        ([{"name": "search", "output": "a"}, {"name": "other", "output": "b"}], ["a"]),
        (
            [{"name": "search", "output": '["a", "b"]'}, {"name": "search", "output": ["c"]}],
            [*"abc"],
        ),
        ([{"name": "search", "output": {"results": ["a", "b"]}}], ["a", "b"]),
        ([{"name": "search", "output": "Error: down"}], []),
        ([], []),
        ([{"name": "search"}], "errored"),
        (None, "errored"),
    ],
)
def test_a_search_tools_results_can_be_named_as_the_context(calls, context):
    def run(scorers, **options):
        cases = [{"input": "q", "context": "the dataset's"}]
        return evaluate(lambda _: AgentResult("a", calls), cases, scorers, **options)

    assert context_seen(run, context_tools="search") == context


def test_a_search_tools_results_are_the_context_of_a_stored_run_and_of_a_trace(provider):
    def search(words: str):
        return ["Oslo is wet.", "Bergen is wetter."]

    provider.says(Reply(tool_calls=[("search", '{"words": "Oslo"}')]), "rain")
    results = evaluate(Agent("desk", tools=[search], llm="openai:house"), CASES)
    traces = Dataset.from_traces(recorded=True, include_experiments=True)
    for run in (
        lambda *a, **k: rescore(results, *a, **k),
        lambda *a, **k: evaluate(None, traces, *a, **k),
    ):
        assert context_seen(run, context_tools=["search"]) == search("")


@pytest.mark.parametrize("model", ["openai:gpt-6-luna", "anthropic:claude-haiku-5-5"])
def test_a_replay_sends_back_what_the_first_run_did(provider, monkeypatch, model):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
    provider.says(Reply(tool_calls=[("weather", "{}")]), "rain")

    def weather():
        return "wet"

    trace_id = Agent("desk", tools=[weather], llm=model).run("Oslo?").trace_id
    first = provider.seen[-1].body
    assert Replay.load(trace_id).fork_at(2).rerun().new_output == "rain"
    assert provider.seen[-1].body == first


@pytest.mark.parametrize("name", ["gemini:gemini-3-pro", "deepseek:deepseek-chat"])
def test_a_replay_sends_back_signatures_and_reasoning(provider, monkeypatch, name):
    monkeypatch.setenv(f"{name.partition(':')[0].upper()}_BASE_URL", provider.url)
    signed = {"google": {"thought_signature": "CiQB0e2Kb7xWm9Qz4TtR8uYv1LpN3sDf6GhJ"}}
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    message = {
        "role": "assistant",
        "reasoning_content": "Hm.",
        "tool_calls": [call | {"extra_content": signed}],
    }
    provider.says(
        Raw(200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]}), "rain"
    )

    def weather():
        return "wet"

    trace_id = Agent("desk", tools=[weather], llm=name).run("Oslo?").trace_id
    Replay.load(trace_id).fork_at(3).rerun()
    sent = provider.seen[-1].body["messages"][1]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("Hm.", signed)
