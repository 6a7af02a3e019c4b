import gzip
import html
import os
import re
import sqlite3
import zlib
from pathlib import Path

import pytest

from serving import Server
from spans import otlp
from support import shout, shouting_cases, tallymark, write
from tallymark import (
    AgentResult,
    Benchmark,
    Dataset,
    LLMJudge,
    Prompt,
    PromptCatalog,
    Scorer,
    ScorerResult,
    evaluate,
)
from tallymark.server.app import routes
from tallymark.store.keys import Keys
from tallymark.store.runs import Store

MARKUP = """</textarea></title>"'><img src=x onerror=alert(1)>{{7*7}}\u202e"""
TRACE = "ab" * 16


def fill(server, text):
    """Put `text` wherever text is kept, and return what stands for each route's parameters."""
    name = text.removesuffix("\u202e")
    calls = [{"name": text, "arguments": {text: text}, "output": text}]
    fields = {"tags": [text], "context": [text], "expected_tools": calls, text: text}
    cases = [{"id": f"{n}{name}", "input": text, "expected": text, **fields} for n in range(3)]
    chat = [{"role": "user", "content": text}, {"role": "assistant", "content": text}]

    def run(wrong):
        def agent(_):
            return AgentResult(text + "!" * wrong, calls, messages=chat, trace_id=TRACE)

        def check(output, id):
            if id[0] == "2" and wrong:
                raise ValueError(text)
            details = {"claims": [{"claim": text, text: text}], text: text}
            return ScorerResult(passed=output == text, reason=text, details=details)

        agent.__qualname__ = name
        dataset = Dataset(cases, name=text)
        results = evaluate(agent, dataset, [Scorer.code(name)(check)], run_name=name)
        results.publish()
        return results.run_id

    found = {"baseline_id": run(False), "current_id": run(True), "trial": 0, "trace_id": TRACE}
    ranked = Benchmark(text + "{content}", cases, "exact_match").run({name: shout}, run_name=name)
    ranked.runs[name].publish()
    Dataset(cases).publish("kept.jsonl")
    LLMJudge(text).publish("kept.jsonl")
    catalog = PromptCatalog(Store(Store.open(server.db).database, "shop"))
    for more in ("", " more"):
        catalog.store_prompt(Prompt(name, name, text + more, {text: text}))
    assert server.ask("POST", "/v1/traces", data=otlp(TRACE, text)).status == 200
    server.submit(f"/traces/{TRACE}/mark", note=text)
    server.submit(f"/traces/{TRACE}/save", dataset="kept")
    label = server.get(f"/runs/{found['current_id']}/label").text
    given = {k: html.unescape(v) for k, v in re.findall(r'name="(\w+)" value="([^"]*)"', label)}
    server.submit(f"/runs/{found['current_id']}/label", **given | {"label": "pass"})
    return found | {
        "run_id": found["current_id"],
        "benchmark_id": ranked.runs[name].run_id,
        "replay_id": server.submit(f"/traces/{TRACE}/replays", step=1).rpartition("/")[2],
        "name": "kept.jsonl",
        "upload_id": "0",
    }


def every_route(values):
    """Yield the method and the URL of each route that the application has."""
    queries = {"beside": "?side=next", "find": f"?ref={values['run_id']}", "line": "?ref=main"}
    queries["compare"] = f"?run={values['run_id']}&run={values['baseline_id']}"
    for route in routes().routes:
        path = route.path_format.replace("benchmarks/{run_id}", "benchmarks/{benchmark_id}")
        path = path.replace("static/{name}", "static/app.js").replace("{path}", "openapi.json")
        for method in sorted(route.methods - {"OPTIONS"}):
            yield method, path.format(**values) + queries.get(path.rpartition("/")[2], "")


def contents(db):
    database = Store.open(db).database
    tables = ("runs", "cases", "assessments", "traces", "spans", "replays", "versions", "prompts")
    files = {path: path.read_bytes() for path in Path("datasets").rglob("*") if path.is_file()}
    return files, [sorted(map(repr, database.query(f"SELECT * FROM {t}"))) for t in tables]


def test_every_route_with_every_kind_of_key(team):
    asked = list(every_route(fill(team, "classified")))
    revoked, reader = team.new_key("shop"), team.new_key("shop", can_write=False)
    stranger = team.new_key("bakery")
    Keys(Store.open(team.db)).revoke(revoked)
    before = contents(team.db)
    assert len(asked) > 40
    for method, path in [*asked, ("GET", "/no/such/page"), ("POST", "/sign-out")]:
        for key in (None, revoked, "tm_00000000_" + "0" * 40):
            answer = team.ask(method, path, key=key)
            assert (answer.status, "classified" in answer.text) == (401, False), path
    form = {"dataset": "kept", "note": "mine", "step": 1, "label": "fail", "decision": "drop"}
    for method, path in asked:
        answer = team.ask(method, path, key=reader)
        if "/schema" not in path or "openapi.json" in path:
            assert answer.status in ((200, 303) if method == "GET" else (403,)), path
        answer = team.ask(method, path, key=stranger, form=None if method == "GET" else form)
        assert "classified" not in answer.text, path
        if re.search("[0-9a-f]{12}|kept", path):
            assert answer.status in (400, 404), path
            assert team.db not in answer.text
            assert os.getcwd() not in answer.text
    assert contents(team.db) == before
    assert team.ask("GET", "/health", key=None).json == {"status": "ok"}


def test_markup_stays_text_on_every_page(team):
    values = fill(team, MARKUP)
    waiting = [p for method, p in every_route(values) if method == "GET" and "/api/" not in p]
    seen, shown = set(), 0
    while waiting:
        if (path := waiting.pop()) in seen or "download" in path or "static" in path:
            continue
        seen.add(path)
        page = team.get(path)
        assert "<img" not in page.text, path
        assert "\u202e" not in page.text, path
        assert "script-src 'self';" in page.headers["Content-Security-Policy"]
        shown += "&lt;img src=x onerror=alert(1)&gt;{{7*7}}" in page.text
        waiting += [html.unescape(url) for url in re.findall(r'href="(/[^"]*)"', page.text)][:40]
        waiting = [path for path in waiting if path.count("=") < 3]
    assert shown > 40
    refused = team.ask("GET", "/runs/%3Cimg%20src=x%3E")
    assert (refused.status, "<img" in refused.text) == (404, False)


def sign_in(server, key, wanted="/traces?filter=failed"):
    return server.ask("POST", "/sign-in", key=None, form={"key": key, "next": wanted})


def status_as(server, signed_in, method="GET", path="/", **headers):
    """Return the status of a request that carries only the cookie from a sign-in."""
    cookie = {"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0]}
    return server.ask(method, path, key=None, headers=cookie | headers).status


@pytest.fixture
def signed_in(team):
    """The reply to a sign-in with the team's key, pasted with whitespace around it."""
    return sign_in(team, f" {team.key}\n")


def test_the_sign_in_form_remembers_the_page_that_was_asked_for(team):
    assert 'value="/traces?filter=noted"' in team.ask("GET", "/traces?filter=noted", key=None).text


def test_a_wrong_key_cannot_sign_in(team):
    assert sign_in(team, "wrong").status == 401


def test_signing_in_leads_to_the_page_that_was_asked_for(signed_in):
    assert signed_in.headers["Location"] == "/traces?filter=failed"


def test_signing_in_never_leads_to_another_site(team):
    assert sign_in(team, team.key, "//elsewhere.example").headers["Location"] == "/"


def test_the_cookie_is_hidden_from_scripts_and_does_not_hold_the_key(team, signed_in):
    assert "HttpOnly" in signed_in.headers["Set-Cookie"]
    assert team.key not in signed_in.headers["Set-Cookie"]


def test_another_site_cannot_sign_a_browser_out(team, signed_in):
    assert status_as(team, signed_in, "POST", "/sign-out", Origin="http://elsewhere.example") == 403


def test_signing_out_ends_access_for_that_browser_only(team, signed_in):
    other = sign_in(team, team.key)
    assert status_as(team, signed_in, "POST", "/sign-out") == 303
    assert (status_as(team, signed_in), status_as(team, other)) == (401, 200)


def test_a_browser_loses_access_when_its_key_is_revoked(team, signed_in):
    assert status_as(team, signed_in) == 200
    assert tallymark("keys", "revoke", team.key[:11], "--db", team.db).returncode == 0
    assert status_as(team, signed_in) == 401


def test_keys_are_printed_alone_and_stored_hashed():
    made = tallymark("keys", "create", "--project", "shop", "--read-only", "--name", "wall screen")
    [key] = made.stdout.splitlines()
    assert (made.returncode, made.stderr) == (0, "")
    database = sqlite3.connect(".tallymark/local.db")
    assert key[12:] not in "".join(database.iterdump())
    database.close()
    assert re.search(rf"{key[:11]} +shop +read .* wall screen", tallymark("keys", "list").stdout)
    for project in ("../up", "Shop", "a/uploads"):
        assert tallymark("keys", "create", "--project", project).returncode == 2
    with Server("serve", ".tallymark/local.db") as server:
        answer = server.get("/api/v1/project", headers={"Authorization": f"Bearer {key}"})
        assert answer.json == {"project": "shop", "can_write": False}


def test_the_local_interface_answers_only_its_own_pages():
    with Server("ui", "store.db") as ui:
        assert ui.url.startswith("http://127.0.0.1:")
        ui.ask("POST", "/v1/traces", data=otlp(TRACE))

        def mark(**headers):
            return ui.ask("POST", f"/traces/{TRACE}/mark", form={}, headers=headers).status

        for host, status in {"localhost:9": 200, "[::1]": 200, "localhost.example:9": 403}.items():
            assert ui.ask("GET", "/", headers={"Host": host}).status == status
        assert mark(Origin=ui.url) == mark(**{"Sec-Fetch-Site": "same-origin"}) == 303
        for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
            assert mark(Origin=origin) == 403
        assert mark(**{"Sec-Fetch-Site": "same-site"}) == 403
        taken = tallymark("ui", "--port", ui.port)
        assert (taken.returncode, "--port" in taken.stderr) == (2, True)


def test_no_request_reaches_a_file_outside_the_folder(team):
    secret = write("datasets/bakery/theirs.jsonl", '{"input": "classified"}\n')
    write("datasets/shop/own.jsonl", '{"input": "ours"}\n')
    os.symlink(secret.resolve(), "datasets/shop/link.jsonl")
    team.ask("POST", "/v1/traces", data=otlp(TRACE))
    for name in (
        "../bakery/theirs",
        str(secret.resolve()),
        "link",
        "..\\x",
        "C:x",
        ".x",
        "a\0b",
        "",
    ):
        assert team.ask("POST", f"/traces/{TRACE}/save", form={"dataset": name}).status == 400
    for name in ("link.jsonl", "..%2Fbakery%2Ftheirs.jsonl", "../bakery/theirs.jsonl", "%2E%2E"):
        for view in ("", "/download", "/review"):
            assert team.ask("GET", f"/files/{name}{view}").status in (400, 404)
    assert team.get("/datasets").rows() == ["/files/own.jsonl"]
    assert secret.read_text() == '{"input": "classified"}\n'


def test_a_team_server_calls_only_the_models_that_it_was_given(provider, db):
    with Server("serve", db, "--replay-model", "openai:gpt-6-luna") as server:
        server.key, other = server.new_key("shop"), server.new_key("default")
        server.ask("POST", "/v1/traces", data=otlp(TRACE))
        for model in ("openai:gpt-6", "agent.py:model"):
            form = {"step": 3, "model": model}
            assert server.ask("POST", f"/traces/{TRACE}/replays", form=form).status == 400
        assert not provider.seen
        shown = server.submit(f"/traces/{TRACE}/replays", step=3, model="openai:gpt-6-luna")
        assert "It is Lisbon" in server.get(shown).words
        assert len(server.get("/traces?experiments=1").rows()) == 2
        assert server.get("/traces?experiments=1", key=other).rows() == []


@pytest.mark.parametrize(
    ("path", "body", "encoding", "status"),
    [
        ("/v1/traces", gzip.compress(b" " * (2**26 + 1)), "gzip", 413),
        ("/api/v1/uploads", zlib.compress(b" " * (2**26 + 1)), "deflate", 413),
        (f"/traces/{TRACE}/mark", gzip.compress(b" " * (2**22 + 1)), "gzip", 413),
        ("/sign-in", b"k" * 20_000, "", 413),
        ("/v1/traces", gzip.compress(b"{}")[:-4], "gzip", 400),
        ("/api/v1/datasets/deep", b'{"items": [{"input": ' + b"[" * 100_000, "", 400),
    ],
    ids=["traces", "api", "form", "sign-in", "cut", "deep"],
)
def test_bodies_have_limits(path, body, encoding, status):
    with Server("serve", "store.db") as server:
        headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
        server.key = server.new_key("shop")
        assert server.ask("POST", path, body, headers=headers).status == status
        assert server.ask("POST", path, b"{}", headers={"Content-Encoding": "br"}).status == 415
        headers["Content-Length"] = str(2**26 + 1)
        assert server.ask("POST", path, headers=headers).status == 413


def test_the_server_outlives_its_database_connections(postgres):
    with Server("ui", postgres) as ui:
        evaluate(shout, shouting_cases(1), db=postgres)
        assert len(ui.get("/").rows()) == 1
        Store.open(postgres).database.query(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        assert len(ui.get("/").rows()) == 1
