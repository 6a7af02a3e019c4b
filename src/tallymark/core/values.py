"""Users' values as JSON data and as text."""

import re
import sys
from collections import deque
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Literal
from unicodedata import normalize

import msgspec

MAX_NESTING = 100

_SCALARS = frozenset({str, bool, type(None)})
_NO_DATA = (TypeError, ValueError)
_LONG_RUN_OF_MARKS = r"((?:[^\w\s\x00-\x7f]|[\uff9e\uff9f]){64})"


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
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, deque):
        return list(value)
    if type(value).__name__ == "CompletedProcess" and not value.returncode:
        return value.stdout.decode() if isinstance(value.stdout, bytes) else value.stdout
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


def encode_each(values: Sequence[Any]) -> list[bytes]:
    """Return `encode` of each value."""
    try:
        return list(map(_encoder.encode, values))
    except UnicodeEncodeError:
        return list(map(encode, values))


class RepeatedKeyError(ValueError):
    """A JSON object gives one key two values. Programs differ on which of them counts."""


def each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make an object of its pairs, as the `object_pairs_hook` of the `json` module."""
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if repr(found[key]) != repr(value):
            raise RepeatedKeyError(f"the key {shorten(key)!r} is there twice, with two values")
    return found


def decode_unambiguous(text: str) -> Any:
    """Decode JSON that people or models wrote. Raises `RepeatedKeyError` for a repeated key."""
    data = decode(text)
    # A key that was dropped takes its quotes with it, so the slower parser is seldom needed.
    if _encoder.encode(data).count(b'"') != text.count('"') or "\\u0022" in text:
        import json

        json.loads(text, object_pairs_hook=each_key_once)
    return data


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


def _data_or_text(value: Any) -> Any:
    """Return an object's data, else the text that its class defines.

    A repr is neither. It can hold the question, or a key, beside the answer.
    """
    try:
        return _unwrap(value)
    except _NO_DATA:
        kind: Any = type(value)
        if kind.__str__ in (object.__str__, kind.__repr__) or hasattr(value, "model_dump"):
            raise TypeError(
                f"this {kind.__name__} object has no text or data to go by; "
                "return its text, or give it an .output"
            ) from None
        return str(value)


def _data_text_or_type(value: Any) -> Any:
    try:
        return _data_or_text(value)
    except TypeError:
        return f"<{type(value).__name__}>"


def is_opaque(value: Any) -> bool:
    """Tell whether an object has neither data nor a text of its own."""
    try:
        msgspec.to_builtins(value, enc_hook=_data_or_text, str_keys=True)
    except RecursionError:
        return False  # `plain` says what is wrong with it
    except _NO_DATA:
        is_record = hasattr(value, "__dataclass_fields__") or hasattr(value, "__struct_fields__")
        return not (is_record or isinstance(value, dict | list | tuple | set | SimpleNamespace))
    return False


def plain(value: Any, *, strict: bool = False) -> Any:
    """Return a copy of `value` made of JSON types only.

    An object with neither data nor text raises `TypeError`. One that is inside the value becomes
    the name of its type, unless `strict` is set.
    """
    if type(value) in _SCALARS:
        return value
    try:
        try:
            data = decode(encode(value))
        except _NO_DATA:
            hook = _data_or_text if strict or is_opaque(value) else _data_text_or_type
            data = decode(encode(msgspec.to_builtins(_mended(value), enc_hook=hook)))
        if not too_deep(data):
            return data
    except RecursionError:
        pass
    raise ValueError(f"the value holds itself, or is nested more than {MAX_NESTING} levels deep")


def _mended(value: Any) -> Any:
    """Return a value whose keys are all text, and whose texts can all be encoded."""
    if isinstance(value, dict):
        return {encodable(str(key)): _mended(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_mended, value))
    return encodable(value) if type(value) is str else value


def data_only(value: Any) -> Any:
    """Return JSON data. An object that has none gives its type, as its text could hold a key."""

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


def map_texts(value: Any, change: Callable[[str], Any], *, keys: bool = True) -> Any:
    """Return JSON data with each text in it changed, and each key too unless told otherwise."""
    if isinstance(value, dict):
        pairs = value.items()
        return {change(k) if keys else k: map_texts(v, change, keys=keys) for k, v in pairs}
    if isinstance(value, list | tuple):
        return [map_texts(item, change, keys=keys) for item in value]
    return change(value) if isinstance(value, str) else value


def as_text(value: Any) -> str:
    """Return text as it is, `None` as no text, and any other value as JSON."""
    if type(value) is str:
        return value
    data = plain(value)
    if data is None or isinstance(data, str):
        return data or ""
    return msgspec.json.format(encode(data), indent=0).decode()


def all_text(data: Any) -> str:
    """Return all the texts in some data."""
    texts: list[str] = []
    map_texts(data, texts.append, keys=False)
    return "\n".join(texts) if texts else as_text(data)


def composed(text: str) -> str:
    """Spell accents and spaces one way, so that texts which look equal are equal."""
    return text if text.isascii() else normalised("NFC", text).replace("\xa0", " ")


def normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Normalise Unicode in linear time: sorting an endless run of accents would be quadratic."""
    if len(text) < 500:
        return normalize(form, text)
    return "".join(normalize(form, piece) for piece in re.split(_LONG_RUN_OF_MARKS, text))


def is_blank(value: Any) -> bool:
    """Tell whether a value stands for "not given". `0` and `False` do not."""
    return value is None or (isinstance(value, str) and not value.strip())


def is_empty(expected: Any) -> bool:
    """Tell whether an expected value stands for "not given". `[]` and `{}` are values."""
    if isinstance(expected, list | tuple):
        return bool(expected) and all(map(is_blank, expected))
    return is_blank(expected)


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


def for_stdout(text: str) -> str:
    """Return a text that `print` can write, whatever the encoding of the standard output."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, stand_in in (("→", "->"), ("…", "...")):
        if sign in text and not sign.encode(encoding, "ignore"):
            text = text.replace(sign, stand_in)
    return text.encode(encoding, "backslashreplace").decode(encoding)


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


def part(value: Any, *names: str) -> Any:
    """Return the first of these keys or attributes that is there and is not `None`."""
    for name in names:
        found = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if found is not None:
            return found
    return None
