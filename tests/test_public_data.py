"""The product against public data with known answers."""

import json
import re
import shlex
from pathlib import Path

import pandas
import pytest
from scipy import stats

from support import ROOT, tallymark
from tallymark import Benchmark, Dataset, PIILeakage, audit_judge, evaluate, load_run


@pytest.mark.parametrize(
    ("model", "correct"),
    [
        ("6b_finetuning", 286),
        ("6b_verification", 515),
        ("175b_finetuning", 458),
        ("175b_verification", 742),
    ],
)
def test_gsm8k_gives_the_published_counts(public_data, model, correct):
    path = public_data / "gsm8k_solutions" / "example_model_solutions.jsonl"
    done = tallymark(
        *("eval", "run", "--dataset", path, "--scorers", "numeric_match"),
        *("--column", f"output={model}.solution"),
    )
    assert f"1319 cases: {correct} passed" in done.stdout
    cases = list(load_run("latest").cases)
    assert [c.outcome == "passed" for c in cases] == [c.fields[model]["is_correct"] for c in cases]


def test_csv_spectrum(public_data):
    files = sorted((public_data / "csv_spectrum" / "csvs").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        rows = json.loads((file.parent.parent / "json" / f"{file.stem}.json").read_text("utf-8"))
        data = file.read_bytes()
        Path(file.name).write_bytes(data.replace(b"\n", b"\r\n") if "crlf" in file.name else data)
        first = next(iter(rows[0]))
        wanted = [{"input" if k == first else k: v for k, v in row.items()} for row in rows]
        assert list(Dataset.load(file.name, {"input": first})) == wanted, file.name


@pytest.mark.parametrize(
    ("name", "columns", "fields"),
    [
        ("goldens", None, ["input", "expected", "output", "context", "retrieval_context"]),
        ("convo_goldens", {"input": "scenario"}, ["input", "turns", "context"]),
    ],
)
def test_deepeval_goldens_are_the_same_in_both_formats(public_data, name, columns, fields):
    table, document = (
        [{field: item[field] for field in fields} for item in Dataset.load(path, columns)]
        for path in sorted((public_data / "deepeval_goldens").glob(f"{name}.*"))
    )
    assert len(table) == len(document) == 15
    assert table[0] == document[0]
    assert all(isinstance(item["context"], list) for item in table + document)


def test_deepeval_outputs_are_scored_as_recorded(public_data):
    path = public_data / "deepeval_goldens" / "goldens.json"
    rows = json.loads(path.read_text("utf-8"))
    equal = sum(row["actual_output"] == row["expected_output"] for row in rows)
    assert evaluate(None, path).metrics["exact_match"].passed == equal


def test_ragas_datasets(public_data):
    folder = public_data / "ragas_datasets"
    assert Dataset.load(folder / "scientist_biographies.csv")[1]["expected"].endswith("in 1928.")
    calls = Dataset.load(folder / "weather_tool_calls.csv")[1]["reference_tool_calls"]
    assert calls == [{"name": "get_weather", "args": {"location": "Tokyo"}}]
    item = Dataset.load(folder / "support_triage.csv", {"input": "text", "tags": "labels"})[0]
    assert (item["id"], item["tags"], item["priority"]) == ("1", ["Billing", "RefundCancel"], "P1")


def test_openai_evals(public_data):
    sizes = {}
    for path in (public_data / "openai_evals").glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        assert list(Dataset.load(path)) == [
            {"input": r["input"], "expected": r["ideal"]} for r in rows
        ]
        sizes[path.stem] = len(rows)
    assert sizes == {"finance_calc": 96, "chinese_homophonic": 15}
    results = evaluate(lambda chat: "B", public_data / "openai_evals" / "chinese_homophonic.jsonl")
    assert results.cases[0].outcome == "passed"


def test_stsb_gives_the_published_correlation(public_data, embedding_model):
    frame = pandas.read_csv(public_data / "stsb" / "stsb-en-dev.csv", names=["a", "b", "gold"])
    cases = Dataset(frame, columns={"input": "a", "output": "a", "expected": "b"})
    scores = evaluate(None, cases, ["semantic_similarity"], 64).scores["semantic_similarity"]
    correlation = stats.spearmanr([result.score for result in scores], frame["gold"]).statistic
    assert round(correlation, 3) == 0.867


def test_presidio_sentences_with_personal_data_are_found(public_data):
    kinds = {"EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "US_SSN"}
    path = public_data / "presidio_pii" / "sentences.jsonl"
    scorer = PIILeakage(entities=["email", "phone", "credit_card", "ssn"])
    results = evaluate(None, Dataset.load(path, {"input": "text", "output": "text"}), [scorer])
    found = {case.index for case in results.cases if case.outcome == "failed"}
    wanted = {
        c.index for c in results.cases if kinds & {s["entity_type"] for s in c.fields["spans"]}
    }
    assert len(found & wanted) / len(wanted) >= 0.95
    assert len(found & wanted) / len(found) >= 0.98


def test_tau_bench_is_scored_from_its_messages_by_the_manuals_recipe(public_data):
    manual = (ROOT / "docs" / "trajectories.md").read_text("utf-8")
    [recipe] = re.findall(r"(?s)```sh skip\n(.*?)```", manual)
    args = shlex.split(recipe.replace("\\\n", ""))[1:]
    args[args.index("--dataset") + 1] = public_data / "tau_bench" / "gpt-4o-airline.jsonl"
    assert tallymark(*args).returncode == 0
    cases = list(load_run("latest").cases)
    for case in cases:
        made = [
            c["function"]["name"] for m in case.fields["output"] for c in m.get("tool_calls") or ()
        ]
        assert [call["name"] for call in case.measured["tool_calls"]] == made
    agreed = sum(c.scores["trajectory_match"].passed == (c.fields["reward"] == 1) for c in cases)
    assert f"{agreed} of the {len(cases)} runs" in manual


def test_tau_bench_gives_the_published_pass_hat_k(public_data):
    lines = (public_data / "tau_bench" / "gpt-4o-airline.jsonl").read_text("utf-8").splitlines()
    rows = [
        {"input": trial["task_id"], "expected": 1.0, "output": trial["reward"]}
        for trial in map(json.loads, lines)
    ]
    run = evaluate(None, rows)
    found = [round(run.pass_hat_k("exact_match", k), 3) for k in (1, 2, 3, 4)]
    assert found == [0.420, 0.273, 0.220, 0.200]


@pytest.mark.parametrize(
    ("judge", "correct", "kappa"),
    [("GPT-4", [95, 96], 0.8977), ("ChatGPT", [80, 83], 0.4287), ("Falcon", [71, 77], 0.2134)],
)
def test_the_audit_gives_llmbars_accuracies(public_data, judge, correct, kappa):
    pairs = json.loads((public_data / "llmbar" / f"{judge}_Vanilla.result.json").read_bytes())
    labels = {n: pair["label"] == 1 for n, pair in enumerate(pairs)}
    first, swapped = (
        evaluate(
            None,
            [
                {"id": n, "input": n, "expected": "1", "output": p["results"][0][order]["winner"]}
                for n, p in enumerate(pairs)
            ],
        )
        for order in ("swap = False", "swap = True")
    )
    assert [audit_judge(run, labels=labels).agreement.count for run in (first, swapped)] == correct
    other_order = {case.id: case.outcome for case in swapped.cases}
    assert round(audit_judge(first, labels=other_order).kappa, 4) == kappa


def test_a_benchmark_gives_gsm8ks_published_ranking(public_data):
    path = public_data / "gsm8k_solutions" / "example_model_solutions.jsonl"
    rows = {row["question"]: row for row in map(json.loads, path.read_text("utf-8").splitlines())}
    order = ["175b_verification", "6b_verification", "175b_finetuning", "6b_finetuning"]
    clients = {name: lambda text, name=name: rows[text][name]["solution"] for name in sorted(order)}
    results = Benchmark("{content}", path, "numeric_match").run(clients)
    assert results.ranking == order
    assert [round(1319 * results.metrics["score"][name]) for name in order] == [742, 515, 458, 286]
    [closest] = [d for d in results.differences if (d.ahead, d.behind) == tuple(order[1:3])]
    changes = [row[order[1]]["is_correct"] - row[order[2]]["is_correct"] for row in rows.values()]
    exact = stats.binomtest(changes.count(1), changes.count(1) + changes.count(-1))
    assert closest.p_value == pytest.approx(exact.pvalue)
    assert [d.is_real for d in results.differences] == [True] * 6
