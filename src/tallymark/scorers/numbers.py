"""The scorer for numeric answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tallymark.core.records import ScorerResult
from tallymark.core.settings import non_negative
from tallymark.core.values import shorten
from tallymark.scorers.base import Scorer
from tallymark.scorers.expected import accepted, as_list, text_in, without_echo
from tallymark.scorers.numerals import Notation, read_numbers
from tallymark.scorers.results import PASS, fail
from tallymark.scorers.sample import Sample

Number = Decimal | Notation

# A worked answer has a sum, a second line, or four words.
_WORKED = r"\d[ )]?=|\S\s*\n\s*\S|^(?:.*?[^\W\d]{2,}+){4}"


@dataclass(frozen=True)
class NumericMatch(Scorer):
    """Passes if the last number in the output is the last number in the expected value.

    A date or a time is no number. If that is all that is expected, it must be there whole, and so
    must a short answer of several numbers, such as "(3, 5)".

    Args:
        tolerance: How far apart the two numbers may be.
        relative_tolerance: The same, as a share of the expected number.
        name: Its name in results and in thresholds.

    Example:
        >>> NumericMatch().score(output="It comes to $1,200.", expected=1200).passed
        True
    """

    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    name: str = "numeric_match"
    requires = ("expected",)
    inline = True

    def __post_init__(self) -> None:
        non_negative("tolerance", self.tolerance)
        non_negative("relative_tolerance", self.relative_tolerance)

    def check(self, sample: Sample) -> ScorerResult:
        expected, output = sample.expected, without_echo(sample)
        options = [found for option in accepted(expected, None) if (found := _answer(option))]
        items = as_list(output) if isinstance(expected, list) else None
        if not options and (expected != [] or items is None):
            return ScorerResult.not_applicable("the expected value has no number")
        if items is not None:
            numbers = [number for item in items for number in _answer(item)]
            targets = [number for option in options for number in option]
            if self._all_close(numbers, targets):
                return PASS
            return fail(f"the numbers are {_shown(numbers, ', ')}, not {_shown(targets, ', ')}")
        numbers = read_numbers(text_in(output))
        if any(self._all_close(_like(option, numbers), option) for option in options):
            return PASS
        what = "number" if _is_amount(options[0][0]) else "date or time"
        if not (last := _like(options[0], numbers)):
            return fail(f"the output has no {what}")
        wanted = shorten(" or ".join(_shown(option, " ") for option in options))
        return fail(f"the last {what} is {_shown(last, ' ')}, not {wanted}")

    def _all_close(self, numbers: Sequence[Number], targets: Sequence[Number]) -> bool:
        return len(numbers) == len(targets) and all(map(self._close, numbers, targets))

    def _close(self, number: Number, target: Number) -> bool:
        if number == target or isinstance(number, Notation) or isinstance(target, Notation):
            return number == target
        relative = Decimal(str(self.relative_tolerance)) * abs(target)
        return abs(number - target) <= max(Decimal(str(self.tolerance)), relative)


def _is_amount(number: Number) -> bool:
    return isinstance(number, Decimal) or number.is_amount


def _answer(value: Any) -> list[Number]:
    """Return a short answer's numbers, or a worked one's last; else its dates and times."""
    text = text_in(value)
    numbers = read_numbers(text)
    amounts = list(filter(_is_amount, numbers))
    is_short = len(amounts) < 2 or isinstance(value, dict) or not re.search(_WORKED, text)
    return (amounts if is_short else amounts[-1:]) or numbers


def _like(answer: Sequence[Number], numbers: Sequence[Number]) -> list[Number]:
    """Return as many of the last numbers as an answer has, and of its kind."""
    return [n for n in numbers if _is_amount(n) == _is_amount(answer[0])][-len(answer) :]


def _shown(numbers: Sequence[Number], joiner: str) -> str:
    return shorten(joiner.join(map(str, numbers))) or "none"
