"""Rows from CSV and TSV files."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from tallymark.core.errors import DatasetError
from tallymark.datasets.cases import Source
from tallymark.datasets.layout import Columns
from tallymark.datasets.tables import HEADER_SEARCH_ROWS, find_header, no_header, table_source
from tallymark.datasets.text import MAX_ROW_CHARS, lines, opened, table_encoding

_SEPARATORS = ",;\t|"


def read_csv(path: str, encoding: str | None, columns: Columns, likeliest: str) -> Source:
    """Stream a delimited file. Its separator is the one under which it has the best header."""
    encoding = encoding or table_encoding(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    with opened(path, encoding) as file:
        head = list(islice(lines(file, path), HEADER_SEARCH_ROWS))
    if head and head[0].startswith("```"):
        raise DatasetError(f"{path}, line 1: remove the Markdown code fence around the table.")
    tables = {separator: _probe(head, separator) for separator in likeliest + _SEPARATORS}
    # Under another separator, the lines inside a quoted cell look like rows.
    starts = {number for number, _ in tables[likeliest]}
    found = {s: find_header(table, columns) for s, table in tables.items()}
    headers = {s: h for s, h in found.items() if h and h.number in starts}
    if not headers:
        widest = max(tables.values(), key=_usual_width)
        raise no_header(path, "line", widest, columns)
    separator = min(headers, key=lambda s: (headers[s].rank[1] == 1, headers[s].number))
    header = headers[separator]
    return table_source(path, "line", header, _rows(path, encoding, separator, header.number))


def _probe(head: list[str], separator: str) -> list[tuple[int, list[str]]]:
    rows = []
    reader, number = csv.reader(head, delimiter=separator, skipinitialspace=True), 1
    with suppress(csv.Error):
        for row in reader:
            rows.append((number, row))
            number = reader.line_num + 1
    return rows


def _usual_width(table: list[tuple[int, list[str]]]) -> int:
    widths = sorted(len(row) for _, row in table if row)
    return widths[len(widths) // 2] if widths else 0


def _rows(path: str, encoding: str, separator: str, header: int) -> Iterator[tuple[int, list[str]]]:
    record: list[str] = []

    def remembered(source: Iterable[str]) -> Iterator[str]:
        for line in source:
            record.append(line)
            yield line

    with opened(path, encoding) as file:
        body = remembered(islice(lines(file, path), header, None))
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
        number = header + 1
        try:
            for row in reader:
                trimmed = [cell.strip() for cell in row]
                if trimmed != row:
                    trimmed = _trim_unquoted(row, "".join(record))
                if len(record) > 1 and separator == "\t" and _whole_rows(record, len(row)):
                    raise csv.Error("it takes in the rows below it")
                yield number, trimmed
                number += len(record)
                record.clear()
        except csv.Error as error:
            raise DatasetError(
                f"{path}, line {number}: a quoted cell does not end properly ({error}). A cell "
                'that starts with " must end with ", and have each " inside it written twice.'
            ) from None


def _whole_rows(record: list[str], width: int) -> bool:
    """Many TSV files use no quoting, so a cell that starts with a quote need not end with one."""
    return width > 1 and all(line.count("\t") == width - 1 for line in record)


def _trim_unquoted(row: list[str], record: str) -> list[str]:
    """Spaces around a cell are layout, unless they are inside its quotes."""
    return [
        cell
        if cell.strip() not in ("", cell) and '"{}"'.format(cell.replace('"', '""')) in record
        else cell.strip()
        for cell in row
    ]
