"""Rows from JSON and JSONL files."""

import json
import os
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

from tallymark.core.errors import DatasetError
from tallymark.core.fields import OWN_FIELD, field_name
from tallymark.core.values import (
    MAX_NESTING,
    RepeatedKeyError,
    decode_unambiguous,
    each_key_once,
    plain,
)
from tallymark.datasets.text import check_whole_file, json_encoding, lines, opened

Rows = Iterator[tuple[int, Any]]

_BETWEEN = re.compile(r"[\s,]*")
_HINTS = {
    "```": "Remove the Markdown code fence.",
    "//": "JSON has no comments; remove this line.",
    "#": "JSON has no comments; remove this line.",
    "{'": "JSON needs double quotes; write the file with json.dumps, not str.",
}


def read_lines(path: str, encoding: str | None) -> Rows:
    """Stream a file with one object on each line."""
    encoding = encoding or json_encoding(path)
    with opened(path, encoding) as file:
        first = True
        for number, line in enumerate(lines(file, path), 1):
            try:
                row = decode_unambiguous(line)
            except (ValueError, RecursionError):
                # Files that were joined keep their byte-order marks.
                if not (line := line.strip().lstrip("\ufeff")):
                    continue
                if first and line[0] in "[{" and line[-1] in "[{,":
                    yield from read_document(path, encoding)
                    return
                row = _parse(line, path, number)
            if first and type(row) is list and row and isinstance(row[0], dict):
                yield from read_document(path, encoding)
                return
            first = False
            yield number, row


def read_document(path: str, encoding: str | None) -> Rows:
    """Read a list of objects, an object that holds such a list, or objects one after another."""
    check_whole_file(path, os.path.getsize(path))
    with opened(path, encoding or json_encoding(path)) as file:
        text = file.read().replace("\r\n", "\n").replace("\r", "\n")
    start = _skip(text, 0)
    in_list = text.startswith("[", start)
    values = _values(text, start + in_list, path, in_list)
    if in_list:
        yield from values
        return
    head = list(islice(values, 2))
    if len(head) == 1 and _is_columns(head[0][1]):
        raise DatasetError(
            f"{path}: this has a list for each column. Write an object for each case, "
            'as DataFrame.to_json(orient="records") does; for a single case, put it in a list.'
        )
    if len(head) == 1 and (inner := _wrapped_list(head[0][1], path)) is not None:
        # The list is parsed once more, in place, so that each case has its own line number.
        key = re.escape(json.dumps(inner, ensure_ascii=False))
        places = [found.end() for found in re.finditer(rf"{key}\s*:\s*\[", text)]
        rows = head[0][1][inner]
        numbers = (n for n, _ in _values(text, places[0], path, True)) if len(places) == 1 else ()
        yield from ((n, row) for row, n in zip(rows, chain(numbers, repeat(1)), strict=False))
    else:
        yield from chain(head, values)


def _has_input(row: dict[str, Any]) -> bool:
    """Tell whether a row has an input, under any of its usual names."""
    return any(OWN_FIELD.get(field_name(key)) == "input" for key in row)


def _is_columns(document: Any) -> bool:
    """Tell `{"input": ["a", "b"], "expected": ["x", "y"]}` from one case."""
    if not isinstance(document, dict) or not _has_input(document):
        return False
    sizes = {len(value) if isinstance(value, list | dict) else 0 for value in document.values()}
    return len(document) > 1 and len(sizes) == 1 and 0 not in sizes


def _wrapped_list(document: Any, path: str) -> str | None:
    """Return the key of the cases in `{"name": ..., "cases": [...]}`."""
    if not isinstance(document, dict):
        return None
    keys = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if any(field_name(key) == "input" for key in document):
        return None
    holding_cases = [key for key in keys if _has_input(document[key][0])]
    if not holding_cases and _has_input(document):
        return None
    keys = holding_cases or keys
    if len(keys) > 1:
        raise DatasetError(
            f"{path}: the cases could be under any of {', '.join(map(repr, keys))}. "
            "Save one of those lists as a file of its own."
        )
    return keys[0] if keys else None


def _values(text: str, position: int, path: str, in_list: bool) -> Rows:
    """Yield consecutive values, each with the line that it starts on."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None, object_pairs_hook=each_key_once)
    line, counted = 1, 0
    while (position := _skip(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_list and text[position] == "]":
            if text[position + 1 :].strip():
                raise DatasetError(
                    f"{path}, line {line}: more text follows the list of cases. Keep one list, "
                    'of objects such as {"input": "...", "expected": "..."}.'
                )
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise _broken(error, path, line, 0) from None
        yield line, value
    if in_list:
        raise DatasetError(f"{path}, line {line}: the list never ends. Is the file cut off?")


def _skip(text: str, position: int) -> int:
    found = _BETWEEN.match(text, position)
    return found.end() if found else position


def _parse(line: str, path: str, number: int) -> Any:
    """Read what the strict decoder refuses: Python writes NaN and halves of surrogate pairs."""
    try:
        return plain(json.loads(line.removesuffix(","), object_pairs_hook=each_key_once))
    except (ValueError, RecursionError) as error:
        raise _broken(error, path, number, number - 1) from None


def _broken(error: Exception, path: str, line: int, lines_before: int) -> DatasetError:
    if isinstance(error, RepeatedKeyError):
        return DatasetError(f"{path}, line {line}: {error}. Keep one of them.")
    if not isinstance(error, json.JSONDecodeError):
        cause = str(error) if isinstance(error, ValueError) else f"nested past {MAX_NESTING} levels"
        return DatasetError(f"{path}, line {line}: {cause}. Simplify this case.")
    text = error.doc[error.doc.rfind("\n", 0, error.pos) + 1 :][:200].lstrip()
    hint = next((hint for start, hint in _HINTS.items() if text.startswith(start)), None)
    if error.doc[: error.pos].rstrip().endswith(",") and error.doc[error.pos :][:1] in ("}", "]"):
        hint = "Remove the comma before this bracket."
    return DatasetError(
        f"{path}, line {lines_before + error.lineno}, column {error.colno}: not valid JSON "
        f"({error.msg.removesuffix(' at')}). "
        + (hint or 'Each case is one object, such as {"input": "...", "expected": "..."}.')
    )
