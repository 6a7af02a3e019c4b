"""Measures Tallymark beside its fastest peers: `python benchmarks/run.py [P1 P2 ...]`."""

import json
import os
import platform
import random
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from harness import WORK, lead, model_server, race, table, verdict

SIDES = ["tallymark", "fastaiagent", "pydantic_evals"]
WORDS = ["order", "refund", "invoice", "parcel", "account", "address", "delivery", "coupon"]


def cases_file(size: int) -> Path:
    """Write `size` distinct cases, of which an agent that shouts passes nine in ten."""
    path = WORK / f"cases-{size}.jsonl"
    if not path.exists():
        rng = random.Random(size)
        WORK.mkdir(exist_ok=True)
        with path.with_suffix(".tmp").open("w") as file:
            for number in range(size):
                text = f"ticket {number}: {' '.join(rng.choices(WORDS, k=5))}"
                expected = text.upper() if number % 10 else "something else"
                file.write(json.dumps({"input": text, "expected": expected}) + "\n")
        path.with_suffix(".tmp").rename(path)
    return path


def p1() -> list[bool]:
    race("start", SIDES, rounds=1, expect="2")
    measures = race("start", SIDES, rounds=21, expect="2", fresh=False)
    table("P1: import, then 2 cases", measures)
    ahead = lead(measures, "wall")
    return [verdict(f"{ahead:.1f}x the fastest peer; the target is 3x", ahead >= 3)]


def p2() -> list[bool]:
    met = []
    for kind in ("sync", "async"):
        measures = race("bulk", SIDES, cases_file(100_000), kind, rounds=3, expect="90000")
        table(f"P2: 100,000 cases, {kind} agent", measures)
        cpu, wall = lead(measures, "cpu"), lead(measures, "wall")
        claim = f"{cpu:.1f}x the fastest peer in CPU, {wall:.1f}x in wall time; the target is 13x"
        met.append(verdict(claim, cpu >= 13))
    return met


def p3() -> list[bool]:
    met = []
    for kind in ("sync", "async"):
        small, large = (
            race("bulk", SIDES[:1], cases_file(n), kind, rounds=3, expect=str(n * 9 // 10))[
                SIDES[0]
            ]
            for n in (100_000, 1_000_000)
        )
        table(f"P3: {kind} agent", {"100,000 cases": small, "1,000,000 cases": large})
        growth = large.wall / small.wall
        met.append(verdict(f"{large.peak_mb:.0f} MB; the target is 150 MB", large.peak_mb <= 150))
        met.append(verdict(f"{growth:.1f}x the time; the target is 11x at most", growth <= 11))
    return met


def p4() -> list[bool]:
    with model_server(0.1) as url:
        sides = ["tallymark", "deepeval", "deepeval with custom client", "pydantic_evals"]
        race("judged", sides, url, 100, rounds=1, expect="100")
        measures = race("judged", sides, url, 1000, rounds=3, expect="1000")
    table("P4: 1,000 cases, agent 50 ms, one judge 100 ms", measures)
    ahead, over = lead(measures, "wall"), measures["tallymark"].wall / 1.5
    return [
        verdict(f"{ahead:.1f}x the fastest peer; the target is 2.5x", ahead >= 2.5),
        verdict(f"{over:.2f}x the floor of 1.5 s; the target is 1.3x at most", over <= 1.3),
    ]


def p5() -> list[bool]:
    with model_server(0) as url:
        race("rag", SIDES[:1], url, 20, rounds=1, expect="20")
        with build_opener(ProxyHandler({})).open(f"{url}/totals") as reply:
            calls, characters = (total / 20 for total in json.load(reply))
    print("\nP5: four RAG scorers; 5 chunks of 500 characters, 6 claims")
    return [
        verdict(f"{calls:g} calls a case; the target is 4", calls <= 4),
        verdict(f"{characters:,.0f} characters a case; the target is 12,000", characters <= 12_000),
    ]


def p6() -> list[bool]:
    print("\nP6: 2,000 pairs of 150 words; seconds in the metric's calls, and in evaluate()")
    met = []
    for metric, target in (("rouge-l", 15), ("bleu", 1), ("levenshtein", 0.5)):
        measures = race("overlap", ["tallymark", "references"], metric, rounds=3, expect="2000")
        (ours, mean, whole), (theirs, reference) = (
            map(float, m.output.split()[:-1]) for m in measures.values()
        )
        print(f"  {metric:12} tallymark {ours:.3f} ({whole:.3f}), reference {theirs:.3f}")
        claim = f"{theirs / ours:.2f}x the reference's speed; the target is {target}x"
        met.append(verdict(claim, theirs / ours >= target and abs(mean - reference) < 1e-6))
    return met


def p7() -> list[bool]:
    sides = ["tallymark", "tallymark 4", "references"]
    race("semantic", sides, 10, rounds=1, expect="10")
    measures = race("semantic", sides, 1500, rounds=3, expect="1500")
    table(
        "P7: semantic similarity of 1,500 pairs; at concurrency 100 and 4; one text at a time",
        measures,
    )
    ahead = measures["references"].wall / measures["tallymark"].wall
    return [verdict(f"{ahead:.1f}x one text at a time; the target is 2x", ahead >= 2)]


def p8() -> list[bool]:
    with model_server(0.05) as url:
        measures = race("models", ["tallymark", "aimu"], url, rounds=3, expect="3")
    table("P8: 3 models on 100 rows, 50 ms a call", measures)
    ahead = lead(measures, "wall")
    return [verdict(f"{ahead:.1f}x aimu; the target is 10x", ahead >= 10)]


def p9() -> list[bool]:
    print("\nP9: a gate at 0.9 on 5,000 cases, at concurrency 4, with 300 seeds")
    met = []
    for rate in (0.8, 0.95):
        [measure] = race("early", SIDES[:1], rate, 300, rounds=1, expect="300").values()
        calls, wrong = map(float, measure.output.split()[:2])
        claim = f"true rate {rate}: a median of {calls:g} calls, {5000 / calls:.0f}x fewer"
        met.append(verdict(f"{claim}; the target is 10x", calls <= 500))
        met.append(verdict(f"{wrong:g} wrong verdicts; the target is 3 at most", wrong <= 3))
    return met


def p10() -> list[bool]:
    [measure] = race("stored", SIDES[:1], cases_file(100_000), rounds=1, expect="100000").values()
    seconds = json.loads(measure.output.splitlines()[0])
    run = seconds.pop("run")
    print(f"\nP10: a stored run of 100,000 cases, which took {run:.2f} s")
    return [verdict(f"{step}: {took:.3f} s", took < run) for step, took in seconds.items()]


def p11() -> list[bool]:
    print("\nP11: runs of 100,000 cases among 1,000 small ones; 40 requests for each page")
    [measure] = race("pages", SIDES[:1], 100_000, 8, rounds=1, expect="100000").values()
    pages = json.loads(measure.output.splitlines()[0])
    rate, peaks = pages.pop("spans"), []
    met = [
        verdict(
            f"{name}: {1000 * p95:.0f} ms at p95, and {1000 * first:.0f} ms at first", p95 <= 0.2
        )
        for name, (first, p95) in pages.items()
    ]
    for name in ("comparison", "leaderboard"):
        claim = f"the first view of a {name}: {pages[name][0]:.2f} s; the target is 0.4 s"
        met.append(verdict(claim, pages[name][0] <= 0.4))
    print("\nP11: traces of 4 spans, with their messages")
    met.append(verdict(f"OTLP: {rate:,.0f} spans a second; the target is 15,000", rate >= 15_000))
    for size in (10_000, 100_000):
        store = WORK / f"traces-{size}.db"
        [taken] = race("intake", SIDES[:1], store, size, rounds=1, expect=str(size)).values()
        rate = float(taken.output.split()[0])
        met.append(
            verdict(f"import: {rate:,.0f} spans a second; the target is 15,000", rate >= 15_000)
        )
        curated = race("curate", SIDES[:1], store, rounds=1, expect=str(size))
        table(f"Curating {size:,} traces", curated)
        peaks.append(curated["tallymark"].peak_mb)
    return [*met, verdict(f"{peaks[1] / peaks[0]:.2f}x the memory", peaks[1] < 1.5 * peaks[0])]


def p12() -> list[bool]:
    [measure] = race("cores", SIDES[:1], rounds=1, expect="done").values()
    found = json.loads(measure.output.splitlines()[0])
    print("\nP12: 500 cases of a CPU-bound agent, with default settings")
    print("  one process {local:.1f} s, Ray {ray:.1f} s".format_map(found))
    print(
        "  a first run starts in {start:.1f} s, and a later one in {workers:.1f} s".format_map(
            found
        )
    )
    print("  a trivial agent: {pace:,.0f} cases a second".format_map(found))
    print("  the driver alone: {ceiling:,.0f} cases a second of its CPU".format_map(found))
    gain = found["local"] / found["ray"]
    return [verdict(f"{gain:.2f}x one process; the target is 1.7x", gain >= 1.7)]


def p15() -> list[bool]:
    store = WORK / "compared.db"
    race("compared", SIDES[:1], store, cases_file(1_000_000), rounds=1, expect="stored")
    [measure] = race("compared", SIDES[:1], store, rounds=3, expect="1000000").values()
    table("P15: comparing two runs of 1,000,000 cases", {"tallymark": measure})
    return [
        verdict(f"{measure.peak_mb:.0f} MB; the target is 150 MB", measure.peak_mb <= 150),
        verdict(f"{measure.cpu:.1f} s of CPU; the target is 7 s", measure.cpu <= 7),
    ]


def p16() -> list[bool]:
    print("\nP16: stopping early against a baseline of 5,000 cases at 90%, with 200 seeds")
    [measure] = race("settled", SIDES[:1], 200, rounds=1, expect="done").values()
    found = json.loads(measure.output.splitlines()[0])
    claim = f"at 80%: a median of {found['calls']:g} calls, {5000 / found['calls']:.0f}x fewer"
    wrong = "{missed} passes at 80%, and {alarms} early failures at 90%".format_map(found)
    return [
        verdict(f"{claim}; the target is 15x", found["calls"] * 15 <= 5000),
        verdict(f"{wrong}; the target is 2 at most", max(found["missed"], found["alarms"]) <= 2),
    ]


def gate() -> list[bool]:
    print("\nGATE: how often it fails, and its reruns as a share of one run's calls")
    public_data = os.environ.get("TALLYMARK_TEST_DATA", "")
    [measure] = race("gate", SIDES[:1], public_data, rounds=1, expect="done").values()
    met = []
    for name, runs, fails, extra, low, high in map(json.loads, measure.output.splitlines()[:-1]):
        claim = f"{name}: fails {fails:.1%} of {runs} runs, with {extra:.2f} extra"
        met.append(verdict(claim, low <= fails <= high))
    return met


def wide() -> list[bool]:
    [measure] = race("wide", SIDES[:1], rounds=1, expect="done").values()
    met = []
    for line in measure.output.splitlines()[:-1]:
        shape, usual, large = json.loads(line)
        print(f"\n{shape}: seconds at the usual size, and at ten times that")
        for step, took in large.items():
            print(f"  {step:34} {usual[step]:7.3f} {took:7.3f} {took / usual[step]:5.1f}x")
        # A step of a few milliseconds is mostly noise.
        worst = max(large, key=lambda step: large[step] / max(usual[step], 0.01))
        growth = large[worst] / max(usual[worst], 0.01)
        met.append(verdict(f"{worst} grows most, {growth:.1f}x; 15x is allowed", growth <= 15))
    return met


BENCHMARKS = {p.__name__.upper(): p for p in (p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11, p12)}
BENCHMARKS |= {p.__name__.upper(): p for p in (p15, p16, gate, wide)}

if __name__ == "__main__":
    chosen = [name.upper() for name in sys.argv[1:]] or list(BENCHMARKS)
    if not set(chosen) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks are: {' '.join(BENCHMARKS)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    results = [met for name in chosen for met in BENCHMARKS[name]()]
    sys.exit(not all(results))
