"""A number is the same number, however it is written."""

import unicodedata
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallymark import Contains, NumericMatch, TokenF1

ZEROS = "0\uff10\u0660\u06f0\u0966\u09e6\u0e50"  # wide, Arabic, Persian, Hindi, Bengali and Thai
MINUSES = ["-", "\u2212", "\u2013", "\uff0d", "-$", "-\\$", "-€"]
GROUPS = ["", ",", "\\,", "{,}", "\u202f", "\u2009", "'", "\u066c", "\uff0c"]
SENTENCES = ["{}", "It is {}.", "**{}**", "\\boxed{{{}}}", "气温是{}度", "Step 2 gives ({})"]


def passes(output, expected, scorer=NumericMatch):
    result = scorer().score(output=output, expected=expected)
    assert result.score is not None, result.reason
    return result.passed


def in_script(text, zero):
    return "".join(chr(ord(zero) + int(c)) if c.isdecimal() else c for c in text)


@st.composite
def written_numbers(draw, groups=GROUPS):
    """A number, and one of the ways to write it."""
    whole, cents = draw(st.integers(1, 10**9)), draw(st.sampled_from(["", ".5", ".25"]))
    minus = draw(st.sampled_from(["", *MINUSES]))
    digits = f"{whole:,}".replace(",", draw(st.sampled_from(groups))) + cents
    value = Decimal(f"{'-' * bool(minus)}{whole}{cents}")
    return value, minus + in_script(digits, draw(st.sampled_from(ZEROS)))


@pytest.mark.parametrize(
    ("text", "value", "misread"),
    [
        (r"-\frac{1}{4}", -0.25, 0.25),
        (r"\frac{-1}{4}", -0.25, 0.25),
        (r"-\dfrac{-1}{4}", 0.25, -0.25),
        ("气温是-5度", -5, 5),
        ("零下5度", -5, 5),
        (r"-\$40", -40, 40),
        ("It is minus 7", -7, 7),
        ("x = - 3", -3, 3),
        (r"6\,500", 6500, 500),
        ("3\u00d710⁸", 3e8, 10),
        (r"3 \times 10^{-2}", 0.03, 2),
        ("2½", 2.5, 2),
        (r"2\frac{1}{2}", 2.5, 0.5),
        ("\uff13\uff0e\uff15", 3.5, 5),
        ("\uff11\uff0c\uff12\uff10\uff10", 1200, 200),
        ("\u0663\u066b\u0665", 3.5, 5),
        ("1.5 million", 1_500_000, 1.5),
        ("1万2000", 12_000, 2000),
        ("2^10", 1024, 10),
        ("12 m²", 12, 2),
        ("5 kg CO2", 5, 2),
        ("It will cost 40, as of 2026-03-05 at 10:30", 40, 30),
        ("So what is left is 10-3", 3, -3),
        (r"\boxed{- \frac{1}{4}}", -0.25, 0.25),
        ("Profit: -**$500**", -500, 500),
        ("**1.5** million", 1_500_000, 1.5),
        (r"\boxed{1.5} \text{ million}", 1_500_000, 1.5),
        ("$1.5B", 1_500_000_000, 1.5),
        ("3*10**8", 3e8, 8),
        ("3 / 4", 0.75, 4),
        ("1만 2000", 12_000, 2000),
    ],
)
def test_a_number_is_read_whole(text, value, misread):
    assert (passes(text, value), passes(text, misread)) == (True, False)
    assert (passes(str(value), text), passes(str(misread), text)) == (True, False)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2026-03-05", "2025-11-05"),
        ("5/3/2026", "9/11/2026"),
        ("March 5, 2026", "November 9, 2026"),
        ("2026年3月5日", "2025年11月5日"),
        ("10:30", "11:30"),
        ("10:30 am", "10:30 pm"),
        ("1.2.3", "4.2.3"),
        ("2√3", "5√3"),
        (r"2+\sqrt{3}", r"2-\sqrt{3}"),
        (r"4 - 2\pi", r"8 - 2\pi"),
        ("1+2i", "3+2i"),
        ("sqrt(2)", r"\ln 2"),
    ],
)
def test_a_piece_of_a_date_a_time_or_a_formula_is_never_the_number(one, other):
    assert (passes(one, other), passes(f"It is {one}.", one)) == (False, True)
    pieces = "".join(c if c.isdecimal() else " " for c in one).split()
    assert not any(passes(one, piece) for piece in pieces)


@given(written_numbers(), st.sampled_from(SENTENCES))
def test_no_sign_group_or_script_changes_the_value(number, sentence):
    value, text = number
    output = sentence.format(text)
    assert passes(output, str(value))
    assert not passes(output, str(-value))
    assert not passes(output, str(value + 1000))


@given(written_numbers(groups=["", ","]))
def test_contains_finds_a_number_only_as_a_whole(number):
    value, text = number
    plain = "".join(str(unicodedata.decimal(c, c)) for c in text if c.isdecimal() or c in ".,")
    assert passes(f"It is {text}.", plain, Contains) == (value > 0)
    assert not plain[1:] or not passes(f"It is {text}.", plain[1:].lstrip(".,"), Contains)
    assert not plain[:-1] or not passes(f"It is {text}.", plain[:-1].rstrip(".,"), Contains)


@given(written_numbers(groups=["", ","]).filter(lambda number: "\\" not in number[1]))
def test_token_f1_takes_a_number_as_one_word_with_its_sign(number):
    value, text = number
    assert (passes(text, str(value), TokenF1), passes(text, str(-value), TokenF1)) == (True, False)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("(3, 5)", "(2, 5)"),
        ("x = 2 or x = 5", "x = 3 or x = 5"),
        ("2, 3, 5, 7, 11, 13", "2, 3, 5, 7, 9, 13"),
        ("2 hours 30 minutes", "3 hours 30 minutes"),
        ("15 de marzo de 2024", "5 de abril de 2024"),
        ({"a": 9, "b": 2}, {"a": 1, "b": 2}),
    ],
)
def test_a_short_answer_of_several_numbers_needs_them_all(right, wrong):
    assert (passes(f"Step 1 gives {right}.", right), passes(wrong, right)) == (True, False)
    assert passes("5", "She has 2 and buys 3 more, so she has 5")
