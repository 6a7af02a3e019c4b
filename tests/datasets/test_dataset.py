import csv
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import shout, shouting_cases, write
from tallymark import Dataset, DatasetError, evaluate

FORMATS = ["jsonl", "json", "csv", "tsv"]


def ids(dataset):
    return [case.id for case in evaluate(str, dataset, ["json_valid"], persist=False).cases]


def test_a_list_iterates_as_it_was_given():
    items = [{"id": 7, "input": "a", "expected": False, "tags": ["x"], "tier": "gold"}]
    dataset = Dataset.from_list(items)
    assert (list(dataset), len(dataset), dataset[0], dataset[-1]) == (items, 1, items[0], items[0])
    assert pickle.loads(pickle.dumps(dataset)) == dataset


def test_a_large_dataset_is_whole_and_indexable():
    items = [{"input": f"{i} {'x' * 2000}"} for i in range(6000)]
    dataset = Dataset(iter(items))
    assert list(dataset) == items
    assert [dataset[i] for i in (0, 499, 500, 5999)] == [items[i] for i in (0, 499, 500, 5999)]
    assert list(dataset[10:20:5]) == items[10:20:5]


def test_a_dataframe():
    frame = pd.DataFrame(
        {
            "Question": ["a", "b", None],
            "expected": [4, None, None],
            "context": [np.array(["p", "q"]), None, None],
            "when": [pd.Timestamp("2026-03-05"), pd.NaT, pd.NaT],
        }
    )
    first, second = Dataset(frame)
    assert first == {
        "input": "a",
        "expected": 4,
        "context": ["p", "q"],
        "when": "2026-03-05T00:00:00",
    }
    assert type(first["expected"]) is int
    assert second == {"input": "b", "when": None}


def test_what_is_not_data_is_refused():
    with pytest.raises(DatasetError, match="item 2: this object is not a JSON value"):
        Dataset([{"input": "a"}, {"input": object()}])
    with pytest.raises(DatasetError, match="item 1: a case must be an object"):
        Dataset(["a"])
    loop = []
    loop += [loop, loop]
    with pytest.raises(DatasetError, match="nested"):
        Dataset([{"input": loop}])


def test_filter_and_sample():
    dataset = Dataset([{"input": i, "tags": ["even" if i % 2 == 0 else "odd"]} for i in range(40)])
    assert [item["input"] for item in dataset.filter(tags="odd")] == list(range(1, 40, 2))
    assert len(dataset.filter(tags=["odd", "even"])) == 40
    assert len(dataset.filter(lambda item: item["input"] < 4, tags="even")) == 2
    sample = [item["input"] for item in dataset.sample(10, seed=3)]
    assert sample == sorted(set(sample))
    assert len(sample) == 10
    assert dataset.sample(10, seed=3) == dataset.sample(10, seed=3) != dataset.sample(10, seed=4)
    assert dataset.sample(99) == dataset


def test_identity_follows_the_input_and_its_occurrence():
    a, b, again = ids([{"input": "a"}, {"input": "b"}, {"input": "a", "tags": ["late"]}])
    assert len({a, b, again}) == 3
    assert ids([{"input": "b", "expected": "new"}, {"input": "a"}]) == [b, a]
    dataset = Dataset([{"input": "a"}, {"input": "a", "tags": ["late"]}])
    assert ids(dataset.filter(tags="late")) == [again]
    assert ids([{"input": {"x": 1, "y": 2}}]) == ids([{"input": {"y": 2, "x": 1}}])
    assert ids([{"input": "caf\u00e9"}]) == ids([{"input": "cafe\u0301"}])
    assert ids([{"input": "1"}]) != ids([{"input": 1}])
    assert ids([{"input": "a", "id": 12.0}]) == ["12"]


def test_editing_the_file_during_a_run_changes_nothing():
    Dataset(shouting_cases(2000)).to_jsonl("cases.jsonl")

    def vandal(text):
        if text == "q0":
            Path("cases.jsonl").write_text("{broken")
        return shout(text)

    assert evaluate(vandal, "cases.jsonl").metrics["exact_match"].passed == 2000


@pytest.mark.parametrize("format", FORMATS)
def test_saved_and_loaded_again_is_equal(format):
    dataset = Dataset(
        [
            {"id": 1, "input": "a", "context": ["yes|no", "b"], "meta": {"vip": False}},
            {"input": " b\r\n", "expected": "007", "context": {"vip": False}, "tags": ["x, y"]},
            {"input": "=1+1", "expected": 7, "context": '["text"]', "userId": "u", "output": ""},
        ]
    )
    dataset.save(f"cases.{format}")
    assert list(Dataset.load(f"cases.{format}")) == list(dataset)


texts = st.text(st.characters(codec="utf-8") | st.sampled_from(',;"\n\r\t=[] '), max_size=8)
values = st.recursive(
    texts | st.integers() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)
items = st.fixed_dictionaries(
    {"input": values, "note": values},
    optional={"expected": values, "output": values, "context": values, "tags": st.lists(texts)},
)


@given(st.lists(items, min_size=1, max_size=4), st.sampled_from(FORMATS))
def test_any_dataset_survives_saving(rows, format):
    dataset = Dataset(rows)
    dataset.save(f"cases.{format}")
    assert list(Dataset.load(f"cases.{format}")) == list(dataset)


def test_a_saved_table_holds_no_formula():
    Dataset([{"input": "=1+1", "expected": "-3", "@note": "x"}]).to_csv("cases.csv")
    with open("cases.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["input:json", "expected", " @note:json"],
            ['"=1+1"', "-3", '"x"'],
        ]


def test_append_to_a_file_with_no_final_newline():
    write("cases.jsonl", '{"input": "a"}')
    Dataset([{"input": "b"}]).to_jsonl("cases.jsonl", append=True)
    assert list(Dataset.from_jsonl("cases.jsonl")) == [{"input": "a"}, {"input": "b"}]


def test_appends_side_by_side_lose_nothing():
    with ThreadPoolExecutor(4) as pool:
        one = [Dataset([{"input": n}]) for n in range(100)]
        list(pool.map(lambda dataset: dataset.to_jsonl("cases.jsonl", append=True), one))
    assert sorted(item["input"] for item in Dataset.load("cases.jsonl")) == list(range(100))


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_the_reader_and_the_writer_named_for_a_format(format):
    getattr(Dataset(shouting_cases(2)), f"to_{format}")(f"cases.{format}")
    assert list(getattr(Dataset, f"from_{format}")(f"cases.{format}")) == shouting_cases(2)


@pytest.mark.parametrize("form", [list, Dataset, pd.DataFrame, lambda _: Path("cases.csv")])
def test_every_form_of_dataset_can_be_evaluated(form):
    write("cases.csv", "input,expected\nq0,Q0\nq1,Q1\n")
    results = evaluate(shout, form(shouting_cases(2)))
    assert [(case.input, case.expected) for case in results.cases] == [("q0", "Q0"), ("q1", "Q1")]


def test_a_field_that_some_cases_lack_is_still_lacking_after_a_table():
    cases = Dataset([{"input": "a", "note": "x"}, {"input": "b"}])
    cases.to_csv("cases.csv")
    assert Dataset.load("cases.csv") == cases
