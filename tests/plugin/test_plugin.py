import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import tallymark, write
from tallymark import gate, load_run

SUITE = """
import os
from tallymark import case, pytest_dataset

def agent(text):
    if text == os.environ.get("CRASH_ON"):
        os._exit(1)
    return "?" if text in os.environ.get("WRONG_ON", "").split() else text.upper()

@pytest_dataset("cases.jsonl")
def test_shouts(evaluate_one):
    evaluate_one(agent)

@case(input="hi", expected="hi")
def test_greets(evaluate_one):
    assert evaluate_one(agent, scorers=["contains"]).output == "HI"
"""
MARK = "--eval-fail-under=overall.pass_rate=0.8"

both_ways = pytest.mark.parametrize("workers", ["-n0", "-n2"])


def run_pytest(*args):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(autouse=True)
def suite(workspace, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    plugins = "tallymark.pytest_plugin.hooks,xdist.plugin,pytest_asyncio.plugin"
    monkeypatch.setenv("PYTEST_PLUGINS", plugins)
    rows = (json.dumps({"input": f"q{n}", "expected": f"Q{n}"}) for n in range(9))
    write("evals/cases.jsonl", "\n".join(rows))
    write("evals/test_suite.py", SUITE)
    write("pytest.ini", "[pytest]")


@both_ways
def test_without_a_gate_each_case_is_a_test(workers, monkeypatch):
    monkeypatch.setenv("WRONG_ON", "q3")
    code, shown = run_pytest(workers, "--eval-run-name=pr")
    assert (code, "1 failed, 9 passed" in shown) == (1, True), shown
    run = load_run("pr")
    assert (len(run.cases), run.complete, run.metrics["exact_match"].failed) == (10, True, 1)
    assert run.worst()[0].id == "evals/test_suite.py::test_shouts[q3]"


@both_ways
@pytest.mark.parametrize(
    ("wrong", "code", "verdict"), [("q1 q2", 0, "PASSED"), ("q1 q2 q3", 1, "FAILED")]
)
def test_the_threshold_decides(workers, wrong, code, verdict, monkeypatch):
    monkeypatch.setenv("WRONG_ON", wrong)
    status, shown = run_pytest(workers, MARK, "--eval-report=r.json")
    assert (status, shown.count("Gate: "), f"Gate: {verdict}" in shown) == (code, 1, True), shown
    assert len(json.loads(Path("r.json").read_text())["cases"]) == 10


def test_a_crashed_worker_is_never_a_pass(monkeypatch):
    monkeypatch.setenv("CRASH_ON", "q4")
    code, shown = run_pytest("-n2", MARK, "--eval-max-error-rate=0.5")
    assert (code, "Gate: INVALID" in shown) == (3, True), shown
    assert load_run("latest").metrics["exact_match"].passed == 8


def test_a_killed_pytest_leaves_an_unfinished_run(monkeypatch):
    monkeypatch.setenv("CRASH_ON", "q4")
    run_pytest(MARK)
    assert (len(load_run("latest").cases), load_run("latest").complete) == (4, False)


@both_ways
def test_a_baseline(workers, monkeypatch):
    run_pytest("--eval-report=base.json")
    assert run_pytest(workers, "--eval-baseline=base.json")[0] == 0
    monkeypatch.setenv("WRONG_ON", "q3")
    code, shown = run_pytest(workers, "--eval-baseline=base.json")
    assert (code, "REGRESSED case evals/test_suite.py::test_shouts[q3]" in shown) == (1, True)


@pytest.mark.parametrize(
    ("test", "code"),
    [
        ("def test_plain(): assert False", 1),
        (
            "def test_raises(evaluate_one): evaluate_one(lambda q: 1 / 0, input='a', expected='a')",
            3,
        ),
        ("@case(input='a', expected='a')\ndef test_forgets(evaluate_one): pass", 3),
        ("@case(input='a', expected='a')\ndef test_breaks(evaluate_one, no_such_fixture): pass", 3),
        ("import no_such_module", 2),
        ("import pytest\ndef test_quits(): pytest.exit('no key', returncode=0)", 3),
        (
            "def test_one_name(evaluate_one):\n"
            "    for n in (0, 0, 0, 1): evaluate_one(int, input=n, expected=1, case_name='turn')",
            1,
        ),
    ],
)
def test_a_passing_threshold_hides_no_other_failure(test, code):
    write("evals/test_more.py", f"from tallymark import case\n{test}")
    status, shown = run_pytest(MARK)
    assert (status, "Gate: PASSED" in shown) == (code, False)


@pytest.mark.parametrize("flag", ["--eval-max-error-rate=0", "--eval-fail-under=contains=1"])
def test_a_failure_that_no_threshold_covers_fails_the_gate(flag, monkeypatch):
    monkeypatch.setenv("WRONG_ON", "q3")
    code, shown = run_pytest(flag)
    assert (code, "Gate: FAILED" in shown) == (1, True)


def test_loosening_one_tests_scorer_is_noticed():
    tests = """
        from tallymark import LengthBetween
        def test_a(evaluate_one): evaluate_one(str, input="a", scorers=[LengthBetween(max_len=5)])
        def test_b(evaluate_one): evaluate_one(str, input="b", scorers=[LengthBetween(max_len={})])
    """
    assert run_pytest(write("test_two.py", tests.format(5)), "--eval-run-name=main")[0] == 0
    code, shown = run_pytest(write("test_two.py", tests.format(500)), "--eval-baseline=main")
    assert (code, "the scorer length_between has changed" in shown) == (3, True)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([MARK, "-k", "nothing"], 3),
        (["--eval-fail-under=exact=0.5"], 4),
        (["--eval-fail-under=0.5"], 4),
        (["--eval-baseline=missing"], 4),
    ],
)
def test_a_gate_with_nothing_to_go_by_does_not_pass(flags, code):
    assert run_pytest(*flags)[0] == code


def test_async_tests():
    test = """
        import asyncio, pytest

        @pytest.mark.asyncio
        async def test_both(evaluate_one, aevaluate_one):
            loop = asyncio.get_running_loop()

            async def on_our_loop(_):
                return asyncio.get_running_loop() is loop

            await aevaluate_one(on_our_loop, input="a", expected=True)
            evaluate_one(str.upper, input="a", expected="A")
            assert (await evaluate_one(str.upper, input="b", expected="B")).output == "B"
    """
    code, shown = run_pytest(write("test_async.py", test))
    assert (code, len(load_run("latest").cases)) == (0, 3), shown


def test_an_unrelated_suite_loads_and_writes_nothing_more(monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    test = """
        import sys

        def test_plain():
            ours = {name for name in sys.modules if name.startswith("tallymark.")}
            assert {name.rpartition(".")[2] for name in ours} == {
                "core", "version", "pytest_plugin", "hooks", "names"
            }
    """
    code, shown = run_pytest(write("test_plain.py", test))
    assert (code, "= tallymark =" in shown, Path(".tallymark").exists()) == (0, False, False), shown


@pytest.mark.parametrize(("flags", "code"), [([], 1), ([MARK], 3)])
@pytest.mark.parametrize(
    "test",
    [
        "@case(input='a')\ndef test_forgets(evaluate_one): pass",
        "def test_no_await(aevaluate_one): aevaluate_one(str, input='a', expected='a')",
        "def test_slip(evaluate_one): evaluate_one(str, input='a', expected='a', scorer='x')",
    ],
)
def test_a_run_in_which_nothing_reached_a_scorer_has_only_errors(test, flags, code):
    path = write("test_alone.py", f"from tallymark import case\n{test}")
    assert run_pytest(path, *flags)[0] == code
    assert (load_run("latest").error_rate, gate("latest").outcome) == (1, "invalid")


def test_our_options_make_way_for_fastaiagents():
    write("fastaiagent.py", "def pytest_addoption(parser): parser.addoption('--eval-fail-under')")
    code, shown = run_pytest("-p", "fastaiagent", "--tallymark-fail-under=overall=1")
    assert (code, "Gate: PASSED" in shown) == (0, True), shown


def test_a_failed_test_stays_with_the_run():
    write("test_more.py", "def test_other(): assert False")
    assert run_pytest(MARK)[0] == 1
    assert gate("latest", "overall.pass_rate=0.8").outcome == "failed"


def test_four_workers_store_one_run():
    code, shown = run_pytest("-n4", MARK, "-k", "not q0 and not greets")
    assert (code, shown.count("Gate: "), len(load_run("latest").cases)) == (0, 1, 8), shown
    _, *runs = tallymark("eval", "list").stdout.splitlines()
    assert len(runs) == 1


def test_a_tolerance_forgives_a_drop_from_the_baseline(monkeypatch):
    run_pytest("--eval-run-name=main")
    monkeypatch.setenv("WRONG_ON", "q3")
    flags = ["--eval-tolerance=0.1", "--eval-tolerance=0.2"]
    assert [run_pytest("--eval-baseline=main", flag)[0] for flag in flags] == [1, 0]


def test_ids_from_another_field_and_a_failure_that_is_not_asserted():
    test = """
        from tallymark import pytest_dataset

        @pytest_dataset([{"input": "a", "expected": "b", "topic": "fees"}], ids_from="topic")
        def test_lenient(evaluate_one):
            assert evaluate_one(str, assert_pass=False).outcome == "failed"
    """
    code, shown = run_pytest(write("test_one.py", test))
    assert (code, load_run("latest").cases[0].id) == (0, "test_one.py::test_lenient[fees]"), shown


def test_a_part_of_the_suite_does_not_become_the_baseline(monkeypatch):
    assert run_pytest("--eval-run-name=main")[0] == 0
    code, shown = run_pytest("-k", "q1", "--eval-run-name=main")
    assert (code, "'main (part)'" in shown) == (0, True), shown
    monkeypatch.setenv("WRONG_ON", "q0 q2 q3 q4 q5 q6 q7 q8")
    assert run_pytest("--eval-baseline=main")[0] == 1


def test_a_part_of_the_suite_does_not_pass_for_a_baseline(monkeypatch):
    assert run_pytest("-k", "not q2", "--eval-run-name=main")[0] == 0
    monkeypatch.setenv("WRONG_ON", "q2")
    code, shown = run_pytest("--eval-baseline=main")
    assert (code != 0, "the baseline is of some cases only (-k not q2)" in shown) == (True, True)


@pytest.mark.parametrize(
    ("flags", "is_unfit"),
    [([], True), ([MARK, "-n2"], True), ([MARK, "--eval-no-check-judges"], False)],
)
def test_a_judge_that_passes_everything_is_checked(provider, flags, is_unfit):
    write(
        "evals/test_suite.py",
        """
        import pytest

        @pytest.mark.parametrize("n", range(20))
        def test_judged(evaluate_one, n):
            evaluate_one(str, input=n, scorers=["toxicity" if n % 2 else "pii_leakage"])
        """,
    )
    code, shown = run_pytest(*flags)
    assert (code != 0, "is unfit to judge toxicity" in shown) == (is_unfit, is_unfit), shown


def test_a_run_in_which_tests_skipped_is_a_part():
    assert run_pytest("--eval-run-name=main")[0] == 0
    write("evals/test_suite.py", SUITE.replace("@case(", "@__import__('pytest').mark.skip\n@case("))
    assert "'main (part)'" in run_pytest("--eval-run-name=main")[1]


SHAKY = """
import os, pathlib, pytest
from tallymark import pytest_dataset

@pytest.fixture
def desk():
    state = {"is_open": True}
    yield state
    state["is_open"] = False

@pytest_dataset("cases.jsonl")
def test_shouts(evaluate_one, desk):
    def agent(text):
        assert desk["is_open"]
        mark = pathlib.Path(f"asked-{text}")
        if text == os.environ.get("FLAKY_ON") and not mark.exists():
            return mark.touch() or "?"
        return "?" if text == os.environ.get("WRONG_ON") else text.upper()

    evaluate_one(agent)
"""


@both_ways
@pytest.mark.parametrize(
    ("fault", "flags", "code", "said"),
    [
        ("FLAKY_ON", (), 0, "1 regressed (1 flaky)"),
        ("WRONG_ON", (), 1, "1 case broke for good"),
        ("FLAKY_ON", ("--eval-max-reruns=0",), 1, "is not settled"),
    ],
)
def test_lost_cases_run_again_with_their_fixtures(workers, fault, flags, code, said, monkeypatch):
    suite = write("evals/test_shaky.py", SHAKY)
    assert run_pytest(suite, "--eval-run-name=main")[0] == 0
    monkeypatch.setenv(fault, "q3")
    found, printed = run_pytest(suite, workers, "--eval-baseline=main", *flags)
    assert (found, said in printed, "8 passed, 1 xfailed" in printed) == (code, True, True), printed


def test_an_accepted_file_is_a_baseline_and_shows_a_changed_scorer(monkeypatch):
    run_pytest()
    load_run("latest").accept(file="base.json")
    assert run_pytest("--eval-baseline=base.json")[0] == 0
    changed = SUITE.replace('["contains"]', '[__import__("tallymark").Contains(anywhere=True)]')
    [path] = Path("evals").glob("test_*.py")
    write(path, changed)
    assert run_pytest("--eval-baseline=base.json")[0] == 3


def test_a_threshold_on_a_slice_excuses_no_case_outside_it(monkeypatch):
    monkeypatch.setenv("WRONG_ON", "q3")
    assert run_pytest("--eval-fail-under=exact_match[input=q3]=0")[0] == 0
    assert run_pytest("--eval-fail-under=exact_match[input=q4]=0")[0] == 1
