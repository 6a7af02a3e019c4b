import dataclasses
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import (
    COMMAND,
    never_called,
    outcomes,
    shout,
    shouting_cases,
    tallymark,
    wait_until,
    write,
)
from tallymark import (
    AgentResult,
    Dataset,
    ForbiddenTools,
    LengthBetween,
    Scorer,
    UsageError,
    evaluate,
    gate,
    load_run,
    rescore,
)

AGENT = """
    import os, time

    def agent(text):
        if int(text[1:]) >= 40 and os.path.exists("hold"):
            open("holding", "w").close()
            time.sleep(600)
        with open("calls", "a") as log:
            log.write(text + "\\n")
        return text.upper() if text[-1] != "7" else "wrong"
"""


def essence(results):
    return [(c.id, c.repeat, c.output, c.scores) for c in results.cases], results.metrics


def start(*args):
    return subprocess.Popen(
        [*COMMAND, *args],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_process_resumes_and_ends_as_an_unbroken_run(db, how):
    write("agent.py", AGENT)
    Dataset(shouting_cases(100)).to_jsonl("my cases.jsonl")
    args = ["eval", "run", "--agent", "agent.py:agent", "--dataset", "my cases.jsonl", "--db", db]
    Path("hold").touch()
    with start(*args) as process:
        try:
            wait_until(Path("holding").exists)
            wait_until(lambda: len(load_run("latest", db=db).cases) == 40)
        finally:
            process.send_signal(how)
        errors = process.communicate(timeout=30)[1]

    broken = load_run("latest", db=db)
    assert (len(broken.cases), broken.complete, gate(broken).outcome) == (40, False, "invalid")
    assert "unfinished, with 40 of 100 results" in broken.summary()
    command = [*args, "--resume", broken.run_id]
    if how != signal.SIGKILL:
        assert process.returncode == 130
        assert errors.strip().endswith(shlex.join(["tallymark", *command]))
        assert "Traceback" not in errors

    Path("hold").unlink()
    assert tallymark(*command).returncode == 0
    assert sorted(Path("calls").read_text().split()) == sorted(f"q{i}" for i in range(100))
    assert tallymark(*args).returncode == 0
    assert essence(load_run(broken.run_id, db=db)) == essence(load_run("latest", db=db))


def test_a_kill_at_full_speed_loses_only_the_last_moments():
    write(
        "agent.py",
        """
        import os, time
        log = os.open("times", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

        async def agent(text):
            os.write(log, b"%f\\n" % time.perf_counter())
            return text.upper()
        """,
    )
    Dataset(shouting_cases(2000)).to_jsonl("cases.jsonl")
    args = ["--agent", "agent.py:agent", "--dataset", "cases.jsonl", "--repeats", "1000"]
    with start("eval", "run", *args) as process:
        try:
            wait_until(lambda: Path("times").exists() and Path("times").stat().st_size > 300_000)
            time.sleep(0.013)
        finally:
            process.kill()
    stored = len(load_run("latest").cases)
    lost = [float(line) for line in Path("times").read_text().split()][stored:]
    # Leaves out the cases in flight at either end. Work pauses when the store falls behind,
    # so this holds however busy the machine is.
    assert stored > 1000
    assert len(lost) < 10 or lost[-5] - lost[4] <= 0.05


def test_resume_redoes_only_what_errored(db):
    calls, down = [], {"agent", "judge"}

    def agent(text):
        calls.append(text)
        if text == "q1" and "agent" in down:
            raise ConnectionError
        return "wrong" if text == "q0" else text.upper()

    def judge(output):
        calls.append(output)
        if output == "Q2" and "judge" in down:
            raise ConnectionError
        return True

    first = evaluate(agent, shouting_cases(4), ["exact_match", judge], db=db, run_name="nightly")
    assert outcomes(first) == ["failed", "errored", "errored", "passed"]
    calls.clear()
    down.clear()
    second = evaluate(agent, shouting_cases(4), [judge, "exact_match"], db=db, resume="nightly")
    assert sorted(calls) == ["Q1", "Q2", "q1"]
    assert second.run_id == first.run_id
    assert outcomes(second) == ["failed", "passed", "passed", "passed"]
    assert second.metrics == load_run("nightly", db=db).metrics
    assert (second.errored_count, second.metrics["judge"].n) == (0, 4)
    assert [case.index for case in second.worst(scorer="exact_match")] == [0]


def test_an_answer_that_waits_for_its_verdict_is_kept_when_interrupted(capsys):
    interrupt = [True]

    def judge(output):
        if interrupt:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        evaluate(shout, shouting_cases(1), [judge])
    run_id = load_run("latest").run_id
    assert f'resume="{run_id}"' in capsys.readouterr().err
    interrupt.clear()
    assert outcomes(evaluate(never_called, shouting_cases(1), [judge], resume=run_id)) == ["passed"]


def test_resume_asks_the_agent_again_for_an_object_that_the_store_cannot_hold():
    @dataclasses.dataclass
    class Reply:
        text: str

    down = [True]

    def judge(output):
        return 1 / 0 if down else output.text == "q0"

    evaluate(lambda text: Reply(text), shouting_cases(1), [judge])
    down.clear()
    assert outcomes(
        evaluate(lambda text: Reply(text), shouting_cases(1), [judge], resume="latest")
    ) == ["passed"]


def at_most(limit):
    return Scorer.code("short")(lambda output, note=None: len(output) <= limit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"dataset": shouting_cases(4)},
            r"dataset has changed \(the list had 3 cases, and now has 4",
        ),
        ({"dataset": shouting_cases(3, note="x")}, "dataset has changed.*other contents"),
        ({"repeats": 2}, "repeats was 1"),
        ({"scorers": [at_most(5)]}, "its scorers were"),
        ({"scorers": [LengthBetween(0, 8), at_most(5)]}, "max_len was 9, and is now 8"),
        ({"scorers": [LengthBetween(0, 9), at_most(6)]}, "short has changed .its code"),
        ({"note": "new"}, "the keyword note was null, and is now 'new'"),
    ],
)
def test_resume_refuses_a_change_and_says_which(change, message):
    terms = {"dataset": shouting_cases(3), "scorers": [LengthBetween(0, 9), at_most(5)]}
    run_id = evaluate(shout, **terms).run_id
    with pytest.raises(UsageError, match=message):
        evaluate(never_called, **terms | change, resume=run_id)
    assert evaluate(never_called, **terms, resume=run_id).complete


def test_rescore_makes_a_new_run_from_what_was_stored(db):
    def agent(text):
        if text == "q2":
            raise ConnectionError("down")
        return AgentResult(text, tool_calls=[{"name": "search"}], latency_ms=70)

    def searched(tool_calls, tier):
        return tool_calls == [{"name": "search"}] and tier == "gold"

    first = evaluate(agent, shouting_cases(3, tier="gold"), db=db, repeats=2, run_name="first")
    second = rescore("first", [searched, "contains", "latency"], db=db)
    assert second.run_id != first.run_id == second.info.spec.source_run
    assert outcomes(second) == ["passed"] * 4 + ["errored"] * 2
    assert second.cases[-1].error == "ConnectionError: down"
    assert list(second.metrics) == ["searched", "contains", "latency"]
    assert outcomes(load_run("first", db=db)) == ["failed"] * 4 + ["errored"] * 2
    with pytest.raises(UsageError, match="needs 'context'"):
        rescore(first, [lambda output, context: True])


def test_rescoring_an_unfinished_run_does_not_finish_it():
    def agent(text):
        if text == "q2":
            raise KeyboardInterrupt
        return shout(text)

    with pytest.raises(KeyboardInterrupt):
        evaluate(agent, shouting_cases(4), concurrency=1)
    assert gate(rescore("latest", ["contains"]), "contains=0.5").outcome == "invalid"


def test_resume_never_gives_a_wrong_answer_a_second_chance():
    answers = iter([("wrong",), ("right",)])

    def agent(_):
        return next(answers)

    terms = ([{"input": "q", "expected": "right"}], ["contains", lambda output: 1 / 0])
    evaluate(agent, *terms)
    assert evaluate(agent, *terms, resume="latest").cases[0].output == ["wrong"]


def test_recorded_outputs_cannot_finish_a_live_run():
    rows = shouting_cases(1, output="Q0")
    evaluate(lambda text: 1 / 0, rows)
    with pytest.raises(UsageError, match="it calls an agent"):
        evaluate(None, rows, resume="latest")


def test_an_object_that_was_not_stored_is_not_rescored_as_text():
    first = evaluate(lambda text: object(), shouting_cases(1), [lambda output: False])
    assert outcomes(rescore(first, [lambda output: "secret" not in str(output)])) == ["errored"]


def test_a_resumed_rescore_picks_up_repairs_to_its_source():
    evaluate(lambda text: 1 / 0, shouting_cases(2), run_name="source")
    rescore("source", ["contains"], run_name="again")
    evaluate(shout, shouting_cases(2), resume="source")
    assert outcomes(rescore("source", ["contains"], resume="again")) == ["passed"] * 2


def test_rescoring_drops_neither_a_keyword_nor_a_doubt():
    scorer = ForbiddenTools(["rm"])
    first = evaluate(
        lambda _: AgentResult("", ["pay"]), [{"input": 1}], [scorer], forbidden_tools=["pay"]
    )
    with pytest.raises(UsageError, match="had the keyword forbidden_tools"):
        rescore(first, [scorer])
    first.info.doubts.append("a worker crashed")
    assert gate(rescore(first, [scorer], forbidden_tools=None)).problems == ["a worker crashed"]
