import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzing import TARGETS
from tallymark import Dataset

PIECES = [
    "",
    *'{}[]",;:|=\\\n\r\t\0 %',
    "null",
    "true",
    "NaN",
    "-1",
    "1e999",
    "9" * 30,
    "\\ud800",
    "é",
]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2**64,
    10**400,
    "",
    " ",
    "x",
    "[1]",
    "{}",
    "null",
    [],
    [None],
    [[]],
    {},
]
ODD += [{"name": 1}, [{"role": 1}], [{"role": "user", "parts": [{"type": "tool_call"}]}], "\ud800"]


def with_one_value_changed(value, draw):
    """Go down into JSON, also where it is inside a text, and put something odd there."""
    if (
        isinstance(value, str)
        and value[:1] in ("[", "{")
        and value[-1] in "]}"
        and "\n{" not in value
    ):
        return json.dumps(with_one_value_changed(json.loads(value), draw))
    if not isinstance(value, dict | list) or not value or not draw(st.integers(0, 11)):
        return draw(st.sampled_from(ODD))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    value[key] = with_one_value_changed(value[key], draw)
    return value


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=300)
@given(st.data())
def test_a_parser_refuses_what_it_cannot_read(name, data):
    target, samples = TARGETS[name]
    text = data.draw(st.sampled_from(samples))
    if data.draw(st.booleans()):
        text = str(with_one_value_changed(text, data.draw))
    else:
        for _ in range(data.draw(st.integers(1, 3))):
            place = data.draw(st.integers(0, len(text)))
            piece, cut = data.draw(st.sampled_from(PIECES)), data.draw(st.integers(0, 3))
            text = text[:place] + piece + text[place + cut :]
    target(text.encode(errors="replace"))


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv"])
@pytest.mark.parametrize(
    "fields",
    [{"": "kept"}, {"expected": "", "reference": "page 3"}, {"tags": [], "tag": "<b>"}],
    ids=str,
)
def test_a_field_keeps_its_meaning_when_saved(fields, ending):
    Dataset([{"input": "a", **fields}]).save(f"saved.{ending}")
    kept = {key: value for key, value in fields.items() if value}
    assert list(Dataset.load(f"saved.{ending}")) == [{"input": "a", **kept}]
