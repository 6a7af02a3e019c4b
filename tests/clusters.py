"""A Ray cluster of two nodes. A test is a program, as Ray takes over the process that joins it."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from support import shouting_cases, write
from tallymark import Dataset, load_run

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
            [sys.executable, Path(__file__).with_name("ray_backend") / "nodes.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | settings,
        ) as process:
            address, process.second = process.stdout.readline().split()
            process.settings = settings | {"RAY_ADDRESS": address}
            yield process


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
