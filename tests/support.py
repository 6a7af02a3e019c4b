"""Helpers that several test modules share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tallymark import evaluate

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "tallymark"]


def unavailable(reason):
    """Skip on a bare machine; fail in CI, which provides everything."""
    (pytest.fail if os.environ.get("TALLYMARK_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def shouting_cases(n, **fields):
    return [{"input": f"q{i}", "expected": f"Q{i}", **fields} for i in range(n)]


def shout(text):
    return text.upper()


def write(path, text, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(textwrap.dedent(text).encode(encoding))
    return path


def python(code, **options):
    """Run a program in a process of its own."""
    command = [sys.executable, write("program.py", code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def tallymark(*args, **options):
    command = [*COMMAND, *map(str, args)]
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def outcomes(results):
    return [case.outcome for case in results.cases]


def never_called(_):
    Path("agent-was-called").touch()
    raise KeyboardInterrupt("the agent must not be called")


def graded(passes, **options):
    """A stored run in which case `n` passes if `passes[n]`."""
    rows = [{"input": n, "expected": True, "output": bool(p)} for n, p in enumerate(passes)]
    return evaluate(None, rows, **options)
