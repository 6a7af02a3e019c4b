import asyncio
import contextvars
import threading
import time

import pytest
import uvloop

from support import outcomes, python, shout, shouting_cases
from tallymark import ScorerResult, aevaluate, evaluate, gate, load_run


@pytest.mark.parametrize("waiter", ["sync agent", "async agent", "sync scorer", "to_thread"])
def test_concurrency_is_real_and_bounded(waiter):
    barrier, lock, state = (
        threading.Barrier(50, timeout=20),
        threading.Lock(),
        {"now": 0, "most": 0},
    )

    def meet(output):
        with lock:
            state["now"] += 1
            state["most"] = max(state["most"], state["now"])
        barrier.wait()
        with lock:
            state["now"] -= 1
        return output.upper()

    async def meet_in_thread(text):
        return await asyncio.to_thread(meet, text)

    meeting = asyncio.Barrier(50)

    async def meet_async(text):
        state["most"] = max(state["most"], meeting.n_waiting + 1)
        await meeting.wait()
        return text.upper()

    agents = {"sync agent": meet, "async agent": meet_async, "to_thread": meet_in_thread}
    scorer = (lambda output: bool(meet(output))) if waiter == "sync scorer" else "exact_match"
    results = evaluate(agents.get(waiter, shout), shouting_cases(100), [scorer], 50, timeout=30)
    assert (outcomes(results), state["most"]) == (["passed"] * 100, 50)


def test_async_scorers_of_one_case_run_side_by_side():
    meeting = asyncio.Barrier(2)

    async def first(output):
        await asyncio.wait_for(meeting.wait(), 10)
        return True

    async def second(output):
        return await first(output)

    assert outcomes(evaluate(shout, shouting_cases(2), [first, second], 1)) == ["passed"] * 2


def test_results_keep_dataset_order_and_their_own_reasons():
    def agent(text):
        time.sleep((50 - int(text[1:])) % 7 / 1000)
        return text.upper()

    async def echo(input, output):
        await asyncio.sleep(0.001)
        if input == "q3":
            raise KeyError(input)
        return ScorerResult(passed=True, reason=output)

    results = evaluate(agent, shouting_cases(50), [echo], concurrency=10)
    reasons = [f"Q{i}" if i != 3 else "KeyError: 'q3'" for i in range(50)]
    assert [result.reason for result in results.scores["echo"]] == reasons
    assert results.errored_count == 1
    assert "raise KeyError" in results.scores["echo"][3].details["traceback"]


def test_repeats_call_the_agent_each_time():
    calls = []
    results = evaluate(lambda text: calls.append(text), shouting_cases(2), repeats=3)
    assert sorted(calls) == ["q0"] * 3 + ["q1"] * 3
    assert [(c.input, c.repeat) for c in results.cases] == [
        (f"q{i}", repeat) for i in range(2) for repeat in range(3)
    ]


HANGS = {
    "sync": "def hang():\n    time.sleep(600)",
    "async": "async def hang():\n    await asyncio.Event().wait()",
    "async, in a thread": "async def hang():\n    await asyncio.to_thread(time.sleep, 600)",
    "async, blocking the loop": "async def hang():\n    time.sleep(600)",
    "async, deaf to cancellation": (
        "async def hang():\n    while True:\n        try:\n            await asyncio.sleep(600)\n"
        "        except asyncio.CancelledError:\n            pass"
    ),
}


@pytest.mark.parametrize("kind", HANGS)
def test_a_call_that_never_returns_is_an_error_and_the_process_exits(kind):
    agent = "def agent(n):\n    return hang() if n == 19 else n"
    if kind != "sync":
        agent = "async def agent(n):\n    return await hang() if n == 19 else n"
    done = python(
        f"import asyncio, time, tallymark\n{HANGS[kind]}\n{agent}\n"
        "cases = [{'input': n, 'expected': n} for n in range(20)]\n"
        "tallymark.evaluate(agent, cases, timeout=0.5)"
    )
    assert (done.returncode, done.stderr) == (0, "")
    results = load_run("latest")
    assert outcomes(results) == ["passed"] * 19 + ["errored"]
    assert results.cases[19].error == "TimeoutError: no answer within 0.5 s"
    assert results.metrics["exact_match"].failed == 0
    assert gate(results).outcome == "invalid"


def test_cases_held_up_behind_a_blocked_loop_still_run():
    async def agent(text):
        await asyncio.sleep(0.01)
        if text == "q2":
            time.sleep(5)
        return text.upper()

    results = evaluate(agent, shouting_cases(12), timeout=0.5)
    assert outcomes(results) == ["passed"] * 2 + ["errored"] + ["passed"] * 9


def test_stuck_calls_do_not_use_up_the_workers_and_late_answers_are_dropped():
    release = threading.Event()

    def agent(text):
        if text in ("q0", "q1"):
            release.wait(20)
        release.set()
        time.sleep(0.01)
        return text.upper()

    results = evaluate(agent, shouting_cases(8), concurrency=2, timeout=0.5)
    assert outcomes(results) == ["errored"] * 2 + ["passed"] * 6
    assert results.metrics["exact_match"].n == 6


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_inside_a_running_loop(run):
    async def agent(text):
        loops.add(asyncio.get_running_loop())
        return text.upper()

    async def main():
        blocking = evaluate(shout, shouting_cases(3))
        awaited = await aevaluate(agent, shouting_cases(3), scorers=["contains"])
        assert loops == {asyncio.get_running_loop()}
        return outcomes(blocking) + outcomes(awaited)

    loops, before = set(), (asyncio.run, asyncio.Task, asyncio.BaseEventLoop.run_until_complete)
    assert run(main()) == ["passed"] * 6
    assert before == (asyncio.run, asyncio.Task, asyncio.BaseEventLoop.run_until_complete)


def test_an_async_agent_may_itself_evaluate():
    async def agent(text):
        return evaluate(shout, [{"input": text, "expected": "x"}], persist=False).cases[0].output

    assert outcomes(evaluate(agent, shouting_cases(3))) == ["passed"] * 3


def test_context_variables_reach_agents_and_scorers():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("north")

    async def sees_tenant(output):
        return output == tenant.get() == "north"

    results = evaluate(lambda _: tenant.get(), shouting_cases(2), [sees_tenant])
    assert outcomes(results) == ["passed"] * 2


def test_cancelling_aevaluate_leaves_a_run_to_resume(capsys):
    async def main():
        stuck = asyncio.Event()

        async def agent(text):
            if text == "q3":
                stuck.set()
                await asyncio.sleep(600)
            return text.upper()

        task = asyncio.create_task(aevaluate(agent, shouting_cases(6), concurrency=1))
        await stuck.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), len(asyncio.all_tasks())

    assert asyncio.run(main()) == (True, 1)
    assert outcomes(load_run("latest")) == ["passed"] * 3
    assert "3 of 6 results are stored" in capsys.readouterr().err


def test_a_run_leaves_no_threads_behind():
    done = python("""
        import threading, time, tallymark
        for _ in range(5):
            tallymark.evaluate(str, [{"input": 1, "expected": 1}] * 50, concurrency=20)
        deadline = time.time() + 20
        while threading.active_count() > 2 and time.time() < deadline:
            time.sleep(0.01)
        print(sorted(thread.name for thread in threading.enumerate()))
    """)
    assert done.stdout == "['MainThread', 'tallymark-loop']\n"


def test_what_one_case_puts_in_a_context_variable_does_not_reach_the_next():
    history = contextvars.ContextVar("history", default="")

    async def agent(text):
        history.set(history.get() + text)
        await asyncio.sleep(0)
        return history.get().upper()

    assert outcomes(evaluate(agent, shouting_cases(4), concurrency=1)) == ["passed"] * 4


def test_four_cases_run_at_a_time_by_default():
    running, sizes = set(), []

    async def agent(text):
        running.add(text)
        await asyncio.sleep(0.1)
        sizes.append(len(running))
        running.remove(text)

    evaluate(agent, shouting_cases(12), persist=False)
    assert max(sizes) == 4


def test_a_run_contacts_nobody():
    done = python("""
        import sys
        def audit(event, args):
            if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
                print(event, args)
        sys.addaudithook(audit)
        import tallymark
        results = tallymark.evaluate(str.upper, [{"input": "a", "expected": "A"}])
        results.export("out.json")
        print(tallymark.gate(results, "cases=1").outcome)
    """)
    assert done.stdout == "passed\n", done.stderr
