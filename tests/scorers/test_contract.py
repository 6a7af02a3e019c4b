"""What holds for every built-in scorer."""

import asyncio
import dataclasses
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark
from support import ROOT
from tallymark.core.fields import spellings
from tallymark.scorers.registry import BUILT_IN, lookup

pytestmark = [
    pytest.mark.parametrize("name", BUILT_IN),
    pytest.mark.usefixtures("provider", "model"),
]

FIELDS = {"expected": '{"n": 7}', "latency_ms": 3, "cost": 0.0, "schema": {"type": "object"}}
FIELDS |= {"context": ["a passage"], "tool_calls": ["look"], "expected_trajectory": ["look"]}
FIELDS |= {"forbidden_tools": ["pay"], "retrieved_ids": ["n"], "role": "A clerk."}
FIELDS |= {"conversation": [{"role": "user", "content": "Hi"}]}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@pytest.fixture
def model(name, request):
    if name == "semantic_similarity":
        request.getfixturevalue("embedding_model")


def test_it_is_public_immutable_portable_and_documented(name):
    scorer = lookup(name)()
    assert scorer.name == name
    assert getattr(tallymark, type(scorer).__name__) is type(scorer)
    assert pickle.loads(pickle.dumps(scorer)).describe() == scorer.describe()
    assert lookup(name)(name="other").name == "other"
    with pytest.raises(dataclasses.FrozenInstanceError):
        scorer.name = "other"
    assert f"`{name}`" in "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))


def test_it_skips_without_a_required_field(name):
    scorer = lookup(name)()
    for field in scorer.requires:
        result = scorer.score("q", "a", **FIELDS | dict.fromkeys(spellings(field)))
        assert result.outcome == ("errored" if "tool_calls" in spellings(field) else "skipped")


def test_every_way_to_call_it_agrees(name):
    scorer, row = lookup(name)(), {"input": "q", "output": '{"n": 8}', **FIELDS}
    [stored] = tallymark.evaluate(None, [row], [name], persist=False).scores[name]
    assert stored == scorer.score(**row) == asyncio.run(scorer.ascore(**row))


@settings(max_examples=25)
@given(output=values)
def test_any_output_gets_a_verdict_and_a_failure_its_reason(name, output):
    result = lookup(name)().score(input="q", output=output, **FIELDS)
    assert result.skipped or 0 <= result.score <= 1, result
    assert result.passed or result.reason


def test_an_empty_expected_value_is_missing_and_zero_is_not(name):
    scorer = lookup(name)()
    if "expected" in scorer.requires:
        assert all(scorer.score("q", "0", **FIELDS | {"expected": e}).skipped for e in ("", [""]))
        assert not scorer.score("q", "0", **FIELDS | {"expected": 0}).skipped
