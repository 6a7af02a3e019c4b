"""The scorer for numeric answers."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

from tallymark.core.records import Sample, ScorerResult
from tallymark.core.scorer import PASS, Scorer, fail
from tallymark.core.settings import amount
from tallymark.core.values import as_text, composed, shorten
from tallymark.scorers.expected import accepted, as_list

_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![\w)\]%.-]) [-\u2212\u2013] [$€£¥₹]? )?    # not the dash of "10-3" or "A-1"
    (?: (?<![\d.,]) (?P<whole> \d+ ) [ ] (?=\d\d?/\d\d?(?![\d/])) )?    # the 1 of "1 1/2"
    (?P<digits>
        \d{1,3} (?: [ '\u2019\u202f\u2009] \d{3} (?!\d) )+ (?: [.,] \d+ )?
        | (?: \d+ | (?<![\w.]) (?=\.\d) ) (?: [.,] \d+ )*
    )
    (?: (?P<exponent> [eE] [-+]? \d{1,3} ) (?!\d) | (?P<over> (?: / \d+ )+ ) )?
    """,
    re.VERBOSE,
)
# LaTeX and powers, as the pattern above can read them.
_REWRITES = (
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1/\2"),
    (r"\{,\}|,\\!", ","),
    (r"(?<=\d) ?(?:[x*\u00d7]|\\times) ?10\^\{?(-?\d{1,3})\}?", r"e\1"),
    (r"(?<![\d.])10\^\{?(-?\d{1,3})\}?", r"1e\1"),
    (r"(?<=[^\W\d])\^\{?-?\d\}?", ""),  # the power of a unit, as in "12 m^2"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{2})*,\d{3}|(?:,\d{3})+)(?:\.\d+)?")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})")
# Digits past these are the noise of binary floats, as in 0.30000000000000004.
_FLOAT = Context(prec=15)


@dataclass(frozen=True)
class NumericMatch(Scorer):
    """Passes if the last number in the output is the last number in the expected value.

    They may differ by `tolerance`, or by `relative_tolerance` times the expected number.
    """

    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    name: str = "numeric_match"
    requires = ("expected",)
    inline = True

    def __post_init__(self) -> None:
        amount("tolerance", self.tolerance)
        amount("relative_tolerance", self.relative_tolerance)

    def check(self, sample: Sample) -> ScorerResult:
        targets = [n for n in map(last_number, accepted(sample.expected, None)) if n is not None]
        if not targets:
            return ScorerResult.not_applicable("the expected value has no number")
        if isinstance(sample.expected, list) and (items := as_list(sample.output)) is not None:
            numbers = [n for n in map(last_number, items) if n is not None]
            if len(numbers) == len(targets) and all(map(self._close, numbers, targets)):
                return PASS
            return fail(f"the numbers are {_shown(numbers, ', ')}, not {_shown(targets, ', ')}")
        number = last_number(sample.output)
        if number is None:
            return fail("the output has no number")
        if any(self._close(number, target) for target in targets):
            return PASS
        return fail(f"the last number is {_shown([number], '')}, not {_shown(targets, ' or ')}")

    def _close(self, number: Decimal, target: Decimal) -> bool:
        if number == target:
            return True
        relative = Decimal(str(self.relative_tolerance)) * abs(target)
        return abs(number - target) <= max(Decimal(str(self.tolerance)), relative)


def last_number(value: Any) -> Decimal | None:
    """Return the last number that is written in a value."""
    text, last = composed(as_text(value)), None
    for pattern, replacement in _REWRITES if re.search(r"[\\^{]", text) else ():
        text = re.sub(pattern, replacement, text)
    for last in _NUMBER.finditer(text):  # noqa: B007
        pass
    if last is None:
        return None
    digits = re.sub(r"[^\d.,]", "", last["digits"])
    sign = "-" if last["minus"] else ""
    if _GROUPED.fullmatch(digits):
        digits = digits.replace(",", "")
    elif _GROUPED_BY_POINTS.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif digits.count(",") + digits.count(".") == 1:
        digits = digits.replace(",", ".")
    elif "," in digits or "." in digits:  # a list such as 1,2,3 or a version such as 1.2.3
        tail = digits.rpartition(",")[2]
        sign, digits = "", tail if tail.count(".") < 2 else tail.rpartition(".")[2]
    number = Decimal(sign + digits + (last["exponent"] or ""))
    if last["over"]:
        *before, below = last["over"][1:].split("/")
        if before or Decimal(below) == 0:  # a date such as 1/2/2026
            return Decimal(below)
        return _FLOAT.add(Decimal(sign + (last["whole"] or "0")), number / Decimal(below))
    return number if number == number.to_integral_value() else _FLOAT.plus(number)


def _shown(numbers: list[Decimal], joiner: str) -> str:
    return shorten(joiner.join(map(str, numbers))) or "none"
