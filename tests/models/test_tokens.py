"""An `api_key` that is a function."""

import asyncio
import itertools
import pickle
import threading

import pytest

from provider import agreeable, error
from support import shout, shouting_cases
from tallymark import LLMClient, LLMJudge, ModelAccessError, UsageError, evaluate, gate
from tallymark.core.secrets import known_secrets


def counting():
    numbers = itertools.count()
    return lambda: f"fresh-token-{next(numbers):04}"


def one_token():
    return "fresh-token-kept"


def bearers(provider):
    return [seen.headers["authorization"].removeprefix("Bearer ") for seen in provider.seen]


@pytest.mark.parametrize("name", ["openai", "azure", "gemini", "anthropic"])
def test_each_request_gets_a_fresh_bearer_token(provider, name):
    provider.says(error(503, headers={"retry-after-ms": "1"}), "fine")
    client = LLMClient(name, "m", base_url=provider.url, api_key=counting())
    client.complete("a")
    client.complete("b")
    assert bearers(provider) == [f"fresh-token-000{n}" for n in range(3)]
    assert "api-key" not in provider.seen[0].headers


def test_an_async_function_runs_on_the_callers_loop(provider):
    async def main():
        async def token():
            return f"on-my-loop-{asyncio.get_running_loop() is mine}"

        mine = asyncio.get_running_loop()
        await LLMClient("openai:m", api_key=token).acomplete("Hi")

    asyncio.run(main())
    assert bearers(provider) == ["on-my-loop-True"]


def test_a_function_that_blocks_holds_up_no_other_call(provider):
    other_has_ended = threading.Event()

    async def main():
        slow = LLMClient("openai:a", api_key=lambda: f"waited-{other_has_ended.wait(10)}")
        waiting = asyncio.create_task(slow.acomplete("Hi"))
        await asyncio.sleep(0.05)
        await LLMClient("openai:b").acomplete("Hi")
        other_has_ended.set()
        await waiting

    asyncio.run(main())
    assert bearers(provider)[1] == "waited-True"


def test_a_401_is_tried_once_more(provider):
    client = LLMClient("openai:m", api_key=counting(), max_retries=0)
    provider.says(error(401), "fine", error(401))
    assert client.complete("Hi").content == "fine"
    with pytest.raises(ModelAccessError, match="Check the token that the api_key function gives"):
        client.complete("Hi")
    assert len(set(bearers(provider))) == 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1 / 0, "failed .ZeroDivisionError"),
        (lambda: None, "must return text, not this NoneType"),
        (lambda: " ", "returned no token"),
        (lambda: asyncio.sleep(30), "gave no token within 0.2 s"),
    ],
)
def test_a_function_that_gives_no_token_stops_the_run(provider, function, message):
    client = LLMClient("openai:m", api_key=function, timeout=0.2)
    with pytest.raises(ModelAccessError, match=f"api_key function of openai:m {message}") as caught:
        evaluate(client.acomplete, shouting_cases(50))
    assert (gate(caught.value.run_id).outcome, provider.seen) == ("invalid", [])


def test_a_key_that_is_neither_text_nor_a_function_is_refused(provider):
    with pytest.raises(UsageError, match="api_key is text, or a function"):
        LLMClient("openai:m", api_key=object())


def test_tokens_are_hidden_and_only_the_latest_are_kept(provider, tmp_path):
    provider.answer = lambda seen: error(400, f"I dislike {seen.headers['authorization'][7:]}")
    client = LLMClient("openai:m", api_key=counting())
    results = evaluate(client.acomplete, shouting_cases(300), concurrency=300)
    assert all("I dislike ***" in case.error for case in results.cases)
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".tallymark").iterdir())
    assert b"fresh-token-0" not in stored
    assert sum(secret.startswith("fresh-token") for secret in known_secrets()) < 300


def test_another_token_is_the_same_judge_with_the_same_cache(provider):
    provider.answer = agreeable
    judges = [LLMClient("openai:gpt-6-luna", api_key=key) for key in (counting(), one_token, None)]
    runs = [evaluate(shout, shouting_cases(2), [LLMJudge(llm=judge)]) for judge in judges]
    assert [run.usage["judges"].calls for run in runs] == [2, 0, 0]
    assert runs[0].info.spec.scorers == runs[1].info.spec.scorers == runs[2].info.spec.scorers


def test_a_copy_in_another_process_asks_the_function_itself(provider):
    client = LLMClient("openai:m", api_key=one_token)
    client.complete("Hi")
    copied = pickle.dumps(client)
    assert one_token().encode() not in copied
    pickle.loads(copied).complete("Hi")
    assert bearers(provider) == [one_token()] * 2
