"""Where two texts differ, word by word."""

import re
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from tallymark.core.values import shorten

Piece = tuple[str, bool]
"""Some text, and whether the other side lacks it."""

_MOST_WORDS = 20_000
_FEW_WORDS = 12
_LEAST_LIKENESS = 0.3
_AROUND = 40
_GAP = " … "
# Chinese and Japanese have no spaces, so there each character is a word.
_WORD = re.compile(r"\s*(?:[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S)|\s+")


def word_diff(left: str, right: str) -> tuple[list[Piece], list[Piece]]:
    """Split both texts into pieces, marking the words that differ.

    Long texts with little in common are left unmarked, since nearly every word would be marked.
    """
    unmarked = [(left, False)], [(right, False)]
    if left == right or len(left) + len(right) > 50 * _MOST_WORDS:
        return unmarked
    ours, theirs = _WORD.findall(left), _WORD.findall(right)
    longest = max(len(ours), len(theirs))
    if longest > _MOST_WORDS:
        return unmarked
    edits = Levenshtein.opcodes(ours, theirs)
    shared = sum(edit.src_end - edit.src_start for edit in edits if edit.tag == "equal")
    if longest > _FEW_WORDS and shared < _LEAST_LIKENESS * longest:
        return unmarked
    return (
        _joined([(ours[e.src_start : e.src_end], e.tag != "equal") for e in edits]),
        _joined([(theirs[e.dest_start : e.dest_end], e.tag != "equal") for e in edits]),
    )


def short_diff(left: str, right: str, limit: int) -> tuple[list[Piece], list[Piece]]:
    """Return about `limit` characters of each text, keeping its differences and its end."""
    if len(left) + len(right) > 20 * limit:
        start = max(0, int(Prefix.similarity(left, right)) - limit)
        spare = max(0, int(Postfix.similarity(left[start:], right[start:])) - limit)
        left, right = (
            _GAP * bool(start)
            + shorten(text[start : len(text) - spare], 6 * limit)
            + _GAP * bool(spare)
            for text in (left, right)
        )
    ours, theirs = word_diff(left, right)
    return _excerpt(ours, limit), _excerpt(theirs, limit)


def _excerpt(pieces: Sequence[Piece], limit: int) -> list[Piece]:
    if sum(len(text) for text, _ in pieces) <= limit:
        return list(pieces)
    if len(pieces) > 1:
        pieces = [
            (text if marked else _around(text, place > 0, place < len(pieces) - 1), marked)
            for place, (text, marked) in enumerate(pieces)
        ]
    if sum(len(text) for text, _ in pieces) <= limit:
        return list(pieces)
    tail = _take([(text[::-1], marked) for text, marked in reversed(pieces)], limit // 2)
    return [*_take(pieces, limit // 2), (_GAP, False), *((t[::-1], m) for t, m in reversed(tail))]


def _joined(runs: list[tuple[list[str], bool]]) -> list[Piece]:
    pieces: list[Piece] = []
    for words, marked in runs:
        text = "".join(words)
        if pieces and pieces[-1][1] == marked:
            pieces[-1] = (pieces[-1][0] + text, marked)
        elif text:
            pieces.append((text, marked))
    return pieces


def _around(text: str, follows_mark: bool, precedes_mark: bool) -> str:
    if len(text) <= 2 * _AROUND + len(_GAP):
        return text
    return text[: _AROUND * follows_mark] + _GAP + (text[-_AROUND:] if precedes_mark else "")


def _take(pieces: Sequence[Piece], room: int) -> list[Piece]:
    taken = []
    for text, marked in pieces:
        if room <= 0:
            break
        taken.append((text[:room], marked))
        room -= len(text)
    return taken
