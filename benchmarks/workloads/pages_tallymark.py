"""Times every kind of page over HTTP, then OTLP intake: `pages_tallymark.py CASES WORDS [DB]`."""

import json
import random
import re
import subprocess
import sys
import time
from http.client import HTTPConnection
from statistics import median

import tallymark
from spans import protobuf_requests

size, words, db = int(sys.argv[1]), int(sys.argv[2]), (sys.argv[3:] or ["pages.db"])[0]
rng = random.Random(0)
VOCABULARY = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 9))) for _ in range(5000)]


def cases(count: int):
    for number in range(count):
        text = f"ticket {number}: {' '.join(rng.choices(VOCABULARY, k=words))}"
        tags = [f"topic-{number % 20}", *(["rare"] * (number == count - 1))]
        yield {"input": text, "expected": text.upper(), "tags": tags}


def agent(every: int):
    return lambda text: text.upper() + " and more" * (hash(text) % every == 0)


large, small = tallymark.Dataset(cases(size), name="large"), tallymark.Dataset(cases(20))
scorers = ["exact_match", "contains"]
before, now = (tallymark.evaluate(agent(n), large, scorers, 100, db=db) for n in (10, 7))
board = tallymark.Benchmark("{content}", large, "contains").run(
    {"a": agent(3), "b": agent(5)}, db=db, concurrency=100
)
for number in range(1000):
    tallymark.evaluate(agent(number % 5 + 2), small, scorers, db=db)
labels = {case.id: case.outcome == "passed" for case in now.cases[:100]}
tallymark.audit_judge(now, "contains", labels, save=True)
large.to_jsonl("datasets/large.jsonl")

command = [sys.executable, "-m", "tallymark", "ui", "--port", "0", "--db", db]
server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
url = re.search(r"http://\S+", server.stdout.readline())[0]
connection = HTTPConnection(url.removeprefix("http://"))


def seconds(method: str, path: str, body: bytes | None = None) -> float:
    started = time.perf_counter()
    connection.request(method, path, body, {"Content-Type": "application/x-protobuf"})
    reply = connection.getresponse()
    if reply.read() is None or reply.status != 200:
        sys.exit(f"{path}: {reply.status}")
    return time.perf_counter() - started


run, figures = f"/runs/{now.run_id}", {}
try:
    lots = [protobuf_requests(traces=10_000, spans_each=512) for _ in range(3)]
    times = [sum(seconds("POST", "/v1/traces", body) for body in lot) for lot in lots]
    figures["spans"] = 40_000 / median(times)
    tallymark.connect(target=url)
    large.publish("large")
    connection.close()
    pages = {
        "runs": "/",
        "runs, a search that finds none": "/?q=nothing",
        "run": run,
        "run, its last page": f"{run}?outcome=passed&after={size - 20}",
        "run, by scorer": f"{run}?scorer=contains",
        "run, by a score that none has": f"{run}?scorer=contains&tenth=4",
        "run, by a tag of one case": f"{run}?tag=rare",
        "run, a search": f"{run}?q={VOCABULARY[0]}",
        "run, a search that finds none": f"{run}?q=the+missing-word",
        "case": f"{run}/cases/{size // 2}",
        "comparison": f"/compare/{before.run_id}/{now.run_id}",
        "labelling": f"{run}/label?scorer=contains",
        "audit": f"{run}/audit?scorer=contains",
        "benchmarks": "/benchmarks",
        "leaderboard": f"/benchmarks/{board.runs['a'].run_id}",
        "traces": "/traces",
        "traces, a filter that finds none": "/traces?filter=failed",
        "trace": "/traces/latest",
        "datasets": "/datasets",
        "dataset": f"/datasets/large?start={size - 50}",
        "file": f"/files/large.jsonl?start={size - 50}",
    }
    for name, path in pages.items():
        times = [seconds("GET", path) for _ in range(40)]
        figures[name] = (times[0], sorted(times)[37])
finally:
    server.terminate()
    server.wait()
print(json.dumps(figures))
print(size)
