"""Rows from Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tallymark.core.errors import DatasetError, suggest
from tallymark.datasets.cases import Source
from tallymark.datasets.layout import Columns
from tallymark.datasets.tables import HEADER_SEARCH_ROWS, find_header, no_header, table_source
from tallymark.datasets.text import check_whole_file

_UNCALCULATED = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'


def read_workbook(path: str, sheet: str | None, columns: Columns) -> Source:
    """Read the named sheet, or the only visible one that has an input column."""
    kind = path.lower().rpartition(".")[2]
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                parts = (part for part in archive.infolist() if "media/" not in part.filename)
                check_whole_file(path, sum(part.file_size for part in parts))
        with open(path, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise DatasetError(
                f"{path} has no sheet {sheet!r}; its sheets are {workbook.sheet_names}."
                + suggest(sheet, workbook.sheet_names)
            )
        visible = [
            meta.name
            for meta in workbook.sheets_metadata
            if meta.visible == SheetVisibleEnum.Visible and meta.typ == SheetTypeEnum.WorkSheet
        ]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=kind != "ods")
            for name in ([sheet] if sheet else visible)
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DatasetError(
            f"{path} cannot be read as a workbook ({error}). If it is empty, damaged or has a "
            "password, save it again; if it is text, name it .csv."
        ) from None

    _refuse_uncalculated(path)
    heads = {name: list(islice(_rows(s, None), HEADER_SEARCH_ROWS)) for name, s in sheets.items()}
    headers = {name: h for name, head in heads.items() if (h := find_header(head, columns))}
    if len(headers) > 1:
        raise DatasetError(
            f"{path}: the cases could be on any of the sheets {list(headers)}. "
            "Name one with sheet= or --sheet."
        )
    if not headers:
        name = max(heads, key=lambda name: len(heads[name]), default="")
        raise no_header(f"{path}, sheet {name!r}", "row", heads.get(name, []), columns)
    [(name, header)] = headers.items()
    place = f"{path}, sheet {name!r}"
    return table_source(place, "row", header, _unmerged(sheets[name], place, header.number))


def _refuse_uncalculated(path: str) -> None:
    """A formula that a script wrote has no value yet, and would be read as an empty cell."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and b"</f>" in (data := archive.read(name)):
                if found := re.search(_UNCALCULATED, data):
                    raise DatasetError(
                        f"{path}: the formula in cell {found[1].decode()} has never been "
                        "calculated. Open the workbook in a spreadsheet, and save it again."
                    )


def _unmerged(sheet: Any, place: str, header: int) -> Iterator[tuple[int, list[str]]]:
    """Give a cell that is merged down several rows to each of them."""
    below: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= header:
            below.setdefault(top + 1, []).append((column - sheet.start[1], bottom + 1))
    spans: list[tuple[int, int, str]] = []
    for number, row in _rows(sheet, place):
        spans = [span for span in spans if span[1] >= number]
        for column, _, text in spans if any(row) else ():
            row[column] = text
        spans += [(c, last, row[c]) for c, last in below.get(number, ()) if 0 <= c < len(row)]
        yield number, row


def _rows(sheet: Any, place: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells as text. Given the `place` to name, refuse a formula's error."""
    if sheet.start is None:
        return
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True), 1):
        for cell in row:
            if place and isinstance(cell, CellError):
                raise DatasetError(f"{place}, row {number}: a formula gives {cell.value}. Fix it.")
        yield number, [_text(cell) for cell in row]


def _text(cell: Any) -> str:
    """Return what the cell would be in a CSV file, but for its number format."""
    if isinstance(cell, str):
        return cell if "\n" in cell.strip() else cell.strip()
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
