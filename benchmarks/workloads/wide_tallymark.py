"""Times each feature through each interface, on each shape of input, or on those named."""

import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import openpyxl
import shapes

import tallymark as tm
from spans import spans

HERE = Path(__file__).resolve().parent
TEST = """
import shapes, tallymark
@tallymark.pytest_dataset("cases.jsonl")
def test(evaluate_one):
    evaluate_one(shapes.answer, scorers=shapes.SCORERS)
"""


class Clock(dict):
    def __call__(self, step, work, *args, **options):
        gc.collect()  # or some step pays for the garbage of those before it
        began = time.perf_counter()
        result = work(*args, **options)
        self[step] = time.perf_counter() - began
        return result


def command(*args: str, module: str = "tallymark") -> None:
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    done = subprocess.run(
        [sys.executable, "-m", module, *args], capture_output=True, env=environment
    )
    if done.returncode not in (0, 1):
        sys.exit(f"{args}: {done.stdout.decode()[-2000:]}{done.stderr.decode()}")


@contextmanager
def pages(timed: Clock):
    with subprocess.Popen(
        [sys.executable, "-m", "tallymark", "ui", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        url, opener = (
            re.search(r"http://\S+", server.stdout.readline())[0],
            build_opener(ProxyHandler({})),
        )
        try:
            opener.open(url).read()
            tm.connect(target=url)
            yield lambda step, path: timed(f"web: {step}", lambda: opener.open(url + path).read())
        finally:
            server.terminate()


def runs(timed: Clock) -> None:
    cases, scorers = tm.Dataset(shapes.rows()), shapes.scorers()
    repeats, first = (
        3 * shapes.scale("repeats") or 1,
        tm.evaluate(shapes.answer, cases[:1], scorers),
    )
    name = first.info.spec.scorer_names[0]
    workbook = openpyxl.Workbook()
    for row in [list(cases[0]), *(item.values() for item in cases)]:
        workbook.active.append([c if isinstance(c, str | int) else json.dumps(c) for c in row])
    workbook.save("cases.xlsx")
    for ending in ("jsonl", "json", "csv"):
        timed(f"save {ending}", cases.save, f"cases.{ending}")
    for ending in ("jsonl", "json", "csv", "xlsx")[: 3 if shapes.scale("long outputs") else 4]:
        timed(f"load {ending}", tm.Dataset.load, f"cases.{ending}")
    run = partial(tm.evaluate, dataset=cases, scorers=scorers, repeats=repeats)
    before, now = run(shapes.other_answer, run_name="before"), timed("evaluate", run, shapes.answer)
    timed("stop early", run, shapes.answer, stop_early=f"{name}=0.8", db="other.db")
    timed("resume", run, shapes.answer, resume=now.run_id)
    timed("rescore", tm.rescore, now, scorers, db="other.db")
    timed("summary, tags, flaky", lambda: (now.summary(), now.by_tag(), now.flaky()))
    timed("compare and gate", lambda: (str(before.compare(now)), tm.gate(now, baseline=before)))
    for ending in ("json", "jsonl", "csv", "html", "md", "xml"):
        timed(f"export {ending}", now.export, f"run.{ending}")
    timed("compare with a file", before.compare, "run.json")
    timed("to_pandas", now.to_pandas)
    timed("audit", tm.audit_judge, now, name, {c.id: True for c in now.cases[:50]}, save=True)
    models = {"a": shapes.answer, "b": shapes.other_answer}
    timed("benchmark", tm.Benchmark("{content}", cases, scorers[0]).run, models, repeats=repeats)

    given = ["--dataset", "cases.csv", "--scorers", "shapes:SCORERS", "--repeats", str(repeats)]
    given += [
        "--baseline",
        "before",
        "--allow-changes",
        "--max-error-rate",
        "1",
        "--html",
        "r.html",
    ]
    timed("command: run", command, "eval", "run", "--agent", "shapes:answer", *given)
    timed("command: show", command, "eval", "show", now.run_id)
    timed("command: compare", command, "eval", "compare", "before", now.run_id)
    Path("test_it.py").write_text(TEST)
    timed("pytest", command, "-q", "--eval-fail-under", "overall=0", module="pytest")
    with pages(timed) as page:
        address = f"/runs/{now.run_id}"
        for step, path in {
            "run": "",
            "search": "?q=zzz",
            "case": "/cases/0",
            "label": "/label",
        }.items():
            page(step, address + path)
        page("runs", "/")
        page("comparison", f"/compare/{before.run_id}/{now.run_id}")
        timed(
            "publish and fetch a dataset", lambda: tm.Dataset.from_platform(cases.publish("a").name)
        )
        timed("publish a run", tm.load_run("latest", db="other.db").publish, "sent")
        timed("fetch a run", tm.load_run, "platform:sent")
        page("dataset", "/datasets/a")


def conversations(timed: Clock) -> None:
    """A conversation sends all that came before in each turn, so its own size is quadratic."""
    size = int(os.environ["SCALE"])
    desk = tm.Agent("desk", "Help.", llm=lambda messages: shapes.text(len(messages), 30))
    script = tm.SimulatedUser(script=[shapes.text(n, 30) for n in range(8)])
    talks = [tm.Scenario(f"s{n}", script) for n in range(10 * size)]
    timed("simulate", tm.simulate, talks, desk, ["conversation_coherence"])
    made = [span for n in range(50 * size) for span in spans(n)]
    for place, span in enumerate(made):
        span |= {"traceId": "ab" * 16, "spanId": f"{place + 1:016x}"}
    Path("spans.json").write_text(
        json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": made}]}]})
    )
    timed("import one long trace", tm.import_traces, "spans.json")
    timed("command: traces show", command, "traces", "show", "ab" * 16)
    fork = timed("fork", lambda: tm.Replay.load("ab" * 16).fork_at(1))
    timed("replay", fork.with_determinism("recorded").rerun)
    timed("curate", tm.Dataset.from_traces, include_experiments=True, recorded=True, limit=None)
    with pages(timed) as page:
        page("traces", "/traces?experiments=1")
        page("trace", f"/traces/{'ab' * 16}")


for shape in sys.argv[1:] or [*shapes.SHAPES, "traces"]:
    clocks = []
    for size in (1, 1, 10):  # the first loads what is loaded once
        os.environ |= {"SHAPE": shape, "SCALE": str(size)}
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            clocks.append(Clock())
            (conversations if shape == "traces" else runs)(clocks[-1])
    print(json.dumps([shape, *clocks[1:]]), flush=True)
print("done")
