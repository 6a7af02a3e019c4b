"""Writes cases to files that load back as the same cases."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from tallymark.core.fields import ALIASES, field_name
from tallymark.core.files import PathLike, append_lines, is_formula, replacing
from tallymark.core.values import as_text, encode
from tallymark.datasets import cells

Items = Iterable[dict[str, Any]]


def write_jsonl(path: PathLike, items: Items, append: bool) -> None:
    """Write one object on each line."""
    if append:
        lines = (encode(item) + b"\n" for item in _unmistakable(items))
        while batch := b"".join(islice(lines, 1000)):
            append_lines(path, batch)
        return
    with replacing(path) as file:
        file.writelines(f"{encode(item).decode()}\n" for item in _unmistakable(items))


def write_json(path: PathLike, items: Items) -> None:
    """Write one list."""
    with replacing(path) as file:
        file.write("[")
        for position, item in enumerate(_unmistakable(items)):
            file.write(f"{',' if position else ''}\n  {as_text(item)}")
        file.write("\n]\n")


def write_table(path: PathLike, items: Items, separator: str) -> None:
    """Write a table. A column that would not load back from plain cells is written as JSON.

    The items are read twice, so they cannot be an iterator.
    """
    typed: dict[str, bool] = {}
    present = Counter[str]()
    for item in _unmistakable(items):
        present.update(item.keys())
        for field, value in item.items():
            typed[field] = typed.get(field, False) or not _survives(field, value)
    # An empty cell of text is an empty text, except in the fields that we know.
    known = {*ALIASES, *cells.KNOWN_FIELDS}
    for field in typed.keys() - known:
        typed[field] |= present[field] < present["input"]
    typed = typed or {"input": False}
    # Without the byte-order mark, Excel garbles every letter outside ASCII.
    with replacing(path, "utf-8-sig") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(_heading(field) if as_json else field for field, as_json in typed.items())
        for item in _unmistakable(items):
            writer.writerow(
                _cell(item[field], as_json) if field in item else ""
                for field, as_json in typed.items()
            )


def _unmistakable(items: Items) -> Iterator[dict[str, Any]]:
    """Add an explicit null for a missing field that an alias such as `reference` would fill."""
    for item in items:
        empty = _at_risk(tuple(item))
        yield item | empty if empty else item


@lru_cache(maxsize=256)
def _at_risk(keys: tuple[str, ...]) -> dict[str, None]:
    names = set(map(field_name, keys))
    return {
        field: None
        for field, ranks in ALIASES.items()
        if field not in keys and any(names.intersection(rank) for rank in ranks)
    }


def _heading(field: str) -> str:
    return f"{' ' if is_formula(field) else ''}{field}{cells.JSON_SUFFIX}"


def _cell(value: Any, as_json: bool) -> str:
    return encode(value).decode() if as_json else as_text(value)


def _survives(field: str, value: Any) -> bool:
    if not field or field != field_name(field) or is_formula(field):
        return False
    if not isinstance(value, str):
        if field in cells.PASSAGE_FIELDS:
            return isinstance(value, list) and all(isinstance(item, str) for item in value)
        return field == "tags" or (field in cells.CONVERTERS and isinstance(value, list | bool))
    if field in cells.PASSAGE_FIELDS:  # a plain cell could be read as a list
        return False
    plain = value == value.strip() and value != field
    return plain and bool(value) and "\0" not in value and not is_formula(value)
