"""Scorers that compare or search the output's text."""

import re
from dataclasses import dataclass
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.records import Sample, ScorerResult
from tallymark.core.scorer import PASS, Scorer, fail
from tallymark.core.values import as_text, composed, plain, quoted
from tallymark.scorers.expected import NOT_JSON, accepted, as_list, parsed, same_data


@dataclass(frozen=True)
class ExactMatch(Scorer):
    """Passes if the output equals the expected value, apart from space around it."""

    name: str = "exact_match"
    requires = ("expected",)
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        output, expected = sample.output, sample.expected
        if type(output) is str and output == expected:
            return PASS
        output = plain(output)
        options = accepted(expected, output)
        if any(_equal(output, option) for option in (*options, expected)):
            return PASS
        if len(options) > 1:
            return fail(f"equals none of the {len(options)} accepted values")
        return fail(_difference(as_text(output).strip(), as_text(options[0]).strip()))


@dataclass(frozen=True)
class Contains(Scorer):
    """Passes if the expected text is somewhere in the output, in any letter case."""

    name: str = "contains"
    requires = ("expected",)
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        output, expected = sample.output, sample.expected
        if type(output) is str and type(expected) is str and expected in output:
            return PASS
        text = _folded(output)
        options = accepted(expected, None)
        absent = [option for option in options if _folded(option) not in text]
        needs_all = as_list(output) is not None
        if not absent or (len(absent) < len(options) and not needs_all):
            return PASS
        return fail(f"does not contain {' or '.join(map(quoted, absent[:5]))}")


@dataclass(frozen=True)
class RegexMatch(Scorer):
    """Passes if `pattern` matches anywhere. With no pattern, the expected value is the pattern."""

    pattern: str | re.Pattern[str] | None = None
    name: str = "regex_match"
    inline = True

    def __post_init__(self) -> None:
        if self.pattern is not None:
            _compiled(self.pattern)

    @property
    def requires(self) -> tuple[str, ...]:
        return ("expected",) if self.pattern is None else ()

    def precheck(self, sample: Sample) -> None:
        self._patterns(sample)

    def check(self, sample: Sample) -> ScorerResult:
        text, patterns = composed(sample.text), self._patterns(sample)
        if any(pattern.search(text) for pattern in patterns):
            return PASS
        return fail(f"does not match {' or '.join(f'/{p.pattern}/' for p in patterns[:5])}")

    def _patterns(self, sample: Sample) -> list[re.Pattern[str]]:
        if self.pattern is not None:
            return [_compiled(self.pattern)]
        return [_compiled(as_text(pattern)) for pattern in accepted(sample.expected, None)]


@dataclass(frozen=True)
class LengthBetween(Scorer):
    """Passes if the output has from `min_len` to `max_len` characters."""

    min_len: int = 0
    max_len: int = 10_000
    name: str = "length_between"
    inline = True

    def __post_init__(self) -> None:
        bounds = (self.min_len, self.max_len)
        if not all(isinstance(n, int | float) for n in bounds) or not 0 <= bounds[0] <= bounds[1]:
            raise UsageError(f"length_between needs 0 <= min_len <= max_len, not {bounds}.")

    def check(self, sample: Sample) -> ScorerResult:
        length = len(composed(sample.text))
        if self.min_len <= length <= self.max_len:
            return PASS
        return fail(f"length {length} is outside {self.min_len} to {self.max_len}")


def _equal(output: Any, expected: Any) -> bool:
    if isinstance(output, str) and isinstance(expected, str):
        return composed(output.strip()) == composed(expected.strip())
    if output is None:
        return False
    # A table holds 4 as "4", and a model answers in text: compare the data that they spell.
    output, expected = parsed(output), parsed(expected)
    return output is not NOT_JSON and same_data(output, expected)


def _difference(output: str, expected: str) -> str:
    if not output:
        return "the output is empty"
    if output.casefold() == expected.casefold():
        return "differs only in letter case"
    if output.split() == expected.split():
        return "differs only in spacing"
    if expected in output:
        return "has the expected text, but more besides"
    pairs = enumerate(zip(output, expected, strict=False))
    shared = next((place for place, (a, b) in pairs if a != b), None)
    if shared is None:
        return f"stops after {len(output)} of the {len(expected)} expected characters"
    if shared > 20:
        return f"differs from character {shared + 1}: {quoted(output[shared : shared + 30])}"
    return f"is not {quoted(expected)}"


def _folded(value: Any) -> str:
    return " ".join(composed(as_text(value)).casefold().split())


def _compiled(pattern: Any) -> re.Pattern[str]:
    if pattern == "":
        raise UsageError("regex_match needs a pattern that is not empty.")
    try:
        return re.compile(composed(pattern) if isinstance(pattern, str) else pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise UsageError(f"{quoted(pattern)} is not a regular expression: {error}.") from None
