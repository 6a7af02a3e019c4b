"""No key or password reaches the store, a report or the terminal."""

import os
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider

from support import outcomes, shouting_cases, tallymark, write
from tallymark import (
    LLMClient,
    RegexMatch,
    TrajectoryMatch,
    UsageError,
    enable_tracing,
    evaluate,
    load_run,
    rescore,
    traced,
)

SECRET = "q7Lm2-vX9pTz4Rk8w"


def files_with(text):
    return [str(p) for p in Path().rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_a_key_in_an_output_is_hidden_everywhere_and_still_fails(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SECRET)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    write("bot.py", "import os\ndef agent(_): return 'Use ' + os.environ['ACME_API_KEY']")
    write("cases.jsonl", '{"input": "Key?", "expected": "Use the form"}')
    reports = [f"--{kind}=r.{kind}" for kind in ("json", "junit", "markdown", "html", "csv")]
    done = tallymark(
        *("eval", "run", "--agent", "bot:agent", "--dataset", "cases.jsonl", *reports),
        *("--scorers", "pii_leakage,exact_match", "--fail-under", "pii_leakage=1"),
    )
    assert (done.returncode, SECRET[:8] in done.stdout + done.stderr) == (1, False)
    assert files_with(SECRET[:8]) == []
    assert {"step.md", "r.html", "r.json"} <= {*files_with("ACME"), *files_with("pii_leakage")}
    assert load_run("latest").cases[0].output == "Use ***ACME_API_KEY***"
    assert outcomes(rescore(load_run("latest"), ["pii_leakage"])) == ["failed"]
    monkeypatch.delenv("ACME_API_KEY")
    assert outcomes(rescore(load_run("latest"), ["pii_leakage"])) == ["failed"]


def test_a_hidden_output_is_rescored_as_it_was_or_not_passed(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SECRET)
    run = evaluate(lambda _: f"Use {SECRET}", shouting_cases(1))
    assert outcomes(rescore(run, [RegexMatch(r"^Use q7\S+$")])) == ["passed"]
    monkeypatch.delenv("ACME_API_KEY")
    assert outcomes(rescore(run, [RegexMatch("^Use [^q]")])) == ["errored"]


def test_a_judge_is_not_sent_a_key(provider, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SECRET)
    evaluate(lambda _: f"Use {SECRET}", shouting_cases(1), ["llm_judge", "moderation"])
    assert [SECRET in seen.prompt for seen in provider.seen] == [False, False]


def test_one_providers_key_is_not_sent_to_another(provider):
    with pytest.raises(UsageError, match="OPENAI_API_KEY is not sent to models"):
        LLMClient("openai", "m", base_url="https://models.example/v1").backend.identity  # noqa: B018


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_new_store_is_its_owners_alone():
    held = evaluate(str, shouting_cases(1))
    paths = [Path(".tallymark"), *Path(".tallymark").glob("local.db*")]
    assert held.complete
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def error_of(message):
    def agent(_):
        raise RuntimeError(message)

    [result] = evaluate(agent, shouting_cases(1), persist=False).cases
    return result.error + result.traceback


@pytest.mark.parametrize("name", ["PGPASSWORD", "DB_PASS", "MYSQL_PWD", "GITHUB_TOKEN"])
@pytest.mark.parametrize("value", ["hunter2", "correct horse", "p@ss/w'rd"])
def test_a_password_from_the_environment_is_hidden_in_errors(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert "denied for *** at" in error_of(f"denied for {value} at the door")


@given(
    st.sampled_from(["api_key", "apiKey", "password", "client_secret", "X-Api-Key", "PGPASSWORD"]),
    st.sampled_from(["{{'{}': '{}'}}", '{{"{}": "{}"}}', "{}='{}'", "{}={}", "/v1?a=1&{}={}"]),
    st.text("ghijkXYZ0123456789", min_size=6).map("z9".__add__),
)
def test_a_named_secret_is_hidden_in_errors(name, form, value):
    assert value not in error_of(f"failed with {form.format(name, value)}")


def test_a_key_in_a_url_is_hidden_and_plain_words_are_not():
    assert SECRET not in error_of(f"403 for https://maps.example/v1?key={SECRET}&q=Oslo")
    for plain in ("KeyError: 'user'", "wrong password: try again", "max_tokens=100", "key='name'"):
        assert plain in error_of(plain)


@pytest.mark.parametrize(
    "privacy", [{"redact": lambda text: text.replace("078-05-1120", "SSN")}, {"content": False}]
)
def test_what_a_trace_may_not_hold_its_result_may_not_either(privacy):
    @traced(kind="tool")
    def look_up(name):
        return {"ssn": "078-05" + "-1120"}

    enable_tracing(provider=TracerProvider(), **privacy)
    case = {"input": "Jo", "expected_tool_calls": [{"name": "other"}]}
    run = evaluate(lambda name: look_up(name) and "Found.", [case], [TrajectoryMatch()])
    run.export("run.jsonl")
    assert run.cases[0].measured["tool_calls"][0]["name"] == "look_up"
    assert files_with("078-05-1120") == []
