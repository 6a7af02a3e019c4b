"""Words, in scripts with spaces and without."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from tallymark.core.values import composed

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u30fc"
_ASCII_SEPARATORS = str.maketrans({chr(c): " " for c in range(128) if not chr(c).isalnum()})


@cache
def unicode_pattern(text: str) -> Any:
    """Compile a pattern that names scripts or categories of Unicode."""
    import regex  # `re` knows no scripts, and its \w breaks Hindi words at their vowels

    return regex.compile(text, regex.V1)


def words(text: str) -> list[str]:
    """Return a text's words in lower case. Where a script has no spaces, each character is one."""
    if text.isascii():
        return text.lower().translate(_ASCII_SEPARATORS).split()
    letter = r"[\p{L}\p{N}\p{M}]"
    pattern = unicode_pattern(
        rf"[[{UNSPACED}]&&{letter}]\p{{M}}*|[{letter}--[{UNSPACED}\ufe0f]]+|\p{{Emoji_Presentation}}"
    )
    found: list[str] = pattern.findall(composed(text).lower())
    return found


def mteval_tokens(text: str) -> list[str]:
    """Split as the script mteval-v13a does, the standard for BLEU; then split unspaced scripts."""
    text = text.rstrip().replace("<skipped>", "").replace("-\n", "")
    if "&" in text:
        for entity, character in (("quot", '"'), ("amp", "&"), ("lt", "<"), ("gt", ">")):
            text = text.replace(f"&{entity};", character)
    if not text.isascii():
        unspaced = unicode_pattern(rf"([{UNSPACED}\u3000-\u303f\uff00-\uff65]\p{{M}}*)")
        text = " ".join(unspaced.split(composed(text)))
    text = " ".join(_SYMBOL.split(f" {text} "))
    # A point or a comma stands alone, unless it is between digits.
    text = _MARK_AFTER.sub(lambda found: f"{found[1]} {found[2]} ", text)
    text = _MARK_BEFORE.sub(lambda found: f" {found[1]} {found[2]}", text)
    return _DASH.sub(" - ", text).split()


_SYMBOL = re.compile(r"""([!"#$%&()*+/:;<=>?@\[\\\]^_`{|}~])""")
_MARK_AFTER = re.compile(r"([^0-9])([.,])")
_MARK_BEFORE = re.compile(r"([.,])([^0-9])")
_DASH = re.compile(r"-(?<=[0-9]-)")


def ngrams(items: Sequence[str], n: int) -> Counter[Any]:
    """Count the runs of `n` items."""
    return Counter(items if n == 1 else zip(*(items[start:] for start in range(n)), strict=False))


def shared(a: Counter[Any], b: Counter[Any]) -> int:
    """Return how many items two bags have in common."""
    return sum(min(a[key], b[key]) for key in a.keys() & b.keys())


def f_score(common: float, given: float, wanted: float) -> float:
    """Return the harmonic mean of precision and recall."""
    return 2 * common / (given + wanted) if common else 0.0
