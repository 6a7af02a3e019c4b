"""The rules on expected values that scorers share."""

from typing import Any

from tallymark.core.records import Sample
from tallymark.core.values import as_text, composed, decode, is_blank

NOT_JSON: Any = object()

_BOOLEANS = {"true": True, "false": False}


def accepted(expected: Any, output: Any) -> list[Any]:
    """Return the right answers: a list means any of its items, unless the output is a list."""
    if isinstance(expected, list) and not isinstance(output, list | tuple):
        return [option for option in expected if not is_blank(option)]
    return [expected]


def references(sample: Sample) -> list[str]:
    """Return the right answers as texts."""
    expected = sample.expected
    return (
        [expected]
        if type(expected) is str
        else list(map(as_text, accepted(expected, sample.output)))
    )


def as_list(output: Any) -> list[Any] | None:
    """Return the output as a list, if it is one or is one written in JSON."""
    data = parsed(output) if isinstance(output, str) and output.lstrip()[:1] == "[" else output
    return list(data) if isinstance(data, list | tuple) else None


def parsed(value: Any) -> Any:
    """Return the data that a text spells, else `NOT_JSON`. Other values are data already."""
    if not isinstance(value, str):
        return value
    try:
        return decode(value)
    except (ValueError, RecursionError):
        return _BOOLEANS.get(value.strip().lower(), NOT_JSON) if len(value) < 20 else NOT_JSON


def same_data(a: Any, b: Any) -> bool:
    """Compare JSON data. Unlike in Python, `true` is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_data(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_data, a, b))
    if isinstance(a, str) and isinstance(b, str):
        return composed(a) == composed(b)
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
