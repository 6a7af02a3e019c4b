import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import write
from tallymark import Dataset, DatasetError, EvalError

CLEAN = [{"input": "café", "expected": 0}, {"input": [{"role": "user", "content": "hi"}]}]
LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in CLEAN)


def load(text, name="cases.jsonl", encoding="utf-8", **options):
    return list(Dataset.load(write(name, text, encoding), **options))


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.JSON"])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.rstrip(),
        LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", ",\n"),
        LINES.replace('"input"', '"Question"').replace("expected", "ideal"),
        json.dumps(CLEAN),
        json.dumps(CLEAN, indent=2),
        json.dumps({"name": "smoke", "cases": CLEAN}, indent=2),
        "\n".join(json.dumps(item, indent=2) for item in CLEAN),
    ],
)
def test_json_as_people_save_it(name, text):
    assert load(text, name) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_encodings_that_windows_writes(encoding):
    assert load(LINES, encoding=encoding) == CLEAN


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.json"])
def test_what_python_writes_beyond_json(name):
    text = json.dumps({"input": "cut \ud83d", "expected": float("nan")})
    assert load(text, name) == [{"input": "cut \ufffd"}]


def test_rows_may_differ_in_their_keys():
    text = '{"input": "a", "expected": "x"}\n{"input": "b", "expected_output": "y", "userId": 3}\n'
    assert load(text) == [
        {"input": "a", "expected": "x"},
        {"input": "b", "expected": "y", "userId": 3},
    ]


def test_a_mapping_reaches_inside_an_object():
    text = '{"q": {"parts": ["hi"]}, "reply": {"text": "yo"}}\n'
    [item] = load(text, columns={"input": "q.parts.0", "output": "reply.text"})
    assert (item["input"], item["output"]) == ("hi", "yo")
    with pytest.raises(DatasetError, match=r"no column 'reply\.txt'"):
        load(text, columns={"input": "q", "output": "reply.txt"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"input": "a"}\n\n{"input": "b"\n', "line 3, column 14: not valid JSON"),
        ("a.jsonl", '// cases\n{"input": "a"}\n', "line 1.*no comments"),
        ("a.jsonl", "{'input': 'a'}\n", "double quotes"),
        ("a.jsonl", '{"input": "a"}\n"b"\n', "line 2: a case must be an object"),
        ("a.jsonl", '{"input": "a"}\n{"inptu": "b"}\n', "line 2: no input column among 'inptu'"),
        ("a.jsonl", '{"input": null}\n', "line 1: the input is empty"),
        ("a.jsonl", '{"input": ' + "[" * 200 + "]" * 200 + "}", "line 1: nested more than 100"),
        ("a.jsonl", '{"input": ' + "[" * 100_000 + "}", "line 1: nested"),
        ("a.json", '[\n{"input": "a"},\n{"expected": "b"}\n]', "line 3: no input column"),
        ("a.json", '{"cases": [\n{"input": "a"},\n{"x": "b"}\n]}', "line 3: no input column"),
        ("a.json", '[\n{"input": "a"},\n{"input": "b"}', "the list never ends"),
        ("a.json", '{"a": [{"input": 1}], "b": [{"input": 2}]}', "any of 'a', 'b'"),
        ("a.json", '{"input": ["a", "b"], "expected": ["x", "y"]}', "a list for each column"),
        ("a.json", '{"input": {"0": "a"}, "expected": {"0": "x"}}', "a list for each column"),
        ("a.jsonl", '{"input": "a",}', "Remove the comma"),
        ("a.jsonl", '{"messages": [{"role": "assistant"}]}', "ends with the assistant's answer"),
        (
            "a.jsonl",
            '{"query": 1, "answer": 2, "target": 3}\n{"query": 1, "answer": 2}',
            "line 2: 'answer' would be the expected here",
        ),
        ("a.json", "[]", "holds no cases"),
        ("a.yaml", "- input: a", "unknown format"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_broken_is_refused_with_its_place(name, text, message):
    with pytest.raises(DatasetError, match=message):
        load(text, name)


def test_a_byte_that_is_not_utf8_names_its_line():
    with pytest.raises(DatasetError, match="line 2: this is not utf-8"):
        load('{"input": "a"}\n{"input": "é"}\n', encoding="cp1252")


def test_a_missing_file_suggests_its_neighbour():
    write("cases.jsonl", LINES)
    with pytest.raises(DatasetError, match=r"no dataset file case\.jsonl. Did you mean 'cases"):
        Dataset.load("case.jsonl")


@given(
    st.lists(st.sampled_from([*'{}[],:\n1"', '"input"', '"tags"', '"id"', "null"]), max_size=14),
    st.sampled_from(["cases.json", "cases.jsonl"]),
)
def test_any_text_loads_or_is_refused_clearly(pieces, name):
    try:
        assert all("input" in item for item in load("".join(pieces), name))
    except EvalError as error:
        assert name in str(error)  # noqa: PT017
