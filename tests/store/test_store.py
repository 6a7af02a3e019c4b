import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support import outcomes, python, shout, shouting_cases, tallymark, write
from tallymark import LengthBetween, StoreError, UsageError, evaluate, gate, load_run
from tallymark.store.runs import Store
from tallymark.store.selection import Selection

LOCAL = ".tallymark/local.db"


def git(*args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *args], capture_output=True, text=True, check=True)
    return done.stdout.strip()


def test_a_run_is_found_by_id_by_name_and_as_latest(db):
    first = evaluate(shout, shouting_cases(450, tags=["a"]), db=db, run_name="50% '; --?")
    second = evaluate(str.lower, shouting_cases(1), db=db, run_name="50% '; --?")
    loaded = load_run(first.run_id, db=db)
    assert (loaded.cases, loaded.metrics, loaded.info) == (first.cases, first.metrics, first.info)
    assert [case.input for case in loaded.cases] == [f"q{i}" for i in range(450)]
    assert load_run("50% '; --?", db=db).run_id == load_run("latest", db=db).run_id == second.run_id
    with pytest.raises(UsageError, match="No run has the id or name 'other'"):
        load_run("other", db=db)


def test_where_the_store_is(monkeypatch):
    assert outcomes(evaluate(shout, shouting_cases(1), persist=False)) == ["passed"]
    with pytest.raises(UsageError, match="There is no store"):
        load_run("latest")
    assert not os.listdir()
    monkeypatch.setenv("TALLYMARK_DB", "from-env.db")
    evaluate(shout, shouting_cases(1))
    evaluate(shout, shouting_cases(1), db=Path("given.db"))
    assert {path.name for path in Path().glob("*.db")} == {"from-env.db", "given.db"}
    assert not Path(".gitignore").exists()


def test_a_run_records_its_commit_and_the_store_stays_out_of_git():
    git("init", "-b", "trunk")
    write("agent.py", "v1")
    git("add", ".")
    git("commit", "-m", "first")
    info = evaluate(shout, shouting_cases(2), [LengthBetween(max_len=9)]).info
    assert (info.git.commit, info.git.branch) == (git("rev-parse", "HEAD"), "trunk")
    assert (info.git.dirty, git("status", "--porcelain")) == (False, "")
    assert info.spec.scorers[0]["settings"] == {"min_len": 0, "max_len": 9}
    assert (info.spec.dataset.size, info.attempts[0].agent) == (2, "shout")
    write("agent.py", "v2 edited")
    assert evaluate(shout, shouting_cases(1)).info.git.dirty


def test_processes_that_create_and_write_one_store_at_once_are_all_whole(db):
    program = write(
        "program.py",
        """
        import sys, tallymark
        cases = [{"input": n, "expected": n} for n in range(3000)]
        evaluate = tallymark.evaluate
        input()
        evaluate(str, cases, db=sys.argv[1], run_name=sys.argv[2])
        """,
    )
    command = [sys.executable, program, db]
    processes = [subprocess.Popen([*command, name], stdin=subprocess.PIPE) for name in "abcd"]
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0] * 4
    for name in "abcd":
        assert outcomes(load_run(name, db=db)) == ["passed"] * 3000


def test_a_full_disk_stops_the_run_and_leaves_earlier_runs_whole():
    earlier = evaluate(shout, shouting_cases(20), run_name="earlier")
    write("agent.py", "def agent(text):\n    return text * 3000")
    write("cases.csv", "input,expected\n" + "".join(f"q{i},a\n" for i in range(3000)))
    args = ["eval", "run", "--agent", "agent.py:agent", "--dataset", "cases.csv"]

    def small_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    done = tallymark(*args, preexec_fn=small_disk)
    assert done.returncode == 3
    assert "Could not write to the store" in done.stderr
    assert "disk" in done.stderr
    assert "Traceback" not in done.stderr
    assert load_run("earlier").cases == earlier.cases
    assert gate("latest").outcome == "invalid"
    assert done.stderr.split()[-2:] == ["--resume", load_run("latest").run_id]
    assert tallymark(*args, "--resume", "latest").returncode == 0
    assert load_run("latest").complete


def test_a_store_locked_during_a_run_stops_it_and_the_spending(monkeypatch):
    monkeypatch.setenv("TALLYMARK_DB_TIMEOUT", "0.3")
    earlier = evaluate(shout, shouting_cases(3))
    calls = []
    with closing(sqlite3.connect(LOCAL, isolation_level=None, check_same_thread=False)) as other:

        def agent(text):
            calls.append(text)
            if text == "q5":
                other.execute("BEGIN IMMEDIATE")
            return text

        with pytest.raises(StoreError, match=r"database is locked\. Another program"):
            evaluate(agent, shouting_cases(1000), concurrency=1, repeats=1000)
        assert len(calls) < 100_000
        with pytest.raises(StoreError, match="locked"):
            evaluate(shout, shouting_cases(1))
        assert load_run(earlier.run_id).cases == earlier.cases
    assert gate("latest").outcome == "invalid"


def test_a_run_that_is_resumed_elsewhere_stops_here(db):
    def agent(text):
        if text == "q1":
            evaluate(shout, shouting_cases(3), db=db, resume="latest")
        return "stale"

    with pytest.raises(StoreError, match="Another process has resumed or deleted"):
        evaluate(agent, shouting_cases(3), db=db, concurrency=1)
    assert outcomes(load_run("latest", db=db))[1:] == ["passed"] * 2


def test_a_deleted_run_is_never_mistaken_for_another(db):
    deleted = evaluate(shout, shouting_cases(2), db=db)
    assert tallymark("eval", "delete", deleted.run_id, "--yes", "--db", db).returncode == 0
    evaluate(shout, shouting_cases(2), db=db)
    with pytest.raises(StoreError, match="has been deleted"):
        list(deleted.cases)


def test_a_newer_store_is_refused_untouched():
    evaluate(shout, shouting_cases(1))
    with closing(sqlite3.connect(LOCAL)) as database, database:
        database.execute("INSERT INTO tallymark_schema VALUES (99)")
    with pytest.raises(StoreError, match=r"has format 99.*Upgrade Tallymark"):
        evaluate(shout, shouting_cases(1))


def test_a_file_that_is_not_a_store_is_left_alone():
    path = write("notes.txt", "my notes, which are long enough to fill a header " * 9)
    before = path.read_bytes()
    with pytest.raises(StoreError, match="not a database"):
        evaluate(shout, shouting_cases(1), db=path)
    assert path.read_bytes() == before


def test_a_password_is_not_in_the_error(postgres):
    url = postgres.replace("tallymark@", "tallymark:hunter22@") + "_missing"
    with pytest.raises(StoreError, match="does not exist") as caught:
        evaluate(shout, shouting_cases(1), db=url)
    assert "hunter22" not in str(caught.value)


def test_memory_does_not_grow_with_the_results():
    done = python("""
        import resource, tallymark
        def peak(n):
            cases = ({"input": f"{i} " + "x" * 2000, "expected": "x"} for i in range(n))
            results = tallymark.evaluate(str, cases, ["contains"])
            results.export("out.jsonl")
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(peak(5000), peak(30_000))
    """)
    small, large = map(int, done.stdout.split())
    assert large < small * 1.5


def test_postgresql_reads_a_run_that_is_newer_than_its_statistics_without_rereading_rows(postgres):
    def run(size):
        cases = [{"input": f"q{n}", "expected": f"Q{n}" if n % 2 else "Q"} for n in range(size)]
        return evaluate(shout, cases, ["exact_match", "contains"], db=postgres)

    run(20)
    store = Store.open(postgres)
    database = store.database
    for table in ("cases", "verdicts"):
        database.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    database.execute("ANALYZE")
    size = 2000
    new = store.run(run(size).run_id)
    with database.transaction():
        assert len(new.worst(10)) == len(new.worst(10, "exact_match")) == 10
        assert len(new.judged_trials("contains")) == size
        assert not list(Selection(scorer="exact_match", text="absent").select(new))
        [(rows_read,)] = database.query(
            "SELECT SUM(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        )
    assert size < rows_read < 50 * size
