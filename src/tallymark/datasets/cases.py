"""Checks rows and makes cases of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from tallymark.core.errors import DatasetError
from tallymark.core.records import Case
from tallymark.core.values import MAX_NESTING, as_text, is_blank, is_empty, quoted, too_deep
from tallymark.datasets import cells
from tallymark.datasets.layout import Columns, Layout, RowError

_MAX_LAYOUTS = 1000


class Source(Struct):
    """Numbered rows, and how to name their place in a message."""

    name: str
    rows: Iterable[tuple[int, Any]]
    unit: str = "line"
    passages: Callable[[str], Any] | None = None
    """Set for a table: reads a cell of context."""
    typed: set[str] = set()
    """The columns of a table that hold JSON. Their values are final."""

    def error(
        self, number: int, message: str, kind: type[DatasetError] = DatasetError
    ) -> DatasetError:
        """Return an error about one row."""
        return kind(f"{self.name}, {self.unit} {number}: {message}")


def read_cases(source: Source, columns: Columns) -> Iterator[tuple[int, Case]]:
    """Yield each row's number and case. A case that gives no `id` has an empty one."""
    layouts: dict[tuple[Any, ...], Layout] = {}
    reached: set[str] = set()
    number = 0
    for number, row in source.rows:
        try:
            if type(row) is not dict and not isinstance(row, Mapping):
                raise RowError(
                    f'a case must be an object such as {{"input": "..."}}, not {quoted(row)}.'
                )
            keys = tuple(row)
            if (layout := layouts.get(keys)) is None:
                if len(layouts) == _MAX_LAYOUTS:
                    layouts.clear()
                layout = layouts[keys] = columns.layout(keys)
            yield number, _case(row, layout, source, reached)
        except RowError as error:
            raise source.error(number, str(error), error.kind) from None
    try:
        if number:
            columns.check_all_used(reached)
    except RowError as error:
        raise error.kind(f"{source.name}: {error}") from None


def _case(row: Mapping[str, Any], layout: Layout, source: Source, reached: set[str]) -> Case:
    if layout.pair:  # most rows have two texts and nothing else, which need no more checks
        input, expected = row[layout.pair[0]], row[layout.pair[1]]
        if type(input) is type(expected) is str and input and expected.strip():
            return Case("", input, expected)
    values = {}
    for field, keys in layout.own.items():
        values[field] = row[keys[0]] if len(keys) == 1 else _agreed(field, row, keys)
    for field, key in layout.others:
        values[field] = row[key]
    if source.passages is not None:
        _read_cells(values, layout, source.passages, source.typed)
    for field, key, path in layout.nested:
        values[field] = _dig(row[key], path)
        if values[field] is not None:
            reached.add(field)

    input, expected = values.pop("input"), values.pop("expected", None)
    if input is None:
        raise RowError("the input is empty. Fill it in, or remove this case.")
    if type(input) is list and layout.own.get("input") == ("messages",) and _answered(input):
        raise RowError(
            "'messages' ends with the assistant's answer, which the agent would see. Move that "
            "to 'expected'; or, if it is meant, name the field 'input'."
        )
    expected = None if is_empty(expected) else expected
    is_flat = type(input) is str and expected is None and not values
    if not is_flat and too_deep([input, expected, *values.values()]):
        raise RowError(f"nested more than {MAX_NESTING} levels deep. Flatten this case.")

    tags: tuple[str, ...] = ()
    fields = {}
    for field, value in values.items():
        try:
            if field == "tags":
                tags = () if value is None else cells.tags(value)
            elif field == "output":
                if value is not None:
                    fields[field] = value
            elif field != "id" and field not in cells.KNOWN_FIELDS:
                fields[field] = value
            elif not is_blank(value):
                convert = cells.CONVERTERS.get(field)
                fields[field] = convert(value) if convert else value
        except ValueError as error:
            raise RowError(f"in {field!r}, {error}.") from None
    return Case(_id(fields["id"]) if "id" in fields else "", input, expected, tags, fields)


def _read_cells(
    values: dict[str, Any], layout: Layout, passages: Callable[[str], Any], typed: set[str]
) -> None:
    """A table has no way to leave a value out, or to write a list, other than as text."""
    for field in ("input", "output"):
        if values.get(field) == "" and layout.own[field][0] not in typed:
            values[field] = None
    for field, key in layout.others:
        if field in cells.PASSAGE_FIELDS and key not in typed and values[field]:
            try:
                values[field] = passages(values[field])
            except ValueError as error:
                raise RowError(f"in {field!r}, {error}.") from None


def _answered(messages: list[Any]) -> bool:
    return any(isinstance(last, dict) and last.get("role") == "assistant" for last in messages[-1:])


def _agreed(field: str, row: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    given = [row[key] for key in keys if not is_blank(row[key])]
    if any(value != given[0] for value in given):
        raise RowError(
            f"{' and '.join(map(repr, keys))} differ, and each is the {field}. Keep one."
        )
    return given[0] if given else None


def _dig(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            value = cells.structure(value)
        except ValueError as error:
            raise RowError(f"{error}.") from None
    for step in path:
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _id(value: Any) -> str:
    text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    is_unfit = isinstance(value, dict | list) or value in (math.inf, -math.inf)
    if is_unfit or not text.isprintable() or len(text) > 500:
        raise RowError(f"the id must be a number or one short line of text, not {quoted(value)}.")
    return text
