"""Finds a phrase in a text as whole words and whole numbers."""

import re
from collections.abc import Iterable

from tallymark.core.values import composed

_REACH = 48
"""How many characters on each side of a match can decide what its numbers are."""
_JOINED_BEFORE = r"(?:[^\W_]_+|\b(?:non|un)-)$"
_JOINED_AFTER = r"_+[^\W_]|'t\b"
_WORD = r"(?<![\\a-z])(?!(?<=\d)e[-+]?(?:\d|$))[^\W\d_²³¹¼-¾⁴-⁹⅐-⅞万萬亿億]+"
_ASCII_WORD = re.compile("[a-z0-9]+")
_ENDINGS_AFTER_APOSTROPHE = ("s", "t", "d", "m", "ll", "re", "ve")


def has_phrase(texts: Iterable[str], phrase: str, *, anywhere: bool) -> bool:
    """Tell whether any of the texts has a phrase, in any letter case and spacing."""
    if not anywhere:
        texts, phrase = map(_without_markup, texts), _without_markup(phrase).strip() or phrase
    wanted = _folded(phrase)
    if wanted == "a" and not anywhere:  # the choice "A" is not the article
        texts = (re.sub(r"\ba (?=\w)", "", text) for text in texts)
    for text in map(_folded, texts):
        start = text.find(wanted)
        while start >= 0:
            end = start + len(wanted)
            before, after = text[max(0, start - _REACH) : start], text[end : end + _REACH]
            if anywhere or _stands_alone(before, wanted, after):
                return True
            # A match that starts later in the same word cannot stand alone either.
            word = _ASCII_WORD.match(text, start)
            start = text.find(wanted, word.end() if word else start + 1)
    return False


def _without_markup(text: str) -> str:
    """Leave out Markdown's marks around words, and the commas that group a number's digits."""
    if "*" in text or "`" in text:
        text = re.sub(r"(?<![a-zA-Z\d)*])(\*\*|`)([^*`\n]{1,200})\1", r"\2", text)
    return re.sub(r",(?<=\d,)(?=\d{3}(?!\d))", "", text) if "," in text else text


def _folded(text: str) -> str:
    if not text.isascii():
        from tallymark.scorers.numerals import plain_digits

        text = plain_digits(composed(text)).replace("\u2019", "'")
    return " ".join(text.casefold().split())


def _stands_alone(before: str, phrase: str, after: str) -> bool:
    first, last = phrase[:1], phrase[-1:]
    if _is_in_word(first):
        if _is_in_word(before[-1:]) or re.search(_JOINED_BEFORE, before[-5:]):
            return False
        if phrase in _ENDINGS_AFTER_APOSTROPHE and re.search(r"\w'$", before[-2:]):
            return False
    if _is_in_word(last):
        # A unit may touch its number, as in "30kg", and a time its date.
        is_unit = last.isdecimal() and re.match(r"[^\W\d_]++(?!\d)|t\d\d:", after)
        if (_is_in_word(after[:1]) and not is_unit) or re.match(_JOINED_AFTER, after):
            return False
        if len(phrase) <= 2 and phrase.isalpha() and re.match(r"[+#]|-(?![\w-])", after):
            return False  # the grade "A-" is not "A", nor is the language "C++" "C"
    return not (before or after) or _keeps_its_numbers(before, phrase, after)


def _keeps_its_numbers(before: str, phrase: str, after: str) -> bool:
    """Tell whether the text around a phrase leaves its numbers as they are: 5 is not in "-5.2"."""
    if not re.search(r"\d", phrase[:2] + phrase[-2:]):
        return True
    from tallymark.scorers.numerals import read_numbers

    # Words make no number part of another: 1969 is in "July 20, 1969".
    before, phrase, after = (re.sub(_WORD, "x", text) for text in (before, phrase, after))
    own, earlier = read_numbers(phrase), len(read_numbers(before))
    return read_numbers(before + phrase + after)[earlier : earlier + len(own)] == own


def _is_in_word(character: str) -> bool:
    """Tell a letter, digit or accent of a script that marks the ends of its words with spaces."""
    if character.isascii():
        return character.isalnum()
    from tallymark.scorers.words import UNSPACED, unicode_pattern

    # Korean has spaces, but its particles are written on to the word before them.
    letter = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}\p{{Hangul}}\ufe0f]]"
    return bool(unicode_pattern(letter).match(character))
