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
    AgentResult,
    LLMClient,
    RegexMatch,
    Scorer,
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
    monkeypatch.setenv("ACME_API_KEY", "rotated8812hh7")
    [result] = rescore(run, [RegexMatch("^Use [^q]"), "contains", "latency"]).cases
    assert [score.outcome for score in result.scores.values()] == ["errored", "errored", "passed"]


def test_a_hidden_tool_call_holds_up_only_the_scorers_that_read_it(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SECRET)
    reply = AgentResult("Q0", [{"name": "post", "arguments": {"text": SECRET.upper()}}])
    clean = Scorer.code("clean")(lambda tool_calls: SECRET.upper() not in str(tool_calls))
    run = evaluate(lambda _: reply, shouting_cases(1), [clean])
    scores = rescore(run, [clean, "exact_match"]).cases[0].scores
    assert [outcomes(run)[0], *(s.outcome for s in scores.values())] == [
        "failed",
        "errored",
        "passed",
    ]


def test_resuming_asks_again_for_an_answer_that_was_hidden(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SECRET)
    needs_file = Scorer.code("needs_file")(lambda: Path("ready").read_text() == "")
    run = evaluate(lambda _: SECRET, shouting_cases(1), [needs_file])
    write("ready", "")
    monkeypatch.delenv("ACME_API_KEY")
    resumed = evaluate(lambda _: "Hi", shouting_cases(1), [needs_file], resume=run.run_id)
    assert outcomes(resumed) == ["passed"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ACME_API_KEYS", "h6Tq81LmZx0, {}"),
        ("GH_PAT", "{}"),
        ("AZURE_STORAGE_CONNECTION_STRING", "AccountName=shop;AccountKey={};Suffix=a"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/{}"),
        ("SENTRY_DSN", "https://{}@errors.example/1"),
        ("DATABASE_URL", "postgresql://shop:{}@db.example/shop"),
    ],
)
def test_a_secret_inside_a_variable_is_hidden(name, value, monkeypatch):
    monkeypatch.setenv(name, value.format(secret := f"{SECRET}Jd83hs"))
    assert evaluate(lambda _: secret, shouting_cases(1)).cases[0].output.startswith("***")


@pytest.mark.parametrize(
    "text", ["exports/2026/report.csv", "deps-linux-v2", "sk-video-processing-toolkit-2024-release"]
)
def test_a_name_made_of_words_is_no_secret(text, monkeypatch):
    monkeypatch.setenv("S3_KEY", text)
    assert evaluate(lambda _: text, shouting_cases(1)).cases[0].output == text


def test_a_judge_can_tell_two_keys_apart(provider):
    right, wrong = (f"sk-{start}7Lm2vX9pTz4Rk8wJd83hs" for start in "ab")
    evaluate(lambda _: wrong, [{"input": "Key?", "expected": right}], ["llm_judge"])
    assert (
        "***secret***" in provider.seen[0].prompt,
        "***secret2***" in provider.seen[0].prompt,
    ) == (True, True)


def test_redact_covers_earlier_messages_and_the_judges_cache(provider):
    enable_tracing(provider=TracerProvider(), redact=lambda text: text.replace("jo@mail.com", "X"))
    provider.says({"reasoning": "It names jo@mail.com", "score": 1})
    turns = [{"role": "assistant", "content": said} for said in ("Try jo@mail.com", "Done.")]
    run = evaluate(lambda _: turns, shouting_cases(1), ["pii_leakage", "llm_judge"])
    assert (outcomes(run), outcomes(rescore(run, ["pii_leakage"]))) == (["failed"], ["errored"])
    assert files_with("jo@mail.com") == []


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
