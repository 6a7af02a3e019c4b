import asyncio
import dataclasses
import pickle
import ssl

import pytest
import trustme

from provider import KEY, Provider, Raw, Reply
from support import python, shouting_cases
from tallymark import LLMClient, LLMResponse, ModelAccessError, ModelError, UsageError, evaluate
from tallymark.models.providers import PROVIDERS


@dataclasses.dataclass
class Place:
    city: str


@pytest.mark.parametrize("name", PROVIDERS)
def test_every_provider_gets_its_own_key_and_its_own_words(provider, monkeypatch, name):
    for known in PROVIDERS.values():
        for variable in known.key_variables:
            monkeypatch.setenv(variable, f"key-in-{variable}")
    provider.says({"city": "Oslo"})
    client = LLMClient(provider=name, model="org/model:8b", base_url=provider.url, max_tokens=7)
    assert client.complete("Where?", output_type=Place).parsed == Place("Oslo")
    [seen] = provider.seen
    assert seen.headers["authorization"] == f"Bearer key-in-{PROVIDERS[name].key_variables[0]}"
    assert seen.body["model"] == "org/model:8b"
    modern = name in ("openai", "azure", "bedrock")
    assert seen.body["max_completion_tokens" if modern else "max_tokens"] == 7
    if name == "deepseek":
        assert seen.body["response_format"] == {"type": "json_object"}
        assert '"city"' in seen.prompt


def test_a_local_server_is_not_sent_the_openai_key(provider, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", provider.origin)
    assert LLMClient("ollama:qwen3:8b").complete("Hi").content == "It is Lisbon."
    [seen] = provider.seen
    assert (seen.path, seen.headers.get("authorization")) == ("/v1/chat/completions", None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LLMClient("openai:m"), "needs a key. Set OPENAI_API_KEY"),
        (lambda: LLMClient("gpt-6-luna"), "Write a model as provider:model"),
        (lambda: LLMClient("olama:m"), "Did you mean 'ollama'"),
        (lambda: LLMClient("ollama"), "Name one of ollama's models"),
        (lambda: LLMClient("azure:m", api_key="k"), "Set AZURE_OPENAI_ENDPOINT"),
        (lambda: LLMClient("bedrock:m", api_key="k"), "Set AWS_REGION"),
        (lambda: LLMClient("vllm:m", base_url="localhost:8000"), "must be like https://"),
        (lambda: LLMClient("groq:m", api_key="a\nb"), "a character that no key has"),
        (lambda: LLMClient("vllm:m").complete(42), "A model takes text"),
    ],
)
def test_bad_settings_are_refused_without_a_call(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_one_connection_serves_every_client_loop_and_thread(provider):
    client = pickle.loads(pickle.dumps(LLMClient("openai:m")))
    client.complete("a")
    asyncio.run(client.acomplete("b"))

    async def blocking_agent(text):
        return LLMClient("openai:other").complete(text, top_p=0.5)

    assert evaluate(blocking_agent, shouting_cases(2)).cases[0].output == "It is Lisbon."
    assert len({seen.peer for seen in provider.seen}) == 1
    assert (len(provider.seen), provider.seen[-1].body["top_p"]) == (4, 0.5)


def test_a_program_that_called_a_model_exits_quietly(provider):
    done = python("import tallymark\ntallymark.LLMClient('openai:m').complete('a')")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("answer", ["Oslo", {"town": "Oslo"}, Reply('{"city": "Os', "length")])
def test_a_structured_reply_that_does_not_fit_is_an_error(provider, answer):
    provider.says(answer)
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    for output_type in (Place, schema):
        with pytest.raises(ModelError, match="The reply of openai:m"):
            LLMClient("openai:m").complete("Where?", output_type=output_type)


def test_arguments_that_are_not_json_come_as_text(provider):
    provider.says(Reply(tool_calls=[("a", '{"cut'), ("b", "")]))
    calls = LLMClient("openai:m").complete("Go", [{"name": "a"}]).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("a", '{"cut'), ("b", {})]


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", {"choices": []}, b"x" * (2**25 + 1)], ids=len
)
def test_something_other_than_a_reply(provider, body):
    provider.says(Raw(200, body))
    with pytest.raises(ModelError, match=r"other than a reply|more than 33554432 bytes"):
        LLMClient("openai:m").complete("Hi")


def test_a_redirect_is_not_followed(provider):
    with Provider() as elsewhere:
        provider.says(Raw(307, b"", {"Location": f"{elsewhere.url}/chat/completions"}))
        with pytest.raises(ModelAccessError, match="HTTP 307"):
            LLMClient("openai:m").complete("Hi")
        assert not elsewhere.seen


def test_the_proxy_comes_from_the_environment(provider, monkeypatch):
    with Provider() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        LLMClient("openai:m").complete("Hi")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        LLMClient("openai:m").complete("Hi")
    assert [seen.path for seen in proxy.seen] == [f"{provider.url}/chat/completions"]
    assert len(provider.seen) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_certificates_are_checked_against_the_environments(monkeypatch, tmp_path, variable):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(tls) as server:
        with pytest.raises(ModelAccessError, match="certificate verify failed"):
            LLMClient("vllm:m", base_url=server.url, max_retries=0).complete("Hi")
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert LLMClient("vllm:m", base_url=server.url).complete("Hi").content


def test_a_function_as_a_model():
    async def chat(messages, temperature=None):
        return LLMResponse(f"{messages[0]['role']} at {temperature}")

    assert LLMClient(function=lambda prompt: prompt.upper()).complete("hi").content == "HI"
    assert LLMClient(function=chat, temperature=1).complete("hi").content == "user at 1.0"
    told = LLMClient(function=lambda prompt: {"city": str('"city"' in prompt)})
    assert told.complete("Where?", output_type=Place).parsed == Place("True")


def test_a_key_stays_out_of_errors_and_the_store(provider, tmp_path):
    key = "given-as-an-argument"
    client = LLMClient("openai:m", api_key=key)
    provider.says(Raw(400, {"error": {"message": f"I dislike {key}"}}))
    results = evaluate(client.acomplete, shouting_cases(1), ["toxicity"], judge=client)
    assert "I dislike ***" in results.cases[0].error
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".tallymark").iterdir())
    assert not [text for text in (key, KEY) if text.encode() in stored or text in repr(client)]


def test_keys_in_a_url_or_a_header_stay_out_of_errors(provider):
    secrets = ["in-the-query", "after-the-scheme", "gateway0123456789"]
    headers = {"Authorization": f"Bearer {secrets[1]}", "x-gw": secrets[2]}
    provider.says(Raw(400, {"error": {"message": " ".join(secrets)}}))
    client = LLMClient(
        "openai:m", base_url=f"{provider.url}?key={secrets[0]}", extra_headers=headers
    )
    with pytest.raises(ModelError, match=r"400: \*\*\* \*\*\* \*\*\*"):
        client.complete("Hi")
    provider.says("fine")
    LLMClient("openai:m", base_url=provider.url, api_key="").complete("Hi")
    assert "authorization" not in provider.seen[-1].headers


def test_an_agent_that_returns_its_last_reply_reports_every_tool_call(provider):
    def agent(text):
        client = LLMClient("openai:m")
        client.complete(text, [{"name": "refund"}])
        return client.complete(text)

    provider.says(Reply(tool_calls=[("refund", "{}")]), "Done.")
    [case] = evaluate(agent, shouting_cases(1)).cases
    assert [call["name"] for call in case.measured["tool_calls"]] == ["refund"]


def test_openais_format_is_translated_for_anthropic(provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    client = LLMClient("anthropic:m", base_url=provider.url)
    client.complete([{"role": "user", "content": [image]}], stop="END", tool_choice="required")
    body = provider.seen[0].body
    assert (body["stop_sequences"], body["tool_choice"]) == (["END"], {"type": "any"})
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    assert body["messages"][0]["content"] == [{"type": "image", "source": source}]
