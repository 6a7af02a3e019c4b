"""Scorers that compare or search the output's text."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.records import ScorerResult
from tallymark.core.values import as_text, composed, plain, quoted
from tallymark.scorers.base import Scorer, without_default
from tallymark.scorers.expected import (
    NO_TEXT,
    NOT_JSON,
    accepted,
    as_list,
    parsed,
    same_data,
    text_in,
    texts_in,
    without_echo,
)
from tallymark.scorers.patterns import check_pattern, matches
from tallymark.scorers.phrases import has_phrase
from tallymark.scorers.results import PASS, fail
from tallymark.scorers.sample import Sample


@dataclass(frozen=True)
class ExactMatch(Scorer):
    """Passes if the output equals the expected value, apart from space around it.

    Args:
        name: Its name in results and in thresholds.
    """

    name: str = "exact_match"
    requires = ("expected",)
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        output, expected = sample.output, sample.expected
        if type(output) is str and output == expected:
            return PASS
        output = plain(output, strict=True)
        options = accepted(expected, output)
        if any(_equal(output, option) for option in (*options, expected)):
            return PASS
        if len(options) > 1:
            return fail(f"equals none of the {len(options)} accepted values")
        return fail(_difference(as_text(output).strip(), as_text(options[0]).strip()))


@dataclass(frozen=True)
class Contains(Scorer):
    """Passes if the expected text is in the output as whole words and numbers, in any letter case.

    Args:
        name: Its name in results and in thresholds.
        anywhere: Whether a part of a word counts, so that "no" is in "know".

    Example:
        >>> Contains().score(output="Within 30 days.", expected="30 days").passed
        True
    """

    name: str = "contains"
    _: KW_ONLY
    anywhere: bool = False
    requires = ("expected",)
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        output, expected = sample.output, sample.expected
        if type(output) is str and output == expected:
            return PASS
        if expected in ([], {}):
            return NO_TEXT
        options, texts = accepted(expected, None), texts_in(without_echo(sample))
        absent = [option for option in options if not self._is_in(option, texts, output)]
        if not absent or (len(absent) < len(options) and as_list(output) is None):
            return PASS
        return fail(f"does not contain {' or '.join(map(quoted, absent[:5]))}")

    def _is_in(self, option: Any, texts: list[str], output: Any) -> bool:
        phrase = as_text(option)
        if '"' in phrase or phrase.startswith(("{", "[")):  # it may be a piece of JSON
            texts = [*texts, as_text(output)]
        return has_phrase(texts, phrase, anywhere=self.anywhere)

    def __tallymark_settings__(self) -> dict[str, Any]:
        return without_default(super().__tallymark_settings__(), "anywhere", False)


@dataclass(frozen=True)
class RegexMatch(Scorer):
    """Passes if a regular expression matches anywhere in the output.

    Args:
        pattern: The expression; by default, each case's expected value.
        name: Its name in results and in thresholds.
    """

    pattern: str | re.Pattern[str] | None = None
    name: str = "regex_match"

    def __post_init__(self) -> None:
        if self.pattern is not None:
            check_pattern(self.pattern)

    @property
    def requires(self) -> tuple[str, ...]:
        return ("expected",) if self.pattern is None else ()

    def precheck(self, sample: Sample) -> None:
        self._patterns(sample)

    def check(self, sample: Sample) -> ScorerResult:
        if not (patterns := self._patterns(sample)):
            return NO_TEXT
        texts = list(map(composed, texts_in(without_echo(sample)))) or [""]
        for pattern in patterns:
            # A pattern that spells out JSON's own marks is about the JSON as it is written.
            marks = ('"', "\\{", "\\[") if isinstance(sample.output, str) else ('"',)
            is_about_json = any(mark in pattern.pattern for mark in marks)
            if matches(pattern, [*texts, composed(sample.text)] if is_about_json else texts):
                return PASS
        return fail(f"does not match {' or '.join(f'/{p.pattern}/' for p in patterns[:5])}")

    def _patterns(self, sample: Sample) -> list[re.Pattern[str]]:
        if self.pattern is not None:
            return [check_pattern(self.pattern)]
        options = accepted(sample.expected, None)
        return [check_pattern(as_text(option)) for option in options if option not in ([], {})]


@dataclass(frozen=True)
class LengthBetween(Scorer):
    """Passes if the output has from `min_len` to `max_len` characters.

    Args:
        min_len: The fewest characters that pass.
        max_len: The most that pass.
        name: Its name in results and in thresholds.
    """

    min_len: int = 0
    max_len: int = 10_000
    name: str = "length_between"
    inline = True

    def __post_init__(self) -> None:
        bounds = (self.min_len, self.max_len)
        if not all(isinstance(n, int | float) for n in bounds) or not 0 <= bounds[0] <= bounds[1]:
            raise UsageError(f"length_between needs 0 <= min_len <= max_len, not {bounds}.")

    def check(self, sample: Sample) -> ScorerResult:
        output = without_echo(sample)
        length = len(composed(output if isinstance(output, str) else text_in(output)))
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
