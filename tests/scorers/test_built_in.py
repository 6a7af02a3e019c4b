import dataclasses
import json
import re
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import write
from tallymark import (
    Contains,
    CostUnder,
    ExactMatch,
    JSONMatch,
    JSONSchema,
    JSONValid,
    Latency,
    LengthBetween,
    NumericMatch,
    RegexMatch,
    UsageError,
)

P, F, S, E = "passed", "failed", "skipped", "errored"


@dataclasses.dataclass
class Point:
    n: int


class City(pydantic.BaseModel):
    name: str


def outcome(scorer, output, expected=None, **fields):
    return scorer.score(input="q", output=output, expected=expected, **fields).outcome


@pytest.mark.parametrize(
    ("output", "expected", "wanted"),
    [
        (" Lisbon\n", "Lisbon", P),
        ("lisbon", "Lisbon", F),
        ("cafe\u0301", "caf\u00e9", P),
        ("4.0", "4", F),
        ("in transit", "in\xa0transit", P),
        ("0", 0, P),
        ("1", 0, F),
        (4, "4", P),
        ("False", False, P),
        (False, "FALSE", P),
        (0, False, F),
        (True, 1, F),
        ("", False, F),
        (7, {"n": 7}, F),
        (None, {"n": 7}, F),
        (None, "null", F),
        ('{"n": 7}', {"n": 7}, P),
        (Point(7), {"n": 7}, P),
        (City(name="Oslo"), '{"name": "Oslo"}', P),
        ("b", ["a", "b"], P),
        ("c", ["a", "b"], F),
        ("", ["", "b"], F),
        (["a", "b"], ["a", "b"], P),
        (["a"], ["a", "b"], F),
        ("", "", S),
        ("x", None, S),
    ],
)
def test_exact_match(output, expected, wanted):
    assert outcome(ExactMatch(), output, expected) == wanted


@pytest.mark.parametrize(
    ("output", "expected", "wanted"),
    [
        ("The total is 19", "19", P),
        ("Auf der STRASSE", "straße", P),
        ("in\ntransit", "in transit", P),
        ("anything", "", S),
        ("anything", " ", S),
        ("anything", [], S),
        ("anything", ["", "other"], F),
        ("nonono no", "no", P),
        ("nonono,no", "no", P),
        ("nonono", "no", F),
        ("0 left", 0, P),
        ("none left", 0, F),
        ("it is False", False, P),
        (None, "none", F),
        (7, {"n": 7}, F),
        ("see b", ["x", "b"], P),
        (["x", "c"], ["x", "b"], F),
        ('["x"]', ["x", "b"], F),
        (object(), "0", E),
        (["b", "x", "c"], ["x", "b"], P),
    ],
)
def test_contains(output, expected, wanted):
    assert outcome(Contains(), output, expected) == wanted


@pytest.mark.parametrize(
    ("output", "expected", "wanted"),
    [
        ("It is 18", 8, F),
        ("3", -3, F),
        ("-3", 3, F),
        ("(8)!", 8, P),
        ("$1,000.00", 1000, P),
        ("a loss of -$5.", "\u22125", P),
        ("pages 10-3", 3, P),
        ("First 12, then 7.", "so A: 7", P),
        ("0", 0, P),
        (".5", "1/2", P),
        ("3/2", "1/2", F),
        ("2,14", "3,14", F),
        ("3,14", 3.14, P),
        ("1.234,5", 1234.5, P),
        ("1,00,000", 100000, P),
        ("1,2,3", 3, P),
        ("\u20135", 5, F),
        ("1 000", 1000, P),
        ("1'000.5", 1000.5, P),
        ("in 2020 100 came", 100, P),
        ("-1 1/2 cups", -1.5, P),
        (r"\boxed{\frac{1}{4}}", 0.25, P),
        (r"$12{,}500$", 12500, P),
        (r"3 \times 10^{8}", "3e8", P),
        ("10^3", 1000, P),
        ("12 m^2", 12, P),
        ("[9, 9, 3]", [1, 2, 3], F),
        ("1.5e3", 1500, P),
        ("１２", 12, P),
        (0.1 + 0.2, 0.3, P),
        (str(10**30 + 1), str(10**30), F),
        ("1e-9", 0, F),
        ("no idea", 8, F),
        (None, 8, F),
        ("8", "eight", S),
        ("9", [8, 9], P),
        ([1, 9], [8, 9], F),
    ],
)
def test_numeric_match(output, expected, wanted):
    assert outcome(NumericMatch(), output, expected) == wanted


def test_numeric_tolerance():
    assert [outcome(NumericMatch(0.01), n, 3.14) for n in ("3.15", "3.151")] == [P, F]
    relative = NumericMatch(relative_tolerance=0.05)
    assert [outcome(relative, n, -200) for n in ("-190", "-189")] == [P, F]


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{}", "{:,}", "**{:,}**.", "({})"]))
def test_a_number_matches_itself_however_it_is_written(number, style):
    text = f"After 2 tries it is {style.format(number)}"
    assert outcome(NumericMatch(), text, str(number)) == P
    assert outcome(NumericMatch(), text, str(number + Decimal("0.01"))) == F


@given(st.text("0123456789.,-/e $", max_size=20))
def test_no_text_breaks_the_number_parser(text):
    assert outcome(NumericMatch(), text, text) == (P if re.search(r"\d", text) else S)


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        ('{"ok": [1]}', P),
        ({"ok": 1}, P),
        ("almost {", F),
        ("NaN", F),
        ("", F),
        (None, F),
        ("```json\n{}\n```", F),
        pytest.param("[" * 100_000, F, id="deep"),
    ],
)
def test_json_valid(output, wanted):
    assert outcome(JSONValid(), output) == wanted


def test_regex_match():
    assert outcome(RegexMatch(pattern=r"[A-Z]{2}-\d+"), "ticket AB-12 is open") == P
    assert outcome(RegexMatch(re.compile("^x", re.I)), "a X") == F
    assert outcome(RegexMatch(), "call 555", r"\d{3}$") == P
    assert outcome(RegexMatch(), "call 555") == S
    assert outcome(RegexMatch(), "call 555", "(") == E


def test_length_between_is_inclusive():
    assert [outcome(LengthBetween(min_len=2, max_len=3), "x" * n) for n in range(1, 5)] == [
        F,
        P,
        P,
        F,
    ]


def test_latency():
    scorer = Latency(max_ms=800)
    assert [outcome(scorer, "a", latency_ms=ms) for ms in (0, 800, "801", None, "x")] == [
        P,
        P,
        F,
        S,
        E,
    ]


def test_unknown_cost_fails():
    scorer = CostUnder(max_usd=0.02)
    assert [outcome(scorer, "a", cost=cost) for cost in (0, 0.02, 0.03, -1)] == [P, P, F, E]
    assert outcome(scorer, "a", cost=0.0, cost_known=False) == F
    result = scorer.score(input="q", output="a")
    assert (result.outcome, "unknown" in result.reason) == (F, True)


SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def test_json_schema_from_a_dict_a_file_a_model_or_the_case():
    write("schema.json", json.dumps(SCHEMA))
    for scorer in map(JSONSchema, (SCHEMA, "schema.json", City, None)):
        assert outcome(scorer, '{"name": "Oslo"}', schema=SCHEMA) == P
        result = scorer.score(output='{"name": 3}', schema=SCHEMA)
        assert (result.outcome, result.reason) == (F, "$.name: 3 is not of type 'string'")


def test_json_schema_follows_no_outside_reference(tmp_path):
    anything = write(tmp_path / "anything.json", "{}")
    assert outcome(JSONSchema({"$ref": anything.as_uri()}), "{}") == E


def test_json_match_scores_field_by_field():
    expected = {"name": "Oslo", "size": {"people": 7, "big": True}, "rivers": ["a"]}
    output = '{"name": "Oslo", "size": {"people": 7.0, "big": 1}, "rivers": ["a"], "extra": 0}'
    result = JSONMatch().score(output=output, expected=expected)
    assert (result.score, result.passed) == (pytest.approx(3 / 5), False)
    assert result.reason == "$.size.big is 1, not true; $.extra is not expected"
    lenient = JSONMatch(threshold=0.75, ignore_extra=True).score(output=output, expected=expected)
    assert (lenient.score, lenient.passed) == (0.75, True)
    assert outcome(JSONMatch(), expected, json.dumps(expected)) == P
    assert [outcome(JSONMatch(), o, {"n": 7}) for o in (7, None, "{}", "x")] == [F] * 4
    assert outcome(JSONMatch(), "{}", {"n": None}) == F


@pytest.mark.parametrize(
    "make",
    [
        lambda: RegexMatch("("),
        lambda: RegexMatch(""),
        lambda: LengthBetween(5, 2),
        lambda: Latency("fast"),
        lambda: CostUnder(float("nan")),
        lambda: NumericMatch(-1),
        lambda: JSONMatch(threshold=80),
        lambda: JSONSchema({"type": "text"}),
        lambda: JSONSchema({"name": "string"}),
        lambda: JSONSchema("missing.json"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(UsageError):
        make()


def test_the_default_limits():
    assert [outcome(LengthBetween(), "x" * n) for n in (0, 10_000, 10_001)] == [P, P, F]
    assert [outcome(Latency(), "a", latency_ms=ms) for ms in (5000, 5001)] == [P, F]
    assert [outcome(CostUnder(), "a", cost=cost) for cost in (0.1, 0.11)] == [P, F]
