import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion

from provider import Raw, Reply
from support import never_called, outcomes, shout, shouting_cases, tallymark, write
from tallymark import (
    Agent,
    AgentResult,
    CostUnder,
    Dataset,
    LLMClient,
    LLMJudge,
    LLMResponse,
    ModelCall,
    UsageError,
    evaluate,
    gate,
    load_run,
    rescore,
    set_rate_overrides,
)

CENT_A_CALL = {"house": (10, 0)}  # the test server counts 1,000 tokens in and 100 out


def cost(model, **settings):
    return LLMClient(model, **settings).complete("Hi").usage.cost


def test_known_unknown_and_self_hosted(provider):
    assert cost("openai:gpt-6-luna") == pytest.approx((1000 * 0.10 + 100 * 0.50) / 1e6)
    assert cost("openai:my-fine-tune") is None
    assert cost("azure:prod-a", base_url=provider.url, api_key="k") is None
    assert cost("ollama:deepseek-chat", base_url=provider.url) == 0
    provider.says(Reply("a", usage=None))
    assert (cost("openai:gpt-6-luna"), cost("vllm:m", base_url=provider.url)) == (None, 0)


def test_overrides_by_the_longest_prefix(provider):
    provider.says(Reply("a", usage=(1000, 100, 400)))
    set_rate_overrides({"gpt": (1, 1), "gpt-6": (2, 10, 0.5)})
    assert cost("openai:gpt-6-luna") == pytest.approx((600 * 2 + 400 * 0.5 + 100 * 10) / 1e6)
    assert cost("openai:gpt-x") == pytest.approx(1100 / 1e6)
    set_rate_overrides(None)
    assert cost("openai:gpt-x") is None
    for bad in ({"m": 3}, {"m": (1,)}, {"m": (1, -1)}):
        with pytest.raises(UsageError):
            set_rate_overrides(bad)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_models_json_beside_the_store(provider, encoding):
    rates = {"pricing": {"house": {"input_per_1m": 10, "output_per_1m": 100}}}
    write("runs/models.json", json.dumps(rates), encoding)
    results = evaluate(LLMClient("openai:house-1").acomplete, shouting_cases(1), db="runs/a.db")
    assert results.cases[0].cost == pytest.approx(0.02)


def test_a_broken_catalog_is_reported_before_anything_is_paid(provider, monkeypatch):
    monkeypatch.setenv("TALLYMARK_MODEL_CATALOG", str(write("m.json", '{"pricing": {"a": 1}}')))
    with pytest.raises(UsageError, match=r"Could not read the prices in m\.json"):
        cost("openai:a")
    assert not provider.seen


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_agents_calls_are_counted_apart_from_the_judges(provider, kind):
    set_rate_overrides({"house": (10, 0), "judge": (1, 0)})
    client = LLMClient("openai:house")

    def agent(text):
        return [client.complete(text).content for _ in range(int(text[1:]) + 1)][-1]

    async def async_agent(text):
        return [await client.acomplete(text) for _ in range(int(text[1:]) + 1)][-1]

    scorers = [CostUnder(0.025), LLMJudge(llm="openai:judge")]
    run_id = evaluate(agent if kind == "sync" else async_agent, shouting_cases(3), scorers).run_id
    results = load_run(run_id)
    assert [case.cost for case in results.cases] == pytest.approx([0.01, 0.02, 0.03])
    assert outcomes(results) == ["passed", "passed", "failed"]
    assert results.cases[0].calls[1] == ModelCall("openai:judge", 1000, 100, 0.001, judge=True)
    used = {who: (u.calls, u.input_tokens, u.cost) for who, u in results.usage.items()}
    assert used == {"agent": (6, 6000, 0.06), "judges": (3, 3000, 0.003)}
    assert (
        "Judges: openai:judge, 3 calls, 3,000 tokens in and 300 out, cost $0.0030"
        in results.summary()
    )
    assert rescore(results, ["cost_under"]).usage["judges"].calls == 0


def test_one_unpriced_call_makes_the_cost_unknown(provider):
    set_rate_overrides(CENT_A_CALL)

    def agent(text):
        return [LLMClient(model).complete(text).content for model in ("openai:house", "openai:x")]

    results = evaluate(agent, shouting_cases(1), [CostUnder(1)])
    assert (outcomes(results), results.usage["agent"].cost) == (["failed"], None)
    assert "cost $0.0100 and more (unknown for 1 case)" in results.summary()


def test_a_go_that_failed_was_paid_for(provider):
    set_rate_overrides(CENT_A_CALL)
    replies = iter([None, "Q0"])

    def agent(text):
        LLMClient("openai:house").complete(text)
        return next(replies).upper()

    assert evaluate(agent, shouting_cases(1)).usage["agent"].cost == 0.01
    resumed = evaluate(agent, shouting_cases(1), resume="latest")
    assert (resumed.cases[0].cost, resumed.usage["agent"].cost) == (0.01, 0.02)


def test_what_a_function_model_costs(provider):
    set_rate_overrides(CENT_A_CALL)
    verdict = '{"score": 1}'
    models = [
        (lambda prompt: verdict, None),
        (lambda prompt: LLMResponse(verdict, usage=ModelCall("mine", cost=0.5)), 0.5),
        (lambda prompt: LLMClient("openai:house").complete(prompt).content, 0.01),
    ]
    for model, dollars in models:
        judges = evaluate(shout, shouting_cases(1), ["llm_judge"], judge=model).usage["judges"]
        assert (judges.calls, judges.cost) == (1, dollars)


def test_the_limit_stops_a_run_that_can_be_resumed(provider):
    set_rate_overrides(CENT_A_CALL)
    terms = (
        LLMClient("openai:house").acomplete,
        shouting_cases(10),
        [LLMJudge(llm="openai:house")],
        1,
    )
    results = evaluate(*terms, max_cost_usd=0.05)
    assert (len(results.cases), results.errored_count, len(provider.seen)) == (3, 0, 6)
    assert "3 of 10 results: it has spent its limit of $0.05" in results.summary()
    assert gate(results).outcome == "invalid"
    assert len(evaluate(*terms, max_cost_usd=0.04, resume="latest").cases) == 5
    finished = evaluate(*terms, max_cost_usd=0.1, resume="latest")
    assert (gate(finished).outcome, finished.info.status, len(provider.seen)) == (
        "passed",
        "finished",
        20,
    )


def test_the_limit_counts_what_an_agent_reports():
    results = evaluate(lambda t: AgentResult(t, cost=1), shouting_cases(9), None, 1, max_cost_usd=2)
    assert len(results.cases) == 2


def test_the_limit_says_so_when_it_cannot_price(provider, caplog):
    with pytest.raises(UsageError, match="the price of openai:mine is unknown"):
        evaluate(never_called, shouting_cases(9), [LLMJudge(llm="openai:mine")], max_cost_usd=1)
    agent = LLMClient("openai:mine").acomplete
    results = evaluate(agent, shouting_cases(9), concurrency=1, max_cost_usd=1)
    assert len(results.cases) == 1
    assert "the price of openai:mine is unknown" in results.info.stop_reason
    assert evaluate(agent, shouting_cases(1), max_cost_usd=1).complete
    assert "The run has ended, but the limit on cost cannot be kept" in caplog.text
    assert evaluate(shout, shouting_cases(9), max_cost_usd=1).complete
    assert caplog.text.count("The agent reports no cost") == 1


def test_a_dry_run_estimates_the_calls_that_the_run_then_makes(provider):
    Dataset([*shouting_cases(3, output="a", context=["c"]), {"input": "q", "output": "a"}]).save(
        "c.json"
    )
    scorers = "faithfulness,hallucination,g_eval,pairwise_judge,toxicity(llm='openai:other')"
    args = ["eval", "run", "--dataset", "c.json", "--scorers", scorers, "--repeats", "2"]
    estimate = tallymark(*args, "--dry-run").stdout
    assert "openai:gpt-6-luna: about 27 judge calls" in estimate
    assert "openai:other: about 8 judge calls" in estimate
    assert not provider.seen
    assert not Path(".tallymark").exists()
    assert tallymark(*args).returncode == 0
    assert len(provider.seen) == 27 + 8


def test_the_limit_on_the_command_line(provider):
    Dataset(shouting_cases(20, output="a")).save("c.json")
    args = ["--dataset", "c.json", "--scorers", "toxicity", "--max-cost-usd", "0.0001"]
    done = tallymark("eval", "run", *args)
    assert (done.returncode, "To go on: tallymark eval run" in done.stdout) == (3, True)


def test_calls_from_the_agents_own_threads_make_its_cost_unknown(provider, caplog):
    set_rate_overrides(CENT_A_CALL)
    client = LLMClient("openai:house")

    def agent(text):
        with ThreadPoolExecutor() as pool:
            list(pool.map(client.complete, "abc"))
        return client.complete(text)

    results = evaluate(agent, shouting_cases(9), [CostUnder(0.02)], 1, max_cost_usd=0.08)
    assert (outcomes(results), results.usage["agent"].cost) == (["failed"] * 2, None)
    assert caplog.text.count("belongs to no case") == 1


def test_prices_that_the_table_cannot_give(provider):
    set_rate_overrides({"llama": (1, 1), "openai:": (9, 0), "gpt-6": (2, 0)})
    assert cost("llama.cpp:qwen3", base_url=provider.url) == 0
    assert (cost("openai:gpt-6-x"), cost("openai:other")) == pytest.approx((0.002, 0.009))
    set_rate_overrides(None)
    assert cost("ollama:big:120b-cloud", base_url=provider.url) is None
    assert cost("openai:gpt-6-luna", extra_body={"service_tier": "scale"}) is None
    choice = {"message": {"content": "a"}}
    provider.says(Raw(200, {"choices": [choice], "usage": {"prompt_tokens": 9, "cost": 0.5}}))
    assert cost("openrouter:any", base_url=provider.url) == 0.5


def test_a_call_is_priced_at_the_tier_that_served_it(provider):
    usual, asking = cost("openai:gpt-6-luna"), {"extra_body": {"service_tier": "priority"}}
    assert cost("openai:gpt-6-luna", **asking) == pytest.approx(2 * usual)
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    reply = {"choices": [{"message": {"content": "a"}}], "usage": usage}
    provider.says(*(Raw(200, reply | {"service_tier": tier}) for tier in ("default", "flex")))
    assert cost("openai:gpt-6-luna", **asking) == usual
    assert cost("openai:gpt-6-luna") == pytest.approx(usual / 2)


@pytest.mark.parametrize("name", ["ollama", "lmstudio", "vllm"])
def test_a_self_hosted_model_is_within_any_budget(provider, name):
    agent = Agent(llm=LLMClient(name, "house", base_url=provider.url))
    [case] = evaluate(agent.run, shouting_cases(1), [CostUnder(0)]).cases
    assert (case.outcome, case.cost) == ("passed", 0)


@pytest.mark.parametrize("name", ["openai", "azure", "bedrock"])
def test_a_private_model_fails_a_budget_until_it_has_a_rate(provider, name):
    agent = Agent(llm=LLMClient(name, "house", base_url=provider.url, api_key="k"))
    [result] = evaluate(agent.run, shouting_cases(1), [CostUnder(1)]).scores["cost_under"]
    assert (result.outcome, "unknown" in result.reason) == ("failed", True)
    set_rate_overrides(CENT_A_CALL)
    assert outcomes(evaluate(agent.run, shouting_cases(1), [CostUnder(1)])) == ["passed"]


def test_a_raw_reply_is_counted_as_the_client_counts_it():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015, "cost": 0.5}
    message = {"message": {"role": "assistant", "content": "A"}, "finish_reason": "stop"}
    reply = ChatCompletion.construct(
        object="chat.completion", model="m", choices=[message], usage=usage
    )
    used = evaluate(lambda _: reply, [{"input": "a", "expected": "A"}]).usage["agent"]
    assert (used.output_tokens, used.cost) == (1005, 0.5)


@pytest.mark.parametrize(("of_client", "of_case"), [(0.05, 30), (30, 0.05)])
def test_requests_that_time_out_count_towards_the_limit(provider, of_client, of_case):
    provider.answer = lambda seen: time.sleep(0.5) or "Late."
    set_rate_overrides({"dear": (0, 1000)})
    client = LLMClient("openai:dear", max_tokens=1000, timeout=of_client)
    run = evaluate(client.acomplete, shouting_cases(100), None, 1, timeout=of_case, max_cost_usd=2)
    assert len(provider.seen) <= 3
    assert (run.usage["agent"].known_cost, gate(run).outcome) == (len(provider.seen), "invalid")
    assert "with no reply, at an estimate" in run.summary()
