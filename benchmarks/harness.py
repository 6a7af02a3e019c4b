"""Runs each side of a benchmark as a whole process, in an environment of its own."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"

PEERS = {
    "aimu": "aimu==0.38.0 openai pandas tqdm",
    "fastaiagent": "fastaiagent==1.94.0",
    "pydantic_evals": "pydantic-evals==2.85.0 pydantic-ai-slim[openai]==2.85.0",
    "deepeval": "deepeval==4.3.1",
    "references": (
        "rouge-score==0.1.2 sacrebleu==2.6.0 rapidfuzz onnxruntime tokenizers>=1 huggingface-hub"
    ),
}
QUIET = {
    "FASTAIAGENT_TRACE_ENABLED": "0",
    "FASTAIAGENT_EXPORT_EVALS": "0",
    "FASTAIAGENT_EXPORT_EXPERIMENTS": "0",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "LOGFIRE_IGNORE_NO_CONFIG": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
    "TQDM_DISABLE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Measure:
    """What one process took."""

    wall: float
    cpu: float
    peak_mb: float
    output: str


@cache
def python(side: str) -> Path:
    """Install one side, as a user would, and return its interpreter."""
    folder = WORK / "envs" / side
    interpreter = folder / "bin" / "python"
    if not interpreter.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    packages = (
        PEERS[side].split() if side in PEERS else [f"{HERE.parent}[all,ray]", "openpyxl", "pytest"]
    )
    install = [interpreter, "-m", "pip", "install", "--quiet", *packages]
    done = subprocess.run(install, capture_output=True, text=True, env=environment())
    if done.returncode:
        sys.exit(f"Could not install {side}:\n{done.stderr}")
    return interpreter


def environment() -> dict[str, str]:
    """Telemetry is off and bytecode is on; no key or store of the user's is in reach."""
    private = (
        "PYTHONDONTWRITEBYTECODE",
        "TALLYMARK_",
        "RAY_",
        "FASTAIAGENT_",
        "OPENAI_",
        "ANTHROPIC_",
    )
    return {k: v for k, v in os.environ.items() if not k.startswith(private)} | QUIET


def run_once(side: str, args: list[str], *, fresh: bool) -> Measure:
    """Run `python ARGS` in the side's own folder, emptied first if `fresh`."""
    folder = WORK / "runs" / side
    if fresh:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    command = [python(side), *args]
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    wall = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{side} {' '.join(args)} exited with {process.returncode}:\n{output}")
    megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return Measure(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / megabyte, output)


def race(
    workload: str, sides: list[str], *args: object, rounds: int, expect: str, fresh: bool = True
) -> dict[str, Measure]:
    """Run the sides in turn, `rounds` times, and return each one's medians.

    Each must print `expect`, which shows that it did the work. A side may be named with more
    words, which its script gets as further arguments.
    """
    measures = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            package, *words = side.split()
            script = HERE / "workloads" / f"{workload}_{package}.py"
            measure = run_once(package, [str(script), *map(str, args), *words], fresh=fresh)
            if measure.output.split()[-1:] != [expect]:
                sys.exit(f"{script.name} printed {measure.output!r}, not {expect!r}")
            measures[side].append(measure)
    return {
        side: Measure(
            *(median(getattr(m, what) for m in found) for what in ("wall", "cpu", "peak_mb")),
            found[-1].output,
        )
        for side, found in measures.items()
    }


def table(title: str, measures: dict[str, Measure]) -> None:
    """Print what each side took."""
    print(f"\n{title}")
    for side, m in measures.items():
        print(f"  {side:28} {m.wall:8.3f} s wall {m.cpu:8.3f} s CPU {m.peak_mb:6.0f} MB")


@contextmanager
def model_server(delay: float) -> Iterator[str]:
    """Serve a judge on loopback that answers after `delay` seconds, and yield its URL."""
    command = [python("tallymark"), HERE / "model_server.py", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def lead(measures: dict[str, Measure], what: str) -> float:
    """Return how many times less of `what` Tallymark took than the best of the others."""
    best = min(getattr(m, what) for side, m in measures.items() if side != "tallymark")
    return best / getattr(measures["tallymark"], what)


def verdict(claim: str, met: bool) -> bool:
    """Print whether a target was met."""
    print(f"  {'met' if met else 'MISSED'}: {claim}")
    return met
