"""The fields whose cells hold more than text: lists and flags."""

import re
from collections.abc import Callable
from typing import Any

from tallymark.core.values import (
    RepeatedKeyError,
    as_text,
    decode_unambiguous,
    plain,
    quoted,
)

JSON_SUFFIX = ":json"

_YES = frozenset({"true", "yes", "y", "x", "1", "1.0"})
_NO = frozenset({"false", "no", "n", "0", "0.0"})


def structure(text: str) -> Any:
    """Read a list or an object, written as JSON or as pandas writes one."""
    try:
        return decode_unambiguous(text)
    except RepeatedKeyError:
        raise
    except (ValueError, RecursionError):
        pass
    import ast

    try:
        # A numpy array is printed without commas, and Python would join its items into one.
        if not re.search(r"""['"]\s+['"]""", text):
            return plain(ast.literal_eval(text))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        pass
    raise ValueError(f'{quoted(text)} is not valid JSON. Write a list as ["a", "b"]')


def _structured(value: Any) -> Any:
    return structure(value.strip()) if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """Read `["a", "b"]`, `[a, b]`, `a, b`, `a; b`, `a | b`, `a -> b`, or a name on each line."""
    if not isinstance(value, str):
        if isinstance(value, set | frozenset):
            return sorted(value, key=str)
        return list(value) if isinstance(value, list | tuple) else [value]
    text = value.strip()
    if text.startswith(("[", "{")):
        if re.search(r"""["'{]""", text) or not text.endswith("]"):
            return _names(structure(text))
        text = text[1:-1]
    return [name for part in re.split(r"[,;|\n→]|->", text) if (name := part.strip())]


def tags(value: Any) -> tuple[str, ...]:
    """Read a case's tags."""
    names = _names(value)
    if any(isinstance(name, dict | list) for name in names):
        raise ValueError(f'{quoted(value)} is not a list of names. Write ["a", "b"]')
    return tuple(dict.fromkeys(text for name in names if (text := as_text(name).strip())))


def _flag(value: Any) -> bool:
    text = as_text(value).strip().lower()
    if text not in _YES and text not in _NO:
        raise ValueError(f"{quoted(value)} is neither true nor false")
    return text in _YES


def passages(text: str) -> Any:
    """Read a cell of context: a list or object if it is written as one, else plain text."""
    if re.match(r"""\[\s*(\]$|["'{])|\{\s*(\}$|["'])""", text):
        try:
            return structure(text)
        except ValueError:
            if re.fullmatch(r"""(?s)\[\s*(["']).*\1\s*,?\s*\]""", text):
                raise
    return text


# How each field is read in any format, as JSON files also hold lists written as text.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "expected_trajectory": _names,
    "actual_trajectory": _names,
    **dict.fromkeys(("forbidden_tools", "relevant_ids", "retrieved_ids"), _names),
    "needs_review": _flag,
    "cost_known": _flag,
    **dict.fromkeys(("conversation", "turns"), _structured),
    **dict.fromkeys(("expected_tool_calls", "expected_tools", "reference_tool_calls"), _names),
    **dict.fromkeys(("tool_calls", "actual_tool_calls", "tools_called"), _names),
}
# Text in these fields is a list only in a table, which has no other way to write one.
PASSAGE_FIELDS = frozenset(
    {"context", "contexts", "retrieval_context", "retrieved_contexts", "reference_contexts"}
)
KNOWN_FIELDS = frozenset({*CONVERTERS, *PASSAGE_FIELDS, "group"})
