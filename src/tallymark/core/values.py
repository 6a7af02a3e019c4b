"""Users' values as JSON data and as text."""

from typing import Any
from unicodedata import normalize

import msgspec

MAX_NESTING = 100

_SCALARS = frozenset({str, bool, type(None)})


def _unwrap(value: Any) -> Any:
    """Find the data inside an object that JSON has no notation for."""
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):  # numpy arrays and scalars
        return value.tolist()
    if hasattr(value, "isoformat"):  # pandas timestamps
        return value.isoformat()
    for builtin in (str, int, float):
        if isinstance(value, builtin):
            return builtin(value)
    if hasattr(value, "keys") and hasattr(value, "items"):
        return dict(value.items())
    raise TypeError(f"this {type(value).__name__} is not a JSON value")


_encoder = msgspec.json.Encoder(enc_hook=_unwrap)
decode = msgspec.json.Decoder().decode
encode_sorted = msgspec.json.Encoder(order="sorted").encode


def encode(value: Any) -> bytes:
    """Return `value` as JSON. Raises `TypeError` for an object that holds no JSON data."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        import json

        data = msgspec.to_builtins(value, enc_hook=_unwrap)
        return encodable(json.dumps(data, ensure_ascii=False).replace("\0", "")).encode()


def encodable(text: str) -> str:
    """Replace the halves of a surrogate pair that a cut-off reply can end in."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def too_deep(value: Any) -> bool:
    """Tell whether lists and dicts nest past `MAX_NESTING`, as a cycle does."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def is_opaque(value: Any) -> bool:
    """Tell whether an object has neither data nor text to show: only an address in memory."""
    kind: Any = type(value)
    if kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__:
        return False
    try:
        encode(value)
    except (TypeError, ValueError, RecursionError):
        return True
    return False


def plain(value: Any) -> Any:
    """Return a copy of `value` made of JSON types only. What has no JSON form becomes text."""
    if type(value) in _SCALARS:
        return value
    if is_opaque(value):
        raise TypeError(
            f"this {type(value).__name__} object has no text or data to go by; "
            "return its text, or give it an .output"
        )
    if too_deep(value):
        raise ValueError(f"the value is nested more than {MAX_NESTING} levels deep")
    return _plain(value)


def _plain(value: Any) -> Any:
    try:
        return decode(encode(value))
    except (TypeError, ValueError, RecursionError):
        if isinstance(value, dict):
            return {str(key): _plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [_plain(item) for item in value]
        return f"<{type(value).__name__}>" if is_opaque(value) else str(value)


def data_only(value: Any) -> Any:
    """Return JSON data. An object that has none gives its type, as its repr could hold a key."""

    def data_or_type(item: Any) -> Any:
        try:
            return _unwrap(item)
        except TypeError:
            return f"<{type(item).__name__}>"

    return msgspec.to_builtins(value, enc_hook=data_or_type, str_keys=True)


def is_plain(value: Any) -> bool:
    """Tell whether a value is made of JSON types only."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return type(value) in _SCALARS or type(value) in (int, float)


def fresh(value: Any) -> Any:
    """Return a value that users' code may change without touching the original."""
    if type(value) is dict:
        return {key: fresh(item) for key, item in value.items()}
    if type(value) is list:
        return [fresh(item) for item in value]
    return value


def as_text(value: Any) -> str:
    """Return text as it is, `None` as no text, and any other value as JSON."""
    if type(value) is str:
        return value
    data = plain(value)
    if data is None or isinstance(data, str):
        return data or ""
    return msgspec.json.format(encode(data), indent=0).decode()


def composed(text: str) -> str:
    """Spell accents and spaces one way, so that texts which look equal are equal."""
    return text if text.isascii() else normalize("NFC", text).replace("\xa0", " ")


def is_blank(value: Any) -> bool:
    """Tell whether a value stands for "not given". `0` and `False` do not."""
    return value is None or (isinstance(value, str) and not value.strip())


def is_empty(expected: Any) -> bool:
    """Tell whether an expected value has nothing in it to compare with."""
    if isinstance(expected, list | tuple):
        return all(map(is_blank, expected))
    return is_blank(expected) or (isinstance(expected, dict) and not expected)


def shorten(text: str, limit: int = 80) -> str:
    """Keep the start and the end of a long text: an answer is often in the last line."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 3]} … {text[-tail:]}"


def quoted(value: Any, limit: int = 80) -> str:
    """Show a value inside a sentence."""
    if isinstance(value, str):
        return repr(shorten(value, limit))
    if is_opaque(value):
        return f"a {type(value).__name__} object"
    return shorten(as_text(value) or "null", limit)


def name_of(function: Any) -> str:
    """Return what a function, a partial one or a callable object is called."""
    named = getattr(function, "func", function)
    return getattr(named, "__name__", None) or type(named).__name__


def count(number: int, noun: str) -> str:
    """Return "1 case" or "2 cases"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def rounded(share: float, digits: int) -> str:
    """Round a number from 0 to 1, adding digits until "nearly all" does not read as "all"."""
    while round(share, digits) in (0, 1) and 0 < share < 1 and digits < 9:
        digits += 1
    return f"{share:.{digits}f}"


def percent(share: float, decimals: int = 0) -> str:
    """Return a share as a percentage, which is 0% or 100% only if it is exactly that."""
    text = rounded(share, 2 + decimals)
    return f"{float(text) * 100:.{len(text) - 4}f}%"
