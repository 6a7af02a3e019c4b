"""Each test is a program of its own, as Ray takes over the process that joins it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from provider import Reply, error
from support import COMMAND, outcomes, shouting_cases, tallymark, wait_until, write
from tallymark import Dataset, gate, list_traces, load_run
from tallymark.store.runs import Store

AGENT = """
import os, re, subprocess, sys, threading, time
from pathlib import Path

LOCK, STYLE = threading.Lock(), {"ending": ""}

def note(name, text):
    with LOCK, open(name, "a") as file:
        file.write(f"{text}\\n")

note("loads", os.getpid())

def shout(text):
    return text.upper() + STYLE["ending"]

def slow(text):
    import ray
    note("calls", f"{text} {ray.is_initialized() and ray.get_runtime_context().get_node_id()}")
    time.sleep(0.05)
    return shout(text) if text[-1] != "7" else 1 / 0

def unruly(text):
    if text == "crash":
        os._exit(1)
    if text in ("sleep", "spin"):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        note("hung", f"{os.getpid()} {child.pid}")
        time.sleep(60) if text == "sleep" else re.match("(a+)+b", "a" * 80)
    return shout(text)
"""


@contextmanager
def two_nodes():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        settings = {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token"}
        settings |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with subprocess.Popen(
            [sys.executable, Path(__file__).with_name("nodes.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | settings,
        ) as process:
            address, process.second = process.stdout.readline().split()
            process.settings = settings | {"RAY_ADDRESS": address}
            yield process


@pytest.fixture(scope="module")
def shared_cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    for name, value in shared_cluster.settings.items():
        monkeypatch.setenv(name, value)
    write("agent.py", AGENT)


def program(code, cases=20):
    Dataset(shouting_cases(cases)).to_jsonl("cases.jsonl")
    head = "from tallymark import *\nimport agent\nRAY = dict(backend='ray')\n"
    path = write("program.py", code)
    path.write_text(head + path.read_text())
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout


def comparable(run):
    return [
        replace(
            case, measured=case.measured | {"latency_ms": 0}, traceback=None, calls=len(case.calls)
        )
        for case in load_run(run).cases
    ]


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.parametrize("kills", [False, True], ids=["whole", "a node is killed"])
def test_a_run_on_two_nodes_equals_the_local_one(kills):
    write("agent.py", AGENT)
    Dataset(shouting_cases(300)).to_jsonl("cases.jsonl")
    run = ["eval", "run", "--agent", "agent.py:slow", "--dataset", "cases.jsonl", "--repeats", "2"]
    run += ["--scorers", "exact_match,levenshtein", "--max-error-rate", "0.1"]
    assert tallymark(*run, "--run-name", "local", "--concurrency", 100).returncode == 0
    for name in ("loads", "calls"):
        os.remove(name)
    run += ["--run-name", "ray", "--backend", "ray", "--concurrency", "8"]
    with two_nodes() as nodes:
        driver = subprocess.Popen([*COMMAND, *run], env=os.environ | nodes.settings)
        if kills:
            wait_until(lambda: sum(nodes.second in line for line in lines("calls")) > 100, 90)
            print(file=nodes.stdin, flush=True)
            assert nodes.stdout.readline() == "killed\n"
        assert driver.wait(120) == 0
    assert comparable("ray") == comparable("local")
    assert load_run("ray").metrics == load_run("local").metrics
    assert len({line.split()[1] for line in lines("calls")}) == 2
    assert len(lines("loads")) == 3
    assert 600 < len(lines("calls")) <= 620 if kills else len(lines("calls")) == 600


def test_calls_that_hang_or_crash_are_ended_and_harm_no_other(cluster):
    program("""
        rows = [{"input": text, "expected": text.upper()} for text in ["sleep", *"abcdef", "crash"]]
        rows += [{"input": text, "expected": text.upper()} for text in ["spin", *"ghijkl"]]
        evaluate(agent.unruly, rows, timeout=1, **RAY)
    """)
    errors = {case.input: case.error[:13] for case in load_run("latest").cases if case.error}
    assert errors == {"sleep": "TimeoutError:", "crash": "WorkerCrashed", "spin": "TimeoutError:"}
    assert outcomes(load_run("latest")).count("passed") == 12
    wait_until(lambda: not any(map(is_alive, " ".join(lines("hung")).split())), 10)


def test_concurrency_is_the_total_over_all_workers(cluster):
    program("""
        import asyncio, os, time
        async def timed(text):
            began = time.time()
            await asyncio.sleep(0.05)
            return [began, time.time(), os.getpid()]
        asyncio.run(aevaluate(timed, [{"input": n} for n in range(300)], "json_valid", 5, **RAY))
    """)
    spans = [case.output for case in load_run("latest").cases]
    assert max(sum(a <= began < b for a, b, _ in spans) for began, _, _ in spans) == 5
    assert len({pid for _, _, pid in spans}) == 2


def test_workers_get_the_drivers_code_and_settings_or_the_run_is_refused(cluster):
    write("pack/inner.py", "def twice(text): return text * 2")
    printed = program("""
        import os, sys, threading, types
        from pack.inner import twice
        agent.STYLE["ending"] = "!"
        lock = threading.Lock()
        absent = sys.modules["absent"] = types.ModuleType("absent")
        exec("def f(text): return text", vars(absent))
        for refused in (lambda text: lock and text, absent.f):
            try:
                evaluate(refused, "cases.jsonl", **RAY)
            except UsageError as error:
                print(str(error).splitlines()[0], os.path.exists(".tallymark"))
        print(evaluate(lambda text: twice(agent.shout(text)), "cases.jsonl", **RAY).cases[0].output)
    """).splitlines()
    assert printed[0].startswith("The agent <lambda> cannot be sent to Ray's workers (TypeError:")
    assert printed[1].endswith("No module named 'absent' False")
    assert printed[2] == "Q0!Q0!"


def test_workers_see_the_state_that_the_drivers_modules_are_in(cluster):
    write(
        "state.py",
        """
        import asyncio, contextvars, dataclasses, numpy, pandas, threading
        asyncio.run(asyncio.sleep(0))
        _prompt, PAIR, USER = "old", ("old",), contextvars.ContextVar("user", default="old")
        CLIENT, ARRAY, TABLE = None, numpy.array(["old"]), pandas.DataFrame({"a": ["old"]})

        @dataclasses.dataclass
        class Settings:
            tone: str = "old"
            model = "old"

        SETTINGS = Settings()
        def helper(): return "old"
        def answer(text):
            held = {str(ARRAY[0]), TABLE.a[0]}
            return {_prompt, PAIR[0], USER.get(), SETTINGS.tone, Settings.model, helper(), *held}
        """,
    )
    printed = program("""
        import state, threading
        def run():
            try:
                print(evaluate(state.answer, "cases.jsonl", **RAY).cases[0].output)
            except UsageError as error:
                print(error)
        run()
        state._prompt = state.SETTINGS.tone = state.Settings.model = "new"
        state.ARRAY[0] = state.TABLE.loc[0, "a"] = "new"
        state.PAIR, state.helper, _ = ("new",), lambda: "new", state.USER.set("new")
        run()
        source = open("state.py").read()
        open("state.py", "w").write(source.replace("{_prompt,", "{_prompt.upper(),"))
        run()
        open("state.py", "w").write(source)
        state.CLIENT = threading.Lock()
        run()
    """).splitlines()
    assert printed[:2] == ["['old']", "['new']"]
    assert "state.answer is not there as it is on the driver" in printed[2]
    assert printed[3].startswith("The global state.CLIENT cannot be sent")


def test_workers_see_caches_package_data_and_the_settings_in_other_libraries(provider):
    write("agent.py", AGENT)
    write("desk/terms.txt", "terms")
    write(
        "desk/__init__.py",
        """
        import functools, importlib.resources, pkgutil, sys, types
        import anthropic, openai, pydantic_ai
        from langgraph.checkpoint.memory import MemorySaver
        from langgraph.graph import StateGraph

        TONE, CLIENT, UNUSED = "old", openai.OpenAI(), anthropic.Anthropic(api_key="none")
        BOT = pydantic_ai.Agent("openai-chat:old")
        GRAPH = StateGraph(dict).add_node("a", lambda state: state).set_entry_point("a")
        GRAPH = GRAPH.compile(MemorySaver())

        @functools.cache
        def settings(): return types.SimpleNamespace(model="old")
        @functools.lru_cache
        def tone(text): return TONE
        tone("q0")

        def data(text):
            terms = importlib.resources.files("desk") / "terms.txt"
            return [terms.read_text(), pkgutil.get_data("desk", "terms.txt").decode(), sys.argv]
        def cached(text): return [settings().model, tone(text)]
        def graph(text): return GRAPH.invoke({"text": text}, {"configurable": {"thread_id": "1"}})
        def direct(text):
            said = CLIENT.chat.completions.create(model="m", messages=[])
            return said if isinstance(said, str) else str(CLIENT.base_url)
    """,
    )
    printed = program(
        """
        import desk, functools, pydantic_ai
        from unittest import mock
        from pydantic_ai.models.test import TestModel
        def both(agent):
            try:
                near, far = (evaluate(agent, "cases.jsonl", **to).cases[0] for to in ({}, RAY))
                assert (near.output, near.error) == (far.output, None), (near, far)
                print(far.output)
            except UsageError as error:
                print(error)
        desk.settings().model = desk.TONE = "new"
        desk.tone.cache_clear()
        desk.CLIENT.base_url = str(desk.CLIENT.base_url) + "new/"
        desk.BOT.model = pydantic_ai.models.infer_model("openai-chat:new")
        for agent in (desk.data, desk.cached, desk.graph, desk.direct, desk.BOT):
            both(agent)
        with desk.BOT.override(model=TestModel(custom_output_text="overridden")):
            both(desk.BOT)
        with mock.patch.object(desk.CLIENT.chat.completions, "create", lambda **_: "stubbed"):
            both(desk.direct)
        with mock.patch.object(desk.CLIENT.chat.completions, "create", return_value="mocked"):
            both(desk.direct)
        @functools.cache
        def here(text): return text
        both(here)
    """,
        cases=1,
    ).splitlines()
    assert printed[:3] == ["['terms', 'terms', ['program.py']]", "['new', 'new']", "{'text': 'q0'}"]
    assert printed[3].endswith("/new/")
    assert [seen.body["model"] for seen in provider.seen] == ["m", "m", "new", "new"]
    assert printed[5:7] == ["overridden", "stubbed"]
    assert "desk.CLIENT.chat.completions.create cannot be sent" in printed[7]
    assert printed[7].endswith("(it holds a mock). Use a plain function in its place.")
    assert printed[8].endswith("Move that from the main script to a module.")


def test_a_hang_that_does_not_recur_is_no_pass_and_a_scorers_crash_keeps_the_answer(cluster):
    program("""
        import ctypes, os
        def once(text):
            if not os.path.exists("hung"):
                open("hung", "w").close()
                ctypes.PyDLL(None).sleep(30)
            return text.upper()
        rows = Dataset.load("cases.jsonl")[:2]
        evaluate(once, rows, timeout=0.5, concurrency=1, run_name="hung", **RAY)
        evaluate(agent.shout, rows[:1], [lambda output: os._exit(1)], run_name="scorer", **RAY)
    """)
    assert outcomes(load_run("hung")) == ["passed"] * 2
    assert "1 worker hung past the timeout" in gate("hung").problems[0]
    [case] = load_run("scorer").cases
    assert (case.output, case.problem) == ("Q0", "scorer errored")
    assert "3 workers died or hung" in load_run("scorer").summary()


def test_a_cancelled_run_gives_its_workers_back(cluster):
    program("""
        import asyncio, contextlib
        async def main():
            for seconds in (0.05, 0.3, 1.5):
                with contextlib.suppress(TimeoutError):
                    run = aevaluate(agent.slow, "cases.jsonl", repeats=50, **RAY)
                    await asyncio.wait_for(run, seconds)
            await asyncio.wait_for(aevaluate(agent.shout, "cases.jsonl", **RAY), 25)
        asyncio.run(main())
    """)
    assert {run.info.status for run in Store.open().runs(9)} <= {"finished", "stopped"}


def test_judges_share_the_cache_the_steps_and_the_limit_on_cost(cluster, provider):
    def answer(seen):
        if '{"steps"' in seen.prompt:
            return {"steps": [f"Step of call {len(provider.seen)}."]}
        return Reply('{"reasoning": "Fine.", "score": 5}', usage=(10**6, 0, 0))

    provider.answer = answer
    program(
        """
        set_rate_overrides({"gpt-6-luna": (1, 1)})
        options = dict(scorers=[GEval(criteria="Loud")], **RAY)
        capped = evaluate(agent.shout, "cases.jsonl", max_cost_usd=150, run_name="first", **options)
        assert 150 <= capped.usage["judges"].known_cost < 156, capped
        evaluate(agent.shout, "cases.jsonl", resume="first", **options)
        rescore("first", run_name="again", **options)
        """,
        cases=400,
    )
    first, again = load_run("first"), load_run("again")
    assert outcomes(first) == outcomes(again) == ["passed"] * 400
    assert len({json.dumps(case.scores["g_eval"].details) for case in first.cases}) == 1
    assert (again.usage["judges"].calls, len(provider.seen) <= 402) == (0, True)


def test_a_refused_key_stops_the_run_and_is_not_shown(cluster, provider):
    provider.says(error(401, f"bad key {os.environ['OPENAI_API_KEY']}"))
    Dataset(shouting_cases(200)).to_jsonl("cases.jsonl")
    run = ["eval", "run", "--agent", "agent.py:shout", "--dataset", "cases.jsonl"]
    done = tallymark(*run, "--scorers", "llm_judge", "--backend", "ray")
    assert (done.returncode, "refused access" in done.stderr, "--resume" in done.stderr) == (
        3,
        1,
        1,
    )
    assert (len(provider.seen) <= 4, load_run("latest").cases[0].output) == (True, "Q0")
    assert os.environ["OPENAI_API_KEY"] not in done.stderr


def test_early_stops_traces_simulations_and_benchmarks(cluster, provider):
    program(
        """
        for name, more in {"near": {}, "far": RAY}.items():
            evaluate(str, "cases.jsonl", stop_early="exact_match=0.9", run_name=name, **more)
        enable_tracing(redact=lambda text: text.replace("q1", "<hidden>"))
        ours = Agent("desk", llm="openai:gpt-6-luna")
        evaluate(ours, Dataset.load("cases.jsonl")[:2], run_name="traced", **RAY)
        disable_tracing()
        talk = Scenario("hello", SimulatedUser(script=["Hi", "Bye"]), success_criteria=["Kind"])
        simulate([talk], ours, run_name="talk", **RAY)
        models = {"loud": agent.shout, "model": "openai:gpt-6-luna", "same": lambda text: text}
        rows = Dataset.load("cases.jsonl")[:10]
        assert Benchmark("{content}", rows, "exact_match").run(models, **RAY).ranking[0] == "loud"
        """,
        cases=2000,
    )
    near, far = load_run("near"), load_run("far")
    assert far.info.settled == near.info.settled is not None
    assert len(far.cases) < 100
    traces = {trace.id: trace.input for trace in list_traces()}
    inputs = [traces.pop(case.measured["trace_id"]) for case in load_run("traced").cases]
    assert (inputs, traces) == (["q0", "<hidden>"], {})
    assert len(load_run("talk").cases[0].measured["messages"]) == 4
    assert outcomes(load_run("talk")) == ["passed"]


def test_every_built_in_scorer_can_be_shipped(cluster, provider, embedding_model):
    program("""
        from tallymark.scorers.registry import BUILT_IN
        scorers = [name for name in BUILT_IN if name != "forbidden_tools"]
        scorers += [ForbiddenTools(["rm"]), JudgePanel(["openai:a", "openai:b"]), Not("contains")]
        row = {"input": "q", "expected": "1", "context": ["a"], "schema": {"type": "integer"}}
        row |= {"expected_trajectory": ["a"], "relevant_ids": [1], "goal": "g", "role": "r"}
        chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "1"}] * 2
        def answer(text):
            return AgentResult("1", ["a"], messages=chat, retrieved_ids=[1], cost=0.0, latency_ms=1)
        for name, more in {"near": {}, "far": RAY}.items():
            evaluate(answer, [row], scorers, run_name=name, cache=False, expected_steps=1, **more)
    """)
    assert comparable("far") == comparable("near")
    assert sum(v.errored for v in load_run("far").cases[0].scores.values()) == 0


def test_a_local_ray_starts_by_itself_and_an_interrupt_can_be_resumed():
    write("agent.py", AGENT.replace('!= "7"', '!= "x"'))
    Dataset(shouting_cases(200)).to_jsonl("cases.jsonl")
    run = [
        "eval",
        "run",
        "--agent",
        "agent.py:slow",
        "--dataset",
        "cases.jsonl",
        "--backend",
        "ray",
    ]
    driver = subprocess.Popen([*COMMAND, *run], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(lines("calls")) > 20, 90)
    driver.send_signal(signal.SIGTERM)
    assert ("--resume" in driver.communicate(timeout=60)[1], driver.returncode) == (True, 130)
    wait_until(lambda: not any(map(is_alive, lines("loads"))))
    assert 10 < len(load_run("latest").cases) < 200
    assert tallymark(*run, "--resume", "latest").returncode == 0
    assert (outcomes(load_run("latest")), len(Store.open().runs(9))) == (["passed"] * 200, 1)
    assert len(lines("calls")) <= 204
