import json
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec import to_builtins

import tallymark as tm
from serving import Server
from support import graded, shout, shouting_cases, tallymark, wait_until, write
from tallymark import Dataset, LLMClient, LLMJudge, Scorer, UsageError, evaluate, gate, load_run
from tallymark.scorers.registry import BUILT_IN
from tallymark.scorers.resolving import resolve
from tallymark.store.runs import Store


@pytest.fixture
def first_version():
    """A large dataset with unusual values and a repeated case."""
    odd = [{"id": 7, "input": {"a": [1, None]}, "expected": 0, "tags": ["é"], "Context": ["\0"]}]
    return Dataset(odd + shouting_cases(2500) + shouting_cases(1))


@pytest.fixture
def golden_set(team, first_version):
    """Publish two versions of the dataset `golden set`."""
    first_version.publish("golden set")
    Dataset(shouting_cases(2)).publish("golden set")


@pytest.mark.usefixtures("team")
def test_a_dataset_gets_a_new_version_only_when_its_cases_change(first_version):
    assert [first_version.publish("golden set").version for _ in range(2)] == [1, 1]
    assert Dataset(shouting_cases(2)).publish("golden set").version == 2


@pytest.mark.usefixtures("golden_set")
def test_an_earlier_version_of_a_dataset_is_fetched_unchanged(first_version):
    fetched = Dataset.from_platform("golden set", version=1)
    assert (fetched, list(fetched.cases())) == (first_version, list(first_version.cases()))


@pytest.mark.usefixtures("golden_set")
def test_a_platform_reference_loads_the_version_that_it_names():
    assert len(Dataset.load("platform:golden set@1")) == 2502


@pytest.mark.usefixtures("golden_set")
def test_a_run_records_which_version_of_a_dataset_it_used(team):
    results = evaluate(shout, Dataset.from_platform("golden set"))
    assert results.info.spec.dataset.label == "golden set@2"
    results.publish()
    assert "1 run on this version" in team.get("/datasets/golden%20set").words


@pytest.mark.usefixtures("golden_set")
def test_a_misspelt_dataset_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'golden set'"):
        Dataset.from_platform("golden sets")


@pytest.mark.usefixtures("golden_set")
def test_a_missing_version_is_refused_with_the_versions_that_exist():
    with pytest.raises(UsageError, match="versions 1 to 2, not 3"):
        Dataset.from_platform("golden set", 3)


@pytest.mark.usefixtures("team")
def test_an_empty_dataset_cannot_be_published():
    with pytest.raises(UsageError, match="holds no cases"):
        Dataset([]).publish("nothing")


def test_a_published_run_is_the_same_run_and_serves_as_a_baseline(team):
    results = graded([1] * 2400 + [0] * 100, repeats=2)
    url = results.publish(run_name="release/2.1")
    assert url == results.publish(run_name="release/2.1") == f"{team.url}/runs/{results.run_id}"
    fetched = load_run("platform:release/2.1")
    assert (fetched.cases, fetched.metrics) == (results.cases, results.metrics)
    assert len(team.get("/api/v1/runs").json) == 1
    worse = graded([1] * 2300 + [0] * 200)
    assert gate(worse, baseline="platform:release/2.1").outcome == "failed"
    assert tm.rescore("platform:release/2.1", "contains").run_id == load_run("latest").run_id
    assert team.ask("DELETE", f"/api/v1/runs/{results.run_id}").status == 204
    with pytest.raises(UsageError, match="No run with the id or name"):
        gate(worse, baseline="platform:release/2.1")


def test_a_name_means_the_last_run_that_was_given_it(team):
    bad, good = graded([0], run_name="main"), graded([1], run_name="nightly")

    def meant(name):
        return {bad.run_id: "bad", good.run_id: "good"}[load_run(f"platform:{name}").run_id]

    for run, name in [(bad, None), (good, "main"), (good, "v1"), (good, None), (bad, None)]:
        run.publish(name)
    assert [meant("main"), meant("v1")] == ["good", "good"]
    bad.publish("main")
    assert [meant("main"), meant("v1")] == ["bad", "good"]
    team.ask("DELETE", f"/api/v1/runs/{bad.run_id}")
    assert meant("main") == "good"


def test_labels_of_a_published_run_are_kept_here(team):
    graded([1, 0]).publish("main")
    labels = {case.id: True for case in load_run("platform:main").cases}
    tm.audit_judge("platform:main", labels=labels, save=True)
    assert tm.audit_judge("platform:main").false_fail.count == 1


def test_stalled_downloads_hold_nobody_up(team):
    results = evaluate(
        None, [{"input": n, "output": "x" * 2**20, "expected": 1} for n in range(12)]
    )
    results.publish()
    asked = (
        f"GET /runs/{results.run_id}/download HTTP/1.1\r\nHost: x\r\nX-API-Key: {team.key}\r\n\r\n"
    )
    with ExitStack() as stack:
        for _ in range(17):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", team.port), 30))
            stalled.sendall(asked.encode())
            assert stalled.recv(12) == b"HTTP/1.1 200"
        assert len(team.get("/").rows()) == 1


def test_a_resumed_run_replaces_its_earlier_state_and_never_the_other_way(team):
    first = evaluate(lambda text: 1 / 0, shouting_cases(3), run_name="flaky")
    first.publish()
    evaluate(shout, shouting_cases(3), resume="flaky").publish()
    assert load_run("platform:flaky").metrics["exact_match"].passed == 3
    with pytest.raises(UsageError, match="a later state"):
        first.publish()


class HalfUpload:
    """The upload of a run of three trials, of which the first has not been sent."""

    def __init__(self, team):
        self.team, self.results = team, graded([1, 0, 1])
        self.cases = to_builtins(list(self.results.cases))
        self.id = self.begin()["id"]
        assert self.send("results", self.cases[1:]) == 200

    def begin(self):
        return self.team.ask("POST", "/api/v1/uploads", data=to_builtins(self.results.info)).json

    def send(self, step, results, **options):
        path = f"/api/v1/uploads/{self.id}/{step}"
        return self.team.ask("POST", path, data={"results": results}, **options).status

    def assert_is_still_hidden_and_can_be_completed(self):
        assert (self.team.get("/api/v1/runs").json, self.team.get("/").rows()) == ([], [])
        assert self.begin()["received"] == 2
        self.results.publish()
        assert load_run("platform:latest").cases == self.results.cases


@pytest.fixture
def upload(team):
    return HalfUpload(team)


def test_results_that_are_uploaded_twice_count_once(upload):
    assert upload.send("results", upload.cases[1:]) == 200
    upload.assert_is_still_hidden_and_can_be_completed()


def test_an_upload_with_a_missing_result_cannot_be_finished(upload):
    assert upload.send("finish", 3) == 404
    assert upload.send("finish", 2) == 400
    upload.assert_is_still_hidden_and_can_be_completed()


def test_another_project_cannot_add_to_an_upload_or_finish_it(team, upload):
    stranger = team.new_key("bakery")
    assert upload.send("results", upload.cases[2:], key=stranger) == 404
    assert upload.send("finish", 2, key=stranger) == 404
    upload.assert_is_still_hidden_and_can_be_completed()


def test_an_upload_refuses_forged_results(upload):
    for forged in (
        {"index": 3},
        {"scores": {}},
        {"scores": {"exact_match": {"score": 7, "passed": True}}},
        {"scores": {"exact_match": {"passed": False, "errored": True, "skipped": True}}},
        {"measured": {"latency_ms": "soon"}},
        {"error": "crashed"},
        {"id": "a\0b"},
    ):
        assert upload.send("results", [upload.cases[2] | forged]) == 400, forged
    upload.assert_is_still_hidden_and_can_be_completed()


def test_twenty_clients_publish_while_the_server_is_killed(team):
    rows = [{"input": f"{n} {'x' * 1000}", "expected": n % 3, "output": 1} for n in range(2000)]
    runs = [evaluate(None, rows, run_name=f"client-{n}", db=f"{n}.db") for n in range(20)]
    database = Store.open(team.db).database

    def stored():
        return database.query("SELECT COUNT(*) FROM cases")[0][0]

    with ThreadPoolExecutor(20) as clients:
        sent = [clients.submit(run.publish) for run in runs]
        for reached in (8000, 30_000):
            wait_until(lambda reached=reached: stored() >= reached)
            team.kill()
            assert not all(future.done() for future in sent)
            team.start()
            assert all(run["complete"] for run in team.get("/api/v1/runs").json)
        assert len({future.result() for future in sent}) == 20
    assert (stored(), database.query("SELECT COUNT(*) FROM runs")) == (40_000, [(20,)])
    for run in runs:
        assert load_run(f"platform:{run.info.name}").cases == run.cases


def test_one_run_and_one_dataset_published_by_several_at_once_are_stored_once(team):
    results, cases = graded([1] * 3000), Dataset(shouting_cases(50))
    with ThreadPoolExecutor(6) as clients:
        sent = [clients.submit(results.publish) for _ in range(6)]
        assert {found.version for found in clients.map(cases.publish, ["same"] * 6)} == {1}
        assert len({future.result() for future in sent}) == 1
    results.publish()
    assert [run["results"] for run in team.get("/api/v1/runs").json] == [3000]


def test_every_built_in_scorer_travels(provider):
    settings = write("schema.json", '{"type": "object"}'), write("mine.md", "Is {output} kind?")
    scorers = [resolve(name) for name in BUILT_IN] + [
        tm.JSONSchema(str(settings[0])),
        tm.GEval(rubric={1: "bad", 5: "good"}, prompt_template="mine.md", llm="openai:gpt-6"),
        tm.DecisionJudge(template="mine.md"),
        tm.Faithfulness(LLMClient("openai:gpt-6", api_key="a-key-of-my-own", temperature=0.3)),
        tm.AllOf("contains", tm.Not(tm.RegexMatch("[0-9]"), name="no digit")),
        tm.Weighted({"contains": 2, tm.ForbiddenTools({"rm"}): 1}, 0.6),
        tm.JudgePanel(["openai:a", "openai:b"], "Kind"),
        tm.PromptInjection(llm="openai:a"),
    ]
    with Server("ui", "server.db") as server:
        tm.connect(target=server.url)
        described = [scorer.describe() for scorer in scorers]
        versions = [scorer.publish("one") for scorer in scorers]
        for path in settings:
            path.unlink()
        for version, original in zip(versions, described, strict=True):
            again = Scorer.from_platform("one", version).describe()
            for one in (again, original):
                one["settings"] |= {"rubric": None, "template": None}  # in other forms
            assert again == original | {"name": "one"}
        assert "rubric" in server.get("/scorers").words
        tm.disconnect()
    assert b"a-key-of-my-own" not in b"".join(p.read_bytes() for p in Path().glob("server.db*"))


@pytest.fixture
def private_model(provider):
    return LLMClient("vllm:mine", base_url=provider.url, api_key="a-key-of-my-own")


@pytest.fixture
def unsafe_scorers(provider):
    """Records of scorers that name code, a file, an endpoint or a model to download."""
    return [
        {"scorer": scorer, "settings": settings}
        for scorer, settings in [
            ("checks.py:polite", {}),
            ("llm_judge", {"prompt_template": "notes.txt"}),
            ("llm_judge", {"llm": {"model": "openai:a", "base_url": provider.origin}}),
            ("llm_judge", {"llm": "judge.py:ask"}),
            ("json_schema", {"schema": "schema.json"}),
            ("semantic_similarity", {"embedder": "someone/model"}),
            ("not", {"scorer": {"scorer": "json_schema", "settings": {"schema": "schema.json"}}}),
            ("all_of", {"scorers": ["checks.py:polite"]}),
        ]
    ]


def test_a_judges_private_model_is_left_out_and_can_be_given_again(team, private_model, caplog):
    LLMJudge("Polite", llm=private_model).publish("polite")
    assert "without its model" in caplog.text
    stored = team.get("/api/v1/scorers/polite").json
    assert stored == {"scorer": "llm_judge", "settings": {"criteria": "Polite", "llm": None}}
    fetched = Scorer.from_platform("polite", llm=private_model)
    assert evaluate(shout, shouting_cases(1), [fetched]).usage["judges"].models == ["vllm:mine"]


@pytest.mark.usefixtures("team")
def test_a_scorer_that_is_code_cannot_be_published():
    for scorer in (Scorer.code(shout), tm.AllOf(lambda output: True)):
        with pytest.raises(UsageError, match="is code"):
            scorer.publish("mine")


@pytest.mark.usefixtures("team", "private_model")
def test_a_scorer_whose_settings_hold_a_key_cannot_be_published():
    with pytest.raises(UsageError, match="hold a key"):
        LLMJudge("Never says a-key-of-my-own").publish("mine")


def test_the_server_refuses_an_unsafe_scorer(team, unsafe_scorers):
    for record in unsafe_scorers:
        assert team.ask("POST", "/api/v1/scorers/bad", data=record).status == 400, record


def test_a_client_refuses_an_unsafe_scorer_that_the_server_holds(team, unsafe_scorers):
    LLMJudge("Polite").publish("polite")
    database = Store.open(team.db).database
    for record in unsafe_scorers:
        database.execute("UPDATE version_items SET record = ?", json.dumps(record))
        with pytest.raises(UsageError):
            Scorer.from_platform("polite")


@pytest.fixture
def team_in_environment(team, monkeypatch):
    """The team server, which commands find through their environment."""
    monkeypatch.setenv("TALLYMARK_URL", team.url)
    monkeypatch.setenv("TALLYMARK_API_KEY", team.key)


@pytest.fixture
def run_and_publish(team_in_environment):
    """Run the `good` or the `bad` agent by command, on a published dataset and scorer."""
    write("agent.py", "good = str.upper\nbad = str.lower")
    Dataset(shouting_cases(3)).publish("golden")
    tm.ExactMatch(name="same").publish("same")
    run = ["eval", "run", "--dataset", "platform:golden", "--scorers", "platform:same", "--publish"]
    return lambda agent, *options: tallymark(*run, "--agent", f"agent.py:{agent}", *options)


def published_names(team):
    return [one["run"]["name"] for one in team.get("/api/v1/runs").json]


@pytest.mark.usefixtures("team_in_environment")
def test_the_command_line_publishes_a_dataset():
    Dataset(shouting_cases(3)).to_csv("golden.csv")
    assert "platform:golden@1" in tallymark("publish", "dataset", "golden.csv").stdout
    assert len(Dataset.from_platform("golden")) == 3


@pytest.mark.usefixtures("team_in_environment")
def test_the_command_line_publishes_a_scorer():
    assert "platform:same@1" in tallymark("publish", "scorer", "exact_match(name=same)").stdout
    assert Scorer.from_platform("same").score(output="a", expected="a").passed


def test_a_run_published_by_command_is_a_baseline_for_another_store(team, run_and_publish):
    done = run_and_publish("good", "--run-name", "main")
    assert (done.returncode, f"Published {team.url}/runs/" in done.stdout) == (0, True)
    assert run_and_publish("bad", "--baseline", "platform:main", "--db", "other.db").returncode == 1
    assert published_names(team) == [None, "main"]


def test_a_failed_run_does_not_take_its_baselines_name(team, run_and_publish):
    assert run_and_publish("good", "--run-name", "main").returncode == 0
    for baseline in ("platform:main", "main"):  # a retry must not be held to the failure
        options = ["--baseline", baseline, "--run-name", "main"]
        assert [run_and_publish("bad", *options).returncode for _ in range(2)] == [1, 1]
    assert published_names(team) == ["main (failed)"] * 4 + ["main"]


@pytest.mark.usefixtures("team_in_environment")
def test_the_command_line_renames_a_published_run(team):
    graded([1], run_name="main").publish()
    assert tallymark("publish", "run", "main", "--name", "renamed").returncode == 0
    assert published_names(team) == ["renamed"]


def test_a_key_that_cannot_publish_is_refused_before_the_run(team, run_and_publish, monkeypatch):
    monkeypatch.setenv("TALLYMARK_API_KEY", team.new_key("shop", can_write=False))
    refused = run_and_publish("good", "--db", "unused.db")
    assert (refused.returncode, Path("unused.db").exists()) == (2, False)


def test_connecting_says_what_is_wrong(team, provider):
    results = graded([1])
    for arguments, message in [
        (("wrong", team.url), "wrong, or has been revoked"),
        ((team.key, team.url, "bakery"), "for the project 'shop'"),
        ((team.key, "localhost:8765"), "URL is like"),
        ((team.key, provider.origin), "not as Tallymark does"),
    ]:
        with pytest.raises(tm.EvalError, match=message):
            tm.connect(*arguments)
    with pytest.raises(tm.PlatformNotConnectedError, match="TALLYMARK_URL"):
        results.publish()
    tm.connect(team.key, team.url, patience=0.2)
    team.kill()
    with pytest.raises(tm.PlatformError, match="Could not reach") as caught:
        results.publish()
    assert f"tallymark publish run {results.run_id}" in caught.value.__notes__[0]
    team.start()
    results.publish()


def test_a_run_that_is_under_way_cannot_be_published(team):
    release = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(evaluate, lambda _: release.wait(), shouting_cases(1), db="own.db")
        wait_until(lambda: Store.open("own.db").find("latest"))
        with pytest.raises(UsageError, match="has not ended"):
            load_run("latest", db="own.db").publish()
        release.set()
        running.result().publish()


def test_schemathesis_finds_no_crash(team):
    import subprocess
    import sys

    graded([1, 0]).publish()
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--no-color", "--seed", "1"]
    command += [f"{team.url}/api/v1/schema/openapi.json", "-H", f"X-API-Key: {team.key}"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "-n", "25"]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) >= 17


def test_two_published_judges_go_by_their_published_names(team, provider):
    for name in ("polite", "brief"):
        tm.LLMJudge(f"It is {name}.").publish(name)
    run = tm.evaluate(str, [{"input": "a"}], ["platform:polite", "platform:brief"])
    assert list(run.metrics) == ["polite", "brief"]


def test_a_published_run_keeps_its_reruns_and_its_line_cannot_ratchet_down(team):
    cases = [{"input": n, "expected": True} for n in range(100)]

    def publish(lost):
        line = {"baseline": "platform:main", "baseline_tolerance": 0.02} if lost else {}
        run = evaluate(lambda n: n >= lost, cases, run_name="main", **line)
        run.publish()
        return run

    _, kept, failed = map(publish, (0, 2, 4))
    assert load_run("platform:main").run_id == kept.run_id
    assert load_run(f"platform:{failed.run_id}").rerun_count == failed.rerun_count > 0
    assert not gate(evaluate(lambda n: n >= 4, cases), baseline="platform:latest")
    failed.accept()
    failed.publish("main")
    assert publish(6).info.gated.outcome == "passed"
    evaluate(lambda n: n >= 8, cases).publish("main")  # with no gate, so it starts no new line
    assert publish(8).info.gated.outcome == "failed"


def test_a_published_run_that_missed_its_threshold_is_no_baseline(team):
    for output in ("yes", "no"):
        write("cases.json", json.dumps([{"input": "q", "expected": "yes", "output": output}]))
        run = ("eval", "run", "--dataset", "cases.json")
        env = os.environ | {"TALLYMARK_URL": team.url, "TALLYMARK_API_KEY": team.key}
        tallymark(*run, "--run-name", "main", "--fail-under", "cases=1", "--publish", env=env)
    assert tallymark(*run, "--baseline", "platform:main", env=env).returncode == 1
