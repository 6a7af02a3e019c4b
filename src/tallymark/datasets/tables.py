"""Finds the header of a table, and makes rows of what is under it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from tallymark.core.errors import DatasetError, NoSuchColumnError
from tallymark.core.fields import field_name
from tallymark.core.values import decode_unambiguous, quoted
from tallymark.datasets import cells
from tallymark.datasets.cases import Source
from tallymark.datasets.layout import Columns

Table = Iterable[tuple[int, Sequence[str]]]

_LONGEST_HEADING = 2000
HEADER_SEARCH_ROWS = 50

# DeepEval's CSV files, known by these columns, join the passages of a context with "|".
_PIPE_WRITERS = ({"actual_output", "retrieval_context"}, {"scenario", "turns"})
_OTHER_SEPARATOR = (
    "this row is one cell, and may use another separator than the header. Use the header's; "
    "if the row is only an input, end it with a separator."
)


class Header(Struct, frozen=True):
    """The row that names a table's columns."""

    number: int
    headings: Sequence[str]
    rank: tuple[int, int]
    """How many of the headings we know, and how many there are."""


def find_header(head: Table, columns: Columns) -> Header | None:
    """Return the likeliest header among a table's first rows."""
    best, widest, after_gap = None, 0, False
    for number, row in head:
        filled = [cell.strip().removesuffix(cells.JSON_SUFFIX) for cell in row if cell.strip()]
        short = [cell for cell in filled if len(cell) <= _LONGEST_HEADING]
        known = {field for cell in short if (field := columns.recognises(cell))}
        # A row of known column names that is no wider than the rows above may be a case.
        # Taking it as the header would drop those rows, so more evidence is required.
        apart = after_gap or (len(known) > 1 and "input" in map(field_name, short))
        stands_out = len(filled) > widest or (apart and (len(known) > 1 or widest == 1))
        if "input" in known and stands_out:
            header = Header(number, row, (len(known), len(filled)))
            if best is None or header.rank[0] > best.rank[0]:
                best = header
        widest, after_gap = max(widest, len(filled)), not filled
    return best


def no_header(name: str, unit: str, head: Table, columns: Columns) -> DatasetError:
    """Return the error for a table in which no row names an input column."""
    rows = [(n, [cell.strip() for cell in row if cell.strip()]) for n, row in head]
    number, headings = max(rows, key=lambda row: len(row[1]), default=(0, []))
    if not headings:
        return DatasetError(
            f"{name} is empty. It needs a header, such as input,expected, and rows."
        )
    return NoSuchColumnError(f"{name}, {unit} {number}: {columns.no_input(headings)}")


def table_source(name: str, unit: str, header: Header, table: Table) -> Source:
    """Return the rows under a header as dicts. Their cells stay text."""
    names = {field_name(heading) for heading in header.headings}
    piped = any(signature <= names for signature in _PIPE_WRITERS)

    def passages(text: str) -> Any:
        value = cells.passages(text)
        return text.split("|") if piped and value is text else value

    typed = [h.strip() for h in header.headings if h.strip().endswith(cells.JSON_SUFFIX)]
    source = Source(name, (), unit, passages, {h.removesuffix(cells.JSON_SUFFIX) for h in typed})
    source.rows = _rows(source, header, table)
    return source


def _rows(source: Source, header: Header, table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
    keys: dict[str, int] = {}
    headings = [cell.strip() for cell in header.headings]
    for position, heading in enumerate(headings):
        key = heading.removesuffix(cells.JSON_SUFFIX)
        if key == heading and not (key := field_name(heading)):
            continue
        if keys.setdefault(key, position) != position:
            raise source.error(header.number, f"two columns are named {heading!r}. Rename one.")
    first, width = min(keys.values()), len(header.headings)
    # Values left of the first name are row numbers, as pandas writes them.
    unnamed = sorted(set(range(first, width)) - set(keys.values()))

    for number, row in table:
        if number <= header.number or not any(row) or row == headings:
            continue
        if len(row) < width:
            if len(row) == 1 and re.search("[;,\t]", row[0]):
                raise source.error(number, _OTHER_SEPARATOR)
            row = [*row, *[""] * (width - len(row))]
        if unnamed or len(row) > width:
            _refuse_strays(source, number, row, (*unnamed, *range(width, len(row))))
        values: dict[str, Any] = {key: row[position] for key, position in keys.items()}
        for key in source.typed:
            try:
                if values[key]:
                    values[key] = decode_unambiguous(values[key])
                else:
                    del values[key]
            except (ValueError, RecursionError) as error:
                message = f"{key + cells.JSON_SUFFIX!r} must hold JSON ({error})."
                raise source.error(number, message) from None
        yield number, values


def _refuse_strays(source: Source, number: int, row: Sequence[str], places: Iterable[int]) -> None:
    for position in places:
        if row[position]:
            raise source.error(
                number,
                f"{quoted(row[position])} is in column {position + 1}, which has no name. Name "
                "that column; or, if a cell holds the separator, put that cell in double quotes.",
            )
