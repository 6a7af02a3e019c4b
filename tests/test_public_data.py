"""The product against public data with known answers."""

import json
from pathlib import Path

import pytest

from support import tallymark
from tallymark import Dataset, evaluate, load_run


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
