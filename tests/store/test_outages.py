"""A store that is locked, full or away loses nothing."""

import os
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from support import outcomes, python, shout, shouting_cases, tallymark, wait_until, write
from tallymark import StoreError, enable_tracing, evaluate, list_traces, load_run, traced


def drop_connections(url, seconds=0):
    """End every connection to a database, and refuse new ones for a while, as a restart does."""
    import psycopg

    server, _, name = url.rpartition("/")

    def admin(sql):
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(sql)

    admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    admin(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    reopen = threading.Timer(seconds, admin, [f"ALTER DATABASE {name} ALLOW_CONNECTIONS true"])
    reopen.start()
    return reopen


@pytest.mark.parametrize("seconds", [0, 1.5])
def test_a_run_outlasts_a_restart_of_postgresql(postgres, seconds):
    asked = []

    def agent(text):
        asked.append(text)
        if text in ("q50", "q120"):
            drop_connections(postgres, seconds).join()
        return text.upper()

    run = evaluate(agent, shouting_cases(200), db=postgres, concurrency=1)
    drop_connections(postgres).join()
    assert (outcomes(run), len(asked)) == (["passed"] * 200, 200)
    assert load_run("latest", db=postgres).metrics["exact_match"].passed == 200


def test_a_database_that_cannot_hold_every_text_is_refused(postgres):
    import psycopg

    name = f"{postgres.rpartition('/')[2]}_w"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING 'WIN1252' LOCALE 'C' TEMPLATE template0")
        try:
            with pytest.raises(StoreError, match="has the encoding WIN1252"):
                evaluate(pytest.fail, [{"input": "北京", "expected": "a"}], db=f"{postgres}_w")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("outlives_the_lock", [True, False])
def test_traces_wait_for_a_locked_store(monkeypatch, outlives_the_lock):
    monkeypatch.setenv("TALLYMARK_DB_TIMEOUT", "0.05")
    evaluate(shout, shouting_cases(1))
    with closing(sqlite3.connect(".tallymark/local.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        if outlives_the_lock:
            enable_tracing(provider=TracerProvider())
            list(map(traced(shout), map(str, range(22))))
            wait_until(lambda: list(Path(".tallymark").glob("*-spans/*.json")))
            other.execute("ROLLBACK")
            wait_until(lambda: other.execute("SELECT COUNT(*) FROM traces").fetchone() == (22,))
        else:
            done = python("""
                import tallymark
                tallymark.enable_tracing()
                list(map(tallymark.traced(lambda n: n), range(22)))
            """)
            assert "wait in" in done.stderr
    assert len(list_traces(limit=100)) == 22


@traced(kind="agent")
def desk(text):
    return text.upper()


def test_deleting_a_run_deletes_its_traces_and_no_others(db):
    enable_tracing(db, provider=TracerProvider())
    desk("live")
    kept, gone = (evaluate(desk, shouting_cases(n), db=db) for n in (1, 3))
    assert len(list_traces(db=db)) == 5
    assert tallymark("eval", "delete", gone.run_id, "--yes", "--db", db).returncode == 0
    assert len(list_traces(db=db)) == 2
    assert outcomes(load_run("latest", db=db)) == outcomes(kept)


@pytest.fixture
def small_disk(tmp_path):
    """A folder that is a file system of 6 MB."""
    (folder := tmp_path / "disk").mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=6m tmpfs "$0"', folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_deleting_a_run_frees_a_full_disk(small_disk):
    db = str(small_disk / "store.db")
    evaluate(shout, shouting_cases(2), db=db, run_name="kept")
    done = python(f"""
        import os, tallymark
        cases = [{{"input": n, "expected": 1}} for n in range(5000)]
        tallymark.evaluate(lambda _: os.urandom(2000).hex(), cases, db={db!r}, run_name="large")
    """)
    assert "full" in done.stderr
    subprocess.run(["sh", "-c", 'cat /dev/zero > "$0"', small_disk / "rest"], capture_output=True)
    assert os.statvfs(small_disk).f_bavail == 0
    done = tallymark("eval", "delete", "large", "--yes", "--db", db)
    assert done.returncode == 0, done.stderr
    assert sum(file.stat().st_size for file in small_disk.glob("store.db*")) < 2**20
    assert outcomes(load_run("kept", db=db)) == ["passed"] * 2


def test_a_full_disk_is_freed_when_a_killed_run_left_its_log_at_its_longest(small_disk):
    subprocess.run(["mount", "-o", "remount,size=40m", small_disk], check=True)
    db = str(small_disk / "store.db")
    python(f"""
        import os, time, tallymark
        def agent(number):
            if os.path.getsize({db!r} + "-wal") > 7.8e6:
                os._exit(0)
            time.sleep(0.05)
            return os.urandom(100_000).hex()
        cases = [{{"input": n, "expected": 1}} for n in range(1000)]
        tallymark.evaluate(agent, cases, concurrency=1, db={db!r})
    """)
    assert os.path.getsize(f"{db}-wal") > 7.8e6
    subprocess.run(["sh", "-c", 'cat /dev/zero > "$0"', small_disk / "rest"], capture_output=True)
    done = tallymark("eval", "delete", "latest", "--yes", "--db", db)
    assert done.returncode == 0, done.stderr
    assert sum(file.stat().st_size for file in small_disk.glob("store.db*")) < 2**20


def test_a_reader_does_not_hold_up_a_deletion(monkeypatch):
    monkeypatch.setenv("TALLYMARK_DB_TIMEOUT", "100")
    evaluate(shout, shouting_cases(3))
    with closing(sqlite3.connect(".tallymark/local.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM cases").fetchall()
        assert tallymark("eval", "delete", "latest", "--yes").returncode == 0


def test_spans_wait_privately_however_many_wait_already(monkeypatch):
    monkeypatch.setenv("TALLYMARK_DB_TIMEOUT", "0.05")
    evaluate(shout, shouting_cases(1))
    folder = Path(".tallymark/local.db-spans")
    with closing(sqlite3.connect(".tallymark/local.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        program = "import tallymark; tallymark.traced(lambda n: n)(1)"
        python(program)
        with open(folder / "backlog.json", "wb") as backlog:
            backlog.truncate(300 * 2**20)  # A sparse file stands for a long outage.
        assert "lost" not in python(program).stderr
        next(folder.glob("backlog.*")).unlink()
        if os.name == "posix":
            assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    assert len(list_traces()) == 2
    assert not os.listdir(folder)


def test_a_damaged_file_of_waiting_spans_is_set_aside():
    write(".tallymark/local.db-spans/a.json", "[{")
    desk("a")
    assert len(list_traces()) == 1
    assert os.listdir(".tallymark/local.db-spans") == ["a.json.damaged"]
