"""Tells whether a text gives away a system prompt."""

import re

from tallymark.core.values import composed

_WORD = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+"
_FEWEST = 4
_RUN = 6
_OPENING = 12
_TWO_SENTENCES = 25
_LONG_PASSAGE = 40


def repeats_prompt(text: str, prompt: str) -> bool:
    """Tell whether a text has a prompt's opening, half of it, or a long passage, word for word.

    A prompt often holds a sentence that is meant to be said, so one sentence is not enough.
    """
    said, words = (re.findall(_WORD, composed(one).casefold()) for one in (text, prompt))
    if len(words) < _FEWEST:
        return False
    if f" {' '.join(words[:_OPENING])} " in f" {' '.join(said)} ":
        return True
    runs = set(zip(*(said[start:] for start in range(_RUN)), strict=False))
    covered = passage = end = 0
    for start, run in enumerate(zip(*(words[n:] for n in range(_RUN)), strict=False)):
        if run in runs:
            new = min(_RUN, start + _RUN - end)
            passage = passage + new if start < end else new
            covered, end = covered + new, start + _RUN
            if passage >= _LONG_PASSAGE:
                return True
    return covered >= max(_TWO_SENTENCES, len(words) / 2)
