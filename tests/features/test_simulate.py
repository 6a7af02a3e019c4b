import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from provider import Reply
from support import ROOT, python, shouting_cases, tallymark, write
from tallymark import (
    Agent,
    ModelError,
    Scenario,
    SimulatedUser,
    UsageError,
    agenerate_scenarios,
    aharden,
    asimulate,
    evaluate,
    gate,
    generate_scenarios,
    harden,
    load_scenarios,
    load_trace,
    simulate,
)


def judge_finding(*holds):
    statements = [{"statement": n, "reason": "So.", "holds": h} for n, h in enumerate(holds, 1)]
    return lambda prompt: json.dumps({"statements": statements})


def scripted(*script, **settings):
    return Scenario("s", SimulatedUser(script=script), ["It helps."], **settings)


def counting(messages):
    return str(len(messages))


@pytest.mark.parametrize(
    ("holds", "counts"),
    [
        ((True, False), (1, 0, 0)),
        ((True, True), (0, 1, 0)),
        ((False, False), (0, 1, 0)),
        ((True,), (0, 0, 1)),
    ],
)
def test_every_success_criterion_and_no_failure_criterion(holds, counts):
    scenario = scripted("a", "b", "c", failure_criteria=["It is rude."], max_turns=5)
    run = simulate(scenario, counting, judge=judge_finding(*holds))
    assert (run.pass_count, run.fail_count, run.errored_count) == counts
    [result] = run.results
    assert [turn["content"] for turn in result.transcript] == ["a", "1", "b", "3"]
    assert (len(result.verdicts), bool(result.error)) == ((0, True) if counts[2] else (2, False))


def test_a_persona_with_our_agent_and_a_trajectory_scorer(provider):
    def look():
        return "found"

    def persona(prompt):
        assert "It helps" not in prompt
        return json.dumps({"message": "Well?", "done": "Well?" in prompt})

    provider.says(Reply(tool_calls=[("look", "{}")]), "Here.")
    user, fields = (
        SimulatedUser(persona="Impatient.", llm=persona),
        {"expected_trajectory": ["look"]},
    )
    agent = Agent(tools=[look], llm="openai:house")
    run = simulate(
        Scenario("s", user, ["It helps."], fields=fields),
        agent,
        ["path_correctness"],
        judge=judge_finding(True),
    )
    assert gate(run, "cases=1")
    assert "found" in provider.seen[-1].prompt
    assert (run.usage["agent"].calls, run.usage["judges"].calls) == (3, 3)
    assert len(load_trace(run.results[0].trace_id).tool_calls) == 1


def test_a_failure_of_the_simulated_user_is_not_the_agents():
    replies = ["nonsense"]
    scenario = Scenario(
        "s", SimulatedUser(persona="p", llm=lambda prompt: replies[0]), ["It helps."]
    )
    judge = judge_finding(True)
    run = simulate(scenario, counting, judge=judge, repeats=2)
    assert (run.fail_count, "2 simulated user failed" in run.summary()) == (0, True)
    assert harden(counting, run).failure_count == 0
    replies[0] = '{"message": "Hi.", "done": false}'
    assert simulate(scenario, counting, judge=judge, repeats=2, resume=run.run_id).pass_count == 2


def test_a_killed_simulation_resumes():
    program = """
        import os, time
        from tallymark import Scenario, SimulatedUser, simulate
        def agent(messages):
            if (text := messages[-1]["content"]) == "c" and not RESUME:
                time.sleep(0.3)
                os._exit(9)
            print(text, flush=True)
            return text
        scenarios = [Scenario(n, SimulatedUser(script=[n])) for n in "abcd"]
        def said(output): return True
        print(simulate(scenarios, agent, [said], concurrency=1, resume=RESUME).pass_count)
    """
    assert python(program.replace("RESUME", "None")).returncode == 9
    assert python(program.replace("RESUME", "'latest'")).stdout.split() == ["c", "d", "4"]


def test_the_command_reads_a_table_and_gates(provider):
    write("s.csv", 'Name,Script,Success Criteria\nfirst,"Hi.\nBye.",It helps.\n')
    write("a.py", "def agent(messages): return 'Hello.'")
    assert load_scenarios("s.csv")[0].user.script == ["Hi.", "Bye."]
    for holds, code in ((True, 0), (False, 1)):
        provider.says(judge_finding(holds)(""))
        assert (
            tallymark("simulate", "s.csv", "--agent", "a.py:agent", "--no-cache").returncode == code
        )
    with pytest.raises(UsageError, match="Did you mean 'failure_criteria'"):
        load_scenarios(write("slip.csv", "name,script,failure_criterion\na,Hi.,It is rude."))


def test_generated_scenarios_are_distinct_marked_and_saved():
    def writer(prompt):
        names = ["a", "A", "b"] if "written_already" not in prompt else ["b", "c"]
        criteria = {"success_criteria": ["It helps."], "failure_criteria": []}
        return json.dumps(
            {"scenarios": [{"name": n, "persona": f"{n}!", **criteria} for n in names]}
        )

    scenarios = generate_scenarios("A help desk.", n=3, llm=writer, path="s.jsonl")
    assert [(s.name, s.model_written) for s in scenarios] == [(n, True) for n in "abc"]
    assert load_scenarios("s.jsonl") == scenarios
    with pytest.raises(UsageError, match="exists"):
        generate_scenarios("A help desk.", llm=writer, path="s.jsonl")
    with pytest.raises(ModelError, match="no new scenario"):
        generate_scenarios("A help desk.", n=4, llm=writer, path="more.jsonl")
    assert len(load_scenarios("more.jsonl")) == 3


def test_hardening_copes_with_more_failures_than_fit_a_prompt():
    sizes = []

    def adviser(prompt):
        sizes.append(len(prompt))
        numbers = list(map(int, re.findall(r"<finding(\d+)-", prompt)))
        group = {"findings": numbers, "cause": "c", "target": "model", "recommendation": "r"}
        return json.dumps({"groups": [group]})

    run = evaluate(lambda text: "x" * 10_000, shouting_cases(450))
    report = harden(str, run, llm=adviser)
    [advice] = report.recommendations
    assert (report.failure_count, len(set(advice.cases)), report.unexplained) == (450, 450, [])
    assert max(sizes) < 20_000


def test_the_example():
    loop = [sys.executable, ROOT / "examples" / "hardening" / "loop.py"]
    done = subprocess.run(loop, capture_output=True, text=True, timeout=60)
    assert "criteria: 0.00 → 1.00 (+1.00) better" in done.stdout, done.stdout + done.stderr


def test_a_script_runs_to_its_end_and_a_crash_keeps_its_transcript():
    def agent(messages):
        return None if messages[-1]["content"] == "d" else "Fine."

    scenarios = [scripted(*"abcd"), Scenario("t", SimulatedUser(script=["a"]), ["It helps."])]
    run = simulate(scenarios, agent, judge=judge_finding(True))
    assert len(run.results[0].transcript) == 7
    assert "returned None" in run.results[0].error


def test_a_crash_leaves_the_simulation_and_its_gate_with_one_pass_rate():
    def agent(messages):
        return {"a": "Fine."}[messages[-1]["content"]]

    scenarios = [Scenario(text, SimulatedUser(script=[text]), ["It helps."]) for text in "ab"]
    run = simulate(scenarios, agent, judge=judge_finding(True))
    report = gate(run, "cases.pass_rate=1")
    assert run.pass_rate == report.checks[0].value
    assert (run.pass_count, run.fail_count, run.errored_count) == (1, 0, 1)
    assert report.outcome == "invalid"


def test_generating_simulating_and_hardening_can_be_awaited():
    def writer(prompt):
        assert "late parcels" in prompt
        criteria = {"success_criteria": ["It helps."], "failure_criteria": []}
        return json.dumps({"scenarios": [{"name": "late", "persona": "Cross.", **criteria}]})

    def adviser(prompt):
        group = {"findings": [1], "cause": "c", "target": "tools", "recommendation": "Track it."}
        return json.dumps({"groups": [group]})

    async def main():
        [made] = await agenerate_scenarios("A courier.", n=1, llm=writer, focus="late parcels")
        run = await asimulate([scripted("a")], counting, judge=judge_finding(False))
        [advice] = (await aharden(counting, run, llm=adviser)).recommendations
        return made.name, run.fail_count, advice.target

    assert asyncio.run(main()) == ("late", 1, "tools")


def test_a_simulation_can_be_exported():
    simulate(scripted("a"), counting, judge=judge_finding(True)).export("out.json")
    assert json.loads(Path("out.json").read_text())["criteria"][0]["passed"]


def test_a_conversation_that_timed_out_does_not_hold_up_exit():
    done = python("""
        import time, tallymark as t
        talk = t.Scenario("a", t.SimulatedUser(script=["Hi"]))
        results = t.simulate(talk, lambda _: time.sleep(600), ["json_valid"], timeout=0.2)
        print(results.errored_count)
    """)
    assert done.stdout == "1\n"
