"""Scorers of how much of its wording the output shares with the expected text."""

import math
import operator
import re
import string
from collections import Counter
from dataclasses import dataclass
from functools import reduce

from rapidfuzz.distance import LCSseq, Levenshtein

from tallymark.core.errors import UsageError
from tallymark.core.records import ScorerResult
from tallymark.core.settings import positive_int, proportion
from tallymark.core.values import composed
from tallymark.scorers.base import Scorer
from tallymark.scorers.expected import NO_TEXT, references, text_in, without_echo
from tallymark.scorers.numerals import plain_digits
from tallymark.scorers.results import reaches
from tallymark.scorers.sample import Sample
from tallymark.scorers.words import f_score, mteval_tokens, ngrams, shared, words

MAX_PRODUCT = 4 * 10**10
"""The most that two lengths may multiply to, where the work grows as that product."""

_ROUGE_VARIANTS = ("1", "2", "l")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation + "\u2019")
_ARTICLES = frozenset({"a", "an", "the"})


class _Similarity(Scorer):
    """With several references, the nearest one counts."""

    requires = ("expected",)
    inline = True

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)

    def check(self, sample: Sample) -> ScorerResult:
        if not (texts := references(sample)):
            return NO_TEXT
        score = min(self.against_all(text_in(without_echo(sample)), texts), 1.0)
        passed = reaches(score, self.threshold)
        reason = None if passed else f"{score:.3f} is under the threshold of {self.threshold:g}"
        return ScorerResult(score, passed, reason)

    def against_all(self, output: str, texts: list[str]) -> float:
        return max([self.against(output, text) for text in texts])

    def against(self, output: str, reference: str) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class BLEUScore(_Similarity):
    """Sentence BLEU with sacrebleu's defaults, from 0 to 1.

    Args:
        max_n: The length of the longest runs of words that are compared.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    max_n: int = 4
    threshold: float = 0.3
    name: str = "bleu"

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_int("max_n", self.max_n, 16)

    def against_all(self, output: str, texts: list[str]) -> float:
        tokens, others = mteval_tokens(output), [mteval_tokens(text) for text in texts]
        logs: list[float] = []
        misses = 0
        for n in range(1, min(self.max_n, len(tokens)) + 1):
            allowed = reduce(operator.or_, (ngrams(other, n) for other in others))
            matches = shared(ngrams(tokens, n), allowed)
            if not matches and n == 1:
                break
            misses += not matches  # each order with no match counts as half of the one before
            logs.append(math.log((matches or 0.5**misses) / (len(tokens) - n + 1)))
        if not logs:
            return 0.0
        nearest = min(map(len, others), key=lambda size: (abs(size - len(tokens)), size))
        return math.exp(min(0.0, 1 - nearest / len(tokens)) + sum(logs) / len(logs))


@dataclass(frozen=True)
class ROUGEScore(_Similarity):
    """The F1 of shared words (`rouge-1`), word pairs (`rouge-2`) or words in order (`rouge-l`).

    Args:
        variant: `"rouge-1"`, `"rouge-2"` or `"rouge-l"`.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    variant: str = "rouge-1"
    threshold: float = 0.3
    name: str = "rouge"

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = str(self.variant).lower().removeprefix("rouge").lstrip("-_")
        if kind not in _ROUGE_VARIANTS:
            raise UsageError(f"variant must be rouge-1, rouge-2 or rouge-l, not {self.variant!r}.")
        object.__setattr__(self, "variant", f"rouge-{kind}")

    def against(self, output: str, reference: str) -> float:
        given, wanted = words(output), words(reference)
        if self.variant == "rouge-l":
            _check_size(len(given), len(wanted), "words")
            return f_score(LCSseq.similarity(given, wanted), len(given), len(wanted))
        a, b = (ngrams(tokens, int(self.variant[-1])) for tokens in (given, wanted))
        return f_score(shared(a, b), a.total(), b.total())


@dataclass(frozen=True)
class ChrF(_Similarity):
    """chrF with sacrebleu's defaults, from 0 to 1: runs of up to six characters, recall first.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    threshold: float = 0.5
    name: str = "chrf"

    def against(self, output: str, reference: str) -> float:
        given, wanted = ("".join(composed(text).split()) for text in (output, reference))
        orders = range(1, min(6, len(given), len(wanted)) + 1)
        matches = [(shared(ngrams(given, n), ngrams(wanted, n)), n - 1) for n in orders]
        if not matches or not matches[0][0]:
            return 0.0
        precision = sum(found / (len(given) - less) for found, less in matches) / len(orders)
        recall = sum(found / (len(wanted) - less) for found, less in matches) / len(orders)
        return 5 * precision * recall / (4 * precision + recall)


@dataclass(frozen=True)
class TokenF1(_Similarity):
    """The F1 of shared words, without case, punctuation or English articles, as for SQuAD.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    threshold: float = 0.5
    name: str = "token_f1"

    def against(self, output: str, reference: str) -> float:
        given, wanted = _answer_words(output), _answer_words(reference)
        # The answer "A" to a multiple choice is not an article.
        dropped = _ARTICLES if set(wanted) - _ARTICLES else frozenset()
        a, b = (Counter(word for word in found if word not in dropped) for found in (given, wanted))
        return f_score(shared(a, b), a.total(), b.total())


@dataclass(frozen=True)
class LevenshteinDistance(_Similarity):
    """1 less the share of characters that must be edited, in any letter case.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    threshold: float = 0.7
    name: str = "levenshtein"

    def against(self, output: str, reference: str) -> float:
        _check_size(len(output), len(reference), "characters")
        a, b = composed(output).strip().lower(), composed(reference).strip().lower()
        return Levenshtein.normalized_similarity(a, b)


def _answer_words(text: str) -> list[str]:
    """Return the words without punctuation, but for a number's sign and point."""
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|(?<=-)[$€£¥₹](?=\d)", "", plain_digits(text))
    pieces = re.split(r"((?<![\w.-])-\d+(?:\.\d+)?|(?<![\w.,])\d+\.\d+)", text)
    return [*pieces[1::2], *words(" ".join(pieces[::2]).translate(_NO_PUNCTUATION))]


def _check_size(a: int, b: int, unit: str) -> None:
    if a * b > MAX_PRODUCT:
        raise UsageError(f"texts of {a} and {b} {unit} are too long to align; use rouge-2 or chrf")
