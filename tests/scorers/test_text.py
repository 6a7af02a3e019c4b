"""What the scorers of text take the text of an answer to be."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import outcomes
from tallymark import (
    Contains,
    DatasetError,
    JSONSchema,
    LengthBetween,
    Not,
    RegexMatch,
    SemanticSimilarity,
    evaluate,
    gate,
)
from tallymark.datasets.dataset import Dataset
from tallymark.scorers.resolving import resolve

WORDS = ["Sorry", "no", "know", "30", "-5", "café", "北京", "a@b.co", "reply", "it's", "ignore"]
TEXTS = st.lists(st.sampled_from([*WORDS, " ", " ", "\n", "\t", ". ", '"', "\\"]), min_size=1).map(
    lambda pieces: "x " + "".join(pieces)
)
OF_TEXT = ["contains", "numeric_match", "token_f1", "bleu", "rouge", "chrf", "levenshtein"]
OF_TEXT += ["pii_leakage", "prompt_injection", RegexMatch(r"^Sorry\b|\bno$"), LengthBetween(5, 20)]
OF_TEXT += [SemanticSimilarity(embedder=lambda texts: [[len(t), t.count("o") + 1] for t in texts])]


def outcome(scorer, output, expected=None):
    return resolve(scorer).score(output=output, expected=expected).outcome


@pytest.mark.parametrize(
    ("expected", "output"),
    [
        ("30", "130 days"),
        ("30", "30.5 days"),
        ("5", "It is -5."),
        ("200", "1,200"),
        ("30", "at 10:30"),
        ("no", "I do not know"),
        ("safe", "unsafe"),
        ("safe", "non-safe"),
        ("B", "The best is C"),
        ("A", "It is a hard one: C"),
        ("can", "I can't"),
        ("A", "Grade: A-"),
        ("C", "In C++."),
        ("5", "1e-5"),
        ("5", "答案是5万"),
        (r"\frac{1}{2}", r"\boxed{-\frac{1}{2}}"),
        ("да", "когда"),
        ("कम", "कमल"),
    ],
)
def test_contains_wants_whole_words_and_whole_numbers(expected, output):
    assert outcome("contains", output, expected) == "failed"
    assert outcome(Contains(anywhere=True), output, expected) == "passed"


@pytest.mark.parametrize(
    ("expected", "output"),
    [
        ("30", "Within 30."),
        ("30", "30kg"),
        ("1969", "July 20, 1969"),
        ("no", "I know: **No**."),
        ("B", "(B)"),
        ("C++", "Use C++17 or C++."),
        ("Paris", "Paris's museums"),
        ("北京", "首都是北京市"),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
        ("서울", "수도는 서울입니다"),
        ("Tokyo", "首都はTokyoです"),
    ],
)
def test_contains_finds_a_word_wherever_one_can_end(expected, output):
    assert outcome("contains", output, expected) == "passed"


@pytest.mark.parametrize(
    ("expected", "output"), [("30 days", "**30** days"), ("1000", "1,000"), ("ls -l", "`ls` -l")]
)
def test_markup_does_not_hide_a_phrase(expected, output):
    assert outcome("contains", output, expected) == "passed"


def test_a_power_is_not_markup():
    assert outcome("contains", "x = 2**3 + y**2", "23") == "failed"


@pytest.mark.parametrize("scorer", ["contains", "regex_match"])
def test_a_chains_echo_of_its_input_is_not_its_answer(scorer):
    cases = [{"input": "Lisbon or Porto?", "expected": "Lisbon"}]
    for said, wanted in (("No idea", "failed"), ("Lisbon", "passed")):
        shapes = [{"output": said}, {"context": ["Lisbon is the capital"], "answer": said}]
        for shape in shapes:
            run = evaluate(lambda q, shape=shape: {"input": q, **shape}, cases, [scorer])
            assert outcomes(run) == [wanted]


@given(*[st.text("abcéжλ", min_size=1, max_size=5)] * 2)
def test_a_word_is_never_found_inside_a_longer_one(word, more):
    assert outcome("contains", f"So: {word.upper()}!", word) == "passed"
    assert outcome("contains", f"{word}{more} {more}{word}", word) == "failed"


@pytest.mark.parametrize(
    "form",
    [
        dict,
        json.dumps,
        str,
        lambda d: f"```json\n{json.dumps(d)}\n```",
        lambda d: f"So: {json.dumps(d)}",
    ],
)
def test_a_structures_keys_are_not_its_text(form):
    for scorer in ("contains", "regex_match", "rouge"):
        assert outcome(scorer, form({"approved": False}), "approved") == "failed"
        assert outcome(scorer, form({"status": "approved"}), "approved") == "passed"
    apology = form({"reply": "Hello.\nSorry, no."})
    assert outcome(Not(RegexMatch(r"\bSorry\b")), apology) == "failed"


@pytest.mark.parametrize("scorer", OF_TEXT, ids=lambda scorer: resolve(scorer).name)
@given(text=TEXTS, expected=st.sampled_from(WORDS))
def test_wrapping_a_text_does_not_change_its_verdict(scorer, text, expected):
    alone, wrapped, nested = (
        resolve(scorer).score(output=output, expected=expected)
        for output in (text, {"reply": text}, {"no": {"30": text}})
    )
    assert (alone.outcome, alone.score) == (wrapped.outcome, wrapped.score)
    assert (alone.outcome, alone.score) == (nested.outcome, nested.score)


@pytest.mark.parametrize("scorer", ["exact_match", "json_match"])
@pytest.mark.parametrize(("empty", "invented"), [([], ["aspirin"]), ({}, {"drug": "aspirin"})])
def test_an_empty_list_or_object_is_an_expectation(scorer, empty, invented):
    cases = [{"input": "same", "expected": [1]}, {"input": "none", "expected": empty}]
    run = evaluate(lambda q: [1] if q == "same" else invented, cases, [scorer])
    assert (outcomes(run), gate(run, [f"{scorer}=1"]).outcome) == (["passed", "failed"], "failed")
    assert outcome(scorer, empty, empty) == outcome(scorer, json.dumps(empty), empty) == "passed"


@pytest.mark.parametrize("scorer", ["exact_match", "json_match", "json_valid", JSONSchema({})])
@pytest.mark.parametrize("first", ['"refund"', r'"\u0072efund"'])
def test_an_output_with_two_values_for_a_key_fails(scorer, first):
    assert outcome(scorer, f'{{{first}: 9999, "refund": 10}}', {"refund": 10}) == "failed"
    assert outcome(scorer, '{"refund": 10}', {"refund": 10}) == "passed"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"input": 1}\n{"input": 2, "expected": {"refund": 9999, "refund": 10}}'),
        ("a.jsonl", '{"input": 1}\n{"input": 2, "refund": 9999, "refund": 10}'),
        ("a.json", '[{"input": 1},\n{"input": 2, "refund": 9999, "refund": 10}]'),
        ("a.csv", 'input,expected_tool_calls\n1,"[{""refund"": 9999, ""refund"": 10}]"'),
    ],
)
def test_a_file_with_two_values_for_a_key_is_refused(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(DatasetError, match=r"(line|row) 2.*'refund' is there twice"):
        Dataset.load(name)


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)+$", r"^(\w|\w\w|\s)+$"])
def test_a_pattern_that_would_never_end_costs_only_its_case(pattern):
    endless = "This sentence has a good many words in it and it ends in a mark " * 9 + "!"
    rows = [{"input": n, "output": "Fine"} for n in range(20)] + [{"input": "", "output": endless}]
    schema = JSONSchema({"properties": {"a": {"pattern": pattern}}})
    *fine, last = evaluate(None, rows, [RegexMatch(pattern)]).cases
    assert [case.outcome for case in fine] == ["passed"] * 20
    for result in (last.scores["regex_match"], schema.score(output={"a": endless})):
        assert re.search("gave no result in 1 s|does not match", result.reason)
        assert not result.passed
