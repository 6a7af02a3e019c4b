import random
import socket
import threading
import time
from email.utils import formatdate

import pytest

from provider import Raw, agreeable, error
from support import outcomes, shout, shouting_cases, tallymark, write
from tallymark import LLMClient, LLMJudge, ModelAccessError, ModelError, evaluate, gate, load_run

SOON = {"retry-after-ms": "5"}


@pytest.mark.parametrize(
    ("headers", "least"),
    [
        (lambda: {"Retry-After": "0.7"}, 0.7),
        (lambda: {"retry-after-ms": "600", "Retry-After": "100"}, 0.6),
        (lambda: {"Retry-After": formatdate(time.time() + 2, usegmt=True)}, 0.9),
        (lambda: {"Retry-After": "soon"}, 0.3),
    ],
)
def test_a_429_is_waited_out(provider, headers, least):
    times = []

    def answer(seen):
        times.append(time.monotonic())
        return agreeable(seen) if times[1:] else error(429, headers=headers())

    provider.answer = answer
    assert LLMJudge().score(input="q", output="a").passed
    assert times[1] - times[0] >= least


@pytest.mark.parametrize(
    "fault",
    [error(500, headers=SOON), error(529, headers=SOON), Raw(200, None), error(200, code=502)],
)
def test_a_passing_fault_is_tried_again(provider, fault):
    provider.says(fault, "fine")
    assert LLMClient("openai:m").complete("Hi").content == "fine"


@pytest.mark.parametrize(
    ("fault", "calls"),
    [
        (error(503, "Down.", SOON), 5),
        (error(500, "Down.", {"x-should-retry": "false"}), 1),
        (error(400, "Too long.", code="context_length_exceeded"), 1),
        (error(403, "Your input was flagged."), 1),
        (error(400, "Bad input: 'your credit balance' and insufficient_quota."), 1),
        (error(429, "Request too large for m on tokens per min.", SOON), 1),
    ],
)
def test_a_fault_of_one_call_costs_one_case(provider, fault, calls):
    provider.answer = lambda seen: fault if "Q1" in seen.prompt else agreeable(seen)
    results = evaluate(shout, shouting_cases(3), [LLMJudge()])
    assert outcomes(results) == ["passed", "errored", "passed"]
    assert fault.body["error"]["message"] in results.scores["llm_judge"][1].reason
    assert len(provider.seen) == 2 + calls


def test_a_server_that_never_answers(provider):
    provider.answer = lambda seen: time.sleep(5)
    with pytest.raises(ModelError, match=r"no reply within 0\.2 s"):
        LLMClient("openai:m", timeout=0.2, max_retries=0).complete("Hi")


def test_with_30_percent_throttled_every_case_is_scored(provider):
    rng = random.Random(0)
    provider.answer = lambda s: error(429, headers=SOON) if rng.random() < 0.3 else agreeable(s)
    results = evaluate(shout, shouting_cases(1000), [LLMJudge()], concurrency=50)
    assert (results.metrics["llm_judge"].n, results.errored_count) == (1000, 0)
    assert len(provider.seen) > 1300


def test_the_limit_follows_the_endpoint_down_and_up_for_all_its_clients(provider):
    lock, state = threading.Lock(), {"room": 4, "busy": 0, "most": 0, "throttled": 0}

    def answer(seen):
        with lock:
            if state["busy"] >= state["room"]:
                state["throttled"] += 1
                return error(429, headers=SOON)
            state["busy"] += 1
            state["most"] = max(state["most"], state["busy"])
        time.sleep(0.03)
        with lock:
            state["busy"] -= 1
        return agreeable(seen)

    provider.answer = answer
    judges = [LLMJudge(llm=f"openai:{name}", name=name) for name in "ab"]
    assert evaluate(shout, shouting_cases(100), judges, 20, cache=False).errored_count == 0
    assert state["throttled"] < 400  # with no limit, it is thousands
    state["room"] = 100
    evaluate(shout, shouting_cases(150), judges, 20, cache=False)
    assert state["most"] > 15


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(401, "Incorrect API key."), "refused access.*Check OPENAI_API_KEY"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), "refused access"),
        (error(429, "Pay up.", type="insufficient_quota"), "no quota or credit left.*Pay up"),
        (error(402), "no quota or credit left"),
        (error(400, "Your credit balance is too low."), "no quota or credit left"),
        (error(400, "You have reached your specified API usage limits."), "no quota"),
        (error(400, "You have reached your specified workspace API usage limits."), "no quota"),
        (error(429, details={"error_code": "contract_spend_limit_reached"}), "no quota"),
        (error(400, details={"error_code": "organization_on_hold"}), "refused access"),
        (error(404, "No such model."), "was not found"),
        (error(429, headers={"Retry-After": "3600"}), "throttled for 3600 s"),
        (error(429, headers=SOON), "throttled again and again"),
    ],
)
def test_a_fault_of_every_call_stops_the_run_and_loses_no_answer(provider, fault, message):
    asked = []

    def agent(text):
        asked.append(text)
        return shout(text)

    provider.answer = lambda seen: fault if len(provider.seen) > 5 else agreeable(seen)
    with pytest.raises(ModelAccessError, match=message) as caught:
        evaluate(agent, shouting_cases(60), ["exact_match", LLMJudge()], concurrency=1)
    assert len(asked) == 6
    assert gate(caught.value.run_id, max_error_rate=1).outcome == "invalid"

    provider.answer = agreeable
    resumed = evaluate(agent, shouting_cases(60), ["exact_match", LLMJudge()], resume="latest")
    assert (outcomes(resumed), len(asked)) == (["passed"] * 60, 60)


def test_the_agents_bad_key_stops_the_run_too_however_it_is_wrapped(provider):
    def agent(text):
        try:
            return LLMClient("openai:m").complete(text)
        except ModelError as cause:
            raise RuntimeError("the chain failed") from cause

    provider.says(error(401))
    with pytest.raises(ModelAccessError):
        evaluate(agent, shouting_cases(100))
    assert len(provider.seen) <= 4
    assert len(load_run("latest").cases) == 0


def test_a_server_that_is_not_running_is_one_error_on_the_command_line(monkeypatch):
    write("cases.csv", "input,output\n" + "q,a\n" * 50)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_BASE_URL", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        args = ["--dataset", "cases.csv", "--scorers", "toxicity", "--judge", "ollama:m"]
        done = tallymark("eval", "run", *args)
    cause, advice = done.stderr.splitlines()
    assert (done.returncode, cause[:34]) == (3, "Error: Could not reach ollama:m at")
    assert "--resume" in advice


REFUSALS = {
    "temperature": error(400, "Only the default (1) is supported.", param="temperature"),
    "max_tokens": error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'."),
    "max_completion_tokens": Raw(422, {"detail": [{"loc": ["body", "max_completion_tokens"]}]}),
    "response_format": error(400, "response_format is not supported with this model."),
}


@pytest.mark.parametrize(
    ("name", "refused", "lessons"),
    [
        ("azure", ["temperature"], 1),
        ("azure", ["max_completion_tokens"], 1),
        ("vllm", ["max_tokens"], 1),
        ("openai", ["response_format"], 2),
        ("vllm", list(REFUSALS), 5),
    ],
)
def test_what_a_model_refuses_is_learnt_once(provider, name, refused, lessons):
    def answer(seen):
        return next((REFUSALS[key] for key in refused if key in seen.body), None) or agreeable(seen)

    provider.answer = answer
    judge = LLMClient(name, "prod-a", base_url=provider.url, api_key="k")
    results = evaluate(shout, shouting_cases(20), [LLMJudge(llm=judge)], 1, check_judges=False)
    assert (outcomes(results), len(provider.seen)) == (["passed"] * 20, 20 + lessons)
    lengths = {"max_tokens", "max_completion_tokens"}
    assert lengths & provider.seen[-1].body.keys() or lengths <= set(refused)


def test_a_refusal_about_one_case_teaches_nothing(provider):
    too_long = error(400, "The prompt plus max_completion_tokens is past the context window.")
    provider.answer = lambda seen: too_long if "Q0" in seen.prompt else agreeable(seen)
    results = evaluate(shout, shouting_cases(2), [LLMJudge()], concurrency=1)
    assert outcomes(results) == ["errored", "passed"]
    assert "max_completion_tokens" in provider.seen[-1].body


def test_a_bad_value_is_an_error_and_teaches_nothing(provider):
    provider.says(error(400, "Expected a value <= 2.", param="temperature"))
    with pytest.raises(ModelError, match="<= 2"):
        LLMClient("openai:m", temperature=7).complete("Hi")
    too_much = error(400, "'max_tokens' or 'max_completion_tokens' is too large.")
    provider.answer = lambda s: (
        too_much if s.body.get("max_completion_tokens", 0) > 99 else agreeable(s)
    )
    with pytest.raises(ModelError, match="too large"):
        LLMClient("openai:m", max_tokens=200).complete("Hi")
    assert LLMJudge(llm="openai:m").score("q", "a").passed
    LLMClient("openai:m", max_tokens=20, temperature=0).complete("Hi")
    assert provider.seen[-1].body.items() >= {"max_completion_tokens": 20, "temperature": 0}.items()
