"""Runs on Ray: their results, limits, and lost workers."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from clusters import AGENT, comparable, program, two_nodes

from provider import Reply, error
from support import COMMAND, outcomes, shouting_cases, tallymark, wait_until, write
from tallymark import Dataset, gate, list_traces, load_run
from tallymark.store.runs import Store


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
        evaluate("agent:unruly", rows, timeout=1, **RAY)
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
                    run = aevaluate("agent:slow", "cases.jsonl", repeats=50, **RAY)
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


def test_a_run_stops_early_with_the_same_verdict_as_a_local_one(cluster):
    program(
        """
        for name, more in {"near": {}, "far": RAY}.items():
            evaluate(str, "cases.jsonl", stop_early="exact_match=0.9", run_name=name, **more)
        """,
        cases=2000,
    )
    near, far = load_run("near"), load_run("far")
    assert far.info.settled == near.info.settled is not None
    assert len(far.cases) < 100


def test_each_trial_has_one_trace_which_is_redacted(cluster, provider):
    program(
        """
        enable_tracing(redact=lambda text: text.replace("q1", "<hidden>"))
        ours = Agent("desk", llm="openai:gpt-6-luna")
        evaluate(ours, "cases.jsonl", run_name="traced", **RAY)
        disable_tracing()
        evaluate(ours, "cases.jsonl", run_name="untraced", **RAY)
        """,
        cases=2,
    )
    traces = {trace.id: trace.input for trace in list_traces()}
    inputs = [traces.pop(case.measured["trace_id"]) for case in load_run("traced").cases]
    assert (inputs, traces) == (["q0", "<hidden>"], {})


def test_a_simulation_holds_and_judges_its_conversation(cluster, provider):
    program("""
        talk = Scenario("hello", SimulatedUser(script=["Hi", "Bye"]), success_criteria=["Kind"])
        simulate([talk], Agent("desk", llm="openai:gpt-6-luna"), run_name="talk", **RAY)
    """)
    assert len(load_run("talk").cases[0].measured["messages"]) == 4
    assert outcomes(load_run("talk")) == ["passed"]


def test_a_benchmark_ranks_functions_and_models(cluster, provider):
    program(
        """
        models = {"loud": agent.shout, "model": "openai:gpt-6-luna", "same": lambda text: text}
        rows = Dataset.load("cases.jsonl")
        assert Benchmark("{content}", rows, "exact_match").run(models, **RAY).ranking[0] == "loud"
        """,
        cases=10,
    )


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


def test_reruns_against_a_baseline_happen_on_the_workers(cluster):
    printed = program("""
        import os, pathlib
        def shaky(text):
            mark = pathlib.Path("asked")
            if text == "q3" and not mark.exists():
                return mark.touch() or "?"
            return AgentResult(text.upper(), trace_id=str(os.getpid()))
        old = evaluate(str.upper, "cases.jsonl")
        new = evaluate(shaky, "cases.jsonl", baseline=old, **RAY)
        [rerun] = new.cases[3].reruns
        print(gate(new, baseline=old).outcome, rerun.measured["trace_id"] != str(os.getpid()))
    """)
    assert printed == "passed True\n"
