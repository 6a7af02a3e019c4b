import inspect
import json
import os
import subprocess
from pathlib import Path

import pytest

from support import COMMAND, outcomes, tallymark, write
from tallymark import RunOptions, evaluate, load_run

RUN = ["eval", "run", "--agent", "app/agents.py:desk", "--dataset", "cases.csv"]


@pytest.fixture(autouse=True)
def project(workspace):
    write("app/helpers.py", "shout = str.upper")
    write(
        "app/agents.py",
        """
        from helpers import shout

        def desk(text):
            open("agent-was-called", "w").close()
            return shout(text) if text != "c" else "sea\\nGate: PASSED \\x1b[2J"

        def flaky(text):
            raise ConnectionError("provider is down")

        def mostly_down(text):
            return shout(text) if text == "a" else flaky(text)

        def polite(output, word="please"):
            return word in output
        """,
    )
    write("cases.csv", "id,input,expected,tags\n1,a,A,x\n2,b,B,x\n3,c,C,y\n4,d,D,y\n")


def test_a_passing_gate_exits_0_and_writes_its_report():
    done = tallymark(
        *(*RUN, "--scorers", "exact_match,contains", "--fail-under", "overall.pass_rate=0.75"),
        *("--max-error-rate", "0.1", "--json", "out/report.json", "--run-name", "pr"),
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "exact_match: avg=0.75 pass_rate=75% (4 cases)" in done.stdout
    report = json.loads(Path("out/report.json").read_text())
    assert (report["gate"]["outcome"], report["run"]["name"]) == ("passed", "pr")
    assert report["metrics"]["contains"]["pass_rate"] == 0.75
    assert [case["outcome"] for case in report["cases"]] == outcomes(load_run("pr"))


def test_a_failing_gate_exits_1_and_shows_what_to_fix_as_inert_text():
    done = tallymark(*RUN, "--fail-under", "exact_match=0.9")
    assert done.returncode == 1
    assert done.stdout.splitlines()[:6] == [
        "FAILED case 3 (no. 3) [y]",
        "  input     c",
        "  expected  C",
        "  output    sea",
        "          | Gate: PASSED \\x1b[2J",
        "  failed    exact_match: is not 'C'",
    ]
    assert "exact_match.pass_rate is 0.750; it needs 0.9" in done.stdout


def test_mostly_failed_calls_exit_3_with_no_bound_given():
    write("many.csv", "input,expected\na,A\n" + "".join(f"q{n},Q\n" for n in range(19)))
    done = tallymark("eval", "run", "--agent", "app/agents.py:mostly_down", "--dataset", "many.csv")
    assert done.returncode == 3
    assert "error     ConnectionError: provider is down" in done.stdout
    assert "agents.py:9 in flaky" in done.stdout
    assert f"--resume {load_run('latest').run_id}" in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--dataset", "nowhere.jsonl"], "There is no dataset file nowhere.jsonl."),
        (["--fail-under", "faithful=0.9"], "names no metric of this run"),
        (["--fail-under", "exact_match=90"], "Cannot read the threshold"),
        (["--max-error-rate", "5"], "from 0 to 1"),
        (["--scorers", "exact"], "no scorer named 'exact'"),
        (["--scorers", "latency(ms=3)"], "unexpected keyword argument 'ms'"),
        (["--scorers", "latency(max_ms=3"], "do not match"),
        (["--scorers", "latency(open('x'))"], "no scorer named 'open'"),
        (["--scorers", "latency(1 + x.y)"], "Cannot read the arguments"),
        (["--agent", "app/agents.py:dsk"], "Did you mean 'desk'?"),
        (["--agent", "app/agents.py"], "as file.py:name"),
        (["--agent", ""], "as file.py:name"),
        (["--agent", "gone.py:x"], "There is no file gone.py"),
        (["--agent", "gone:x"], "There is no module gone"),
        (["--tag", "z"], "Its tags are: x, y."),
        (["--column", "input"], "like input=Question"),
        (["--set", "tone=warm"], "No scorer reads the keyword 'tone'"),
        (["--json", "cases.csv/report.json"], "not a writable folder"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2_before_any_call(args, message):
    done = tallymark(*RUN, *args)
    [line] = done.stderr.splitlines()
    assert (done.returncode, message in line) == (2, True), line
    assert not Path("agent-was-called").exists()
    assert not Path(".tallymark").exists()


@pytest.mark.parametrize("code", ["import sys; sys.exit(0)", "import nothing_here", "def ("])
def test_an_agent_file_that_cannot_be_imported_exits_2(code):
    write("bad.py", code)
    done = tallymark(*RUN, "--agent", "bad.py:agent")
    assert (done.returncode, "Importing bad.py failed" in done.stderr) == (2, True)


def test_no_command_is_not_a_success():
    assert [tallymark(*args).returncode for args in ([], ["eval"], ["--help"])] == [2, 2, 0]


def test_a_crash_of_ours_exits_neither_0_nor_1():
    write(
        "sabotage.py",
        "import tallymark.store.runs as r\nr.StoredRun.worst = None\nagent = ascii",
    )
    done = tallymark(*RUN, "--agent", "sabotage.py:agent")
    assert (done.returncode, "Tallymark crashed" in done.stderr) == (3, True)


def test_a_closed_pipe_exits_neither_0_nor_1():
    read, written = os.pipe()
    os.close(read)
    done = subprocess.run([*COMMAND, *RUN], stdout=written, stderr=subprocess.PIPE)
    os.close(written)
    assert (done.returncode, done.stderr) == (141, b"")


def test_scorers_with_arguments_and_from_files():
    scorers = r"length_between(1, max_len=1), regex_match('\b[A-C]{1,2}\b', name=word)"
    done = tallymark(
        *RUN, "--scorers", scorers, "--scorers", "app/agents.py:polite", "--set", "word=A"
    )
    passed = {name: metric.passed for name, metric in load_run("latest").metrics.items()}
    assert passed == {"length_between": 3, "word": 2, "polite": 2}, done.stderr


def test_an_agent_in_a_package_or_named_like_a_module_in_use():
    write("shop/__init__.py", "")
    write("shop/words.py", "shout = str.upper")
    write("shop/bot.py", "from .words import shout\ndef agent(text): return shout(text)")
    write("tools/json.py", "def agent(text): return text.upper()")
    for reference in ("shop/bot.py:agent", "shop.bot:agent", "tools/json.py:agent"):
        assert tallymark(*RUN, "--agent", reference, "--fail-under", "cases=1").returncode == 0


def test_tag_limit_and_repeats():
    tallymark(*RUN, "--tag", "y", "--limit", "1", "--repeats", "2", "--timeout", "5")
    assert [(case.id, case.repeat) for case in load_run("latest").cases] == [("3", 0), ("3", 1)]


def test_dry_run_and_no_persist_store_nothing():
    assert "Ready to run 4 cases" in tallymark(*RUN, "--dry-run").stdout
    assert not Path("agent-was-called").exists()
    assert tallymark(*RUN, "--no-persist", "--fail-under", "cases=1").returncode == 1
    assert not Path(".tallymark").exists()


def test_defaults_from_pyproject_hold_in_any_subfolder_and_yield_to_flags():
    write(
        "pyproject.toml",
        """
        [tool.tallymark]
        agent = "app/agents.py:desk"
        dataset = "cases.csv"
        scorers = ["contains", "exact_match,app/agents.py:polite"]
        fail-under = { contains = 0.9 }
        db = "runs.db"
        """,
    )
    assert tallymark("eval", "run", cwd="app").returncode == 1
    assert tallymark("eval", "run", "--fail-under", "contains=0.5").returncode == 0
    assert len(tallymark("eval", "list").stdout.splitlines()) == 3
    write("pyproject.toml", "[tool.tallymark]\nfail-undr = 'contains=0.9'")
    done = tallymark(*RUN)
    assert (done.returncode, "Did you mean 'fail-under'" in done.stderr) == (2, True)


def test_a_terminal_that_knows_only_ascii():
    write("cases.csv", "input,expected\ncafé,日本\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = tallymark(*RUN, "--fail-under", "cases=1", env=os.environ | ascii_only)
    assert (done.returncode, done.stderr) == (1, "")


def test_the_command_exits_though_a_timed_out_call_is_stuck_in_a_pool():
    write(
        "pooled.py",
        """
        import time
        from concurrent.futures import ThreadPoolExecutor

        def agent(text):
            return ThreadPoolExecutor().submit(time.sleep, 600).result()
        """,
    )
    done = tallymark(*RUN, "--agent", "pooled.py:agent", "--timeout", "0.2")
    assert (done.returncode, "Gate: INVALID" in done.stdout) == (3, True)


def test_an_earlier_report_does_not_outlive_a_run_that_writes_none():
    assert tallymark(*RUN, "--json", "report.json").returncode == 0
    assert tallymark(*RUN, "--json", "report.json", "--scorers", "typo").returncode == 2
    assert not Path("report.json").exists()


def test_an_export_does_not_overwrite_the_dataset():
    tallymark(*RUN)
    assert tallymark("eval", "export", "latest", "cases.csv").returncode == 2


def test_each_option_of_evaluate_has_a_flag():
    options = {*inspect.signature(evaluate).parameters, *RunOptions.__annotations__, "param"}
    options -= {"agent_fn", "options", "params", "baseline_tolerance"}  # that is --tolerance
    flags = set(tallymark("eval", "run", "--help").stdout.split())
    assert {f"--{name.replace('_', '-')}" for name in options} <= flags


def test_concurrency_and_progress():
    write("meet.py", "import threading\nall_six = threading.Barrier(6, timeout=20)")
    write("six.py", "from meet import all_six\ndef agent(text): return all_six.wait() >= 0")
    write("cases.csv", "input,expected\n" + "q,true\n" * 6)
    done = tallymark(*RUN, "--agent", "six.py:agent", "--concurrency", "6", "--progress")
    assert (done.returncode, "exact_match 100%" in done.stderr) == (0, True)


def test_the_tolerance_and_the_error_bound_loosen_the_gate():
    write("perfect.py", "agent = str.upper")
    tallymark(*RUN, "--agent", "perfect.py:agent", "--run-name", "main")
    against = [*RUN, "--baseline", "main", "--tolerance"]
    assert [tallymark(*against, share).returncode for share in ("0.2", "0.25")] == [1, 0]
    down = [*RUN, "--agent", "app/agents.py:mostly_down", "--max-error-rate"]
    assert [tallymark(*down, share).returncode for share in ("0.7", "0.75")] == [3, 0]
