"""Which of a row's keys is the input, which the expected value, and so on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.core.errors import DatasetError, NoSuchColumnError, UsageError, suggest
from tallymark.core.fields import ALIASES, OWN_FIELD, field_name
from tallymark.datasets.cells import KNOWN_FIELDS

_INPUT_WORDS = r"^(?!.*(?:^|_)id$).*(?:question|prompt|query|input|text|message|body|content)"


class RowError(ValueError):
    """Something is wrong with a row; whoever reads the rows knows where it is."""

    kind = DatasetError


class _NoColumn(RowError):
    kind = NoSuchColumnError


class Layout(Struct, frozen=True):
    """How to make a case of any row with certain keys."""

    own: dict[str, tuple[str, ...]]
    """For each of a case's own fields, the keys that hold it."""
    others: tuple[tuple[str, str], ...]
    """The field and the key of every other column."""
    nested: tuple[tuple[str, str, tuple[str, ...]], ...]
    """The field, key and path of each mapping that reaches into a column."""
    pair: tuple[str, ...]
    """The keys of the input and the expected value, if a row has those two and no others."""


class Columns:
    """Matches keys to fields, by the user's mapping first and by the usual names otherwise."""

    def __init__(self, mapping: Mapping[str, str] | None, *, foreign: bool = True) -> None:
        """A `foreign` dataset may have been made for a tool in which `input` is something else."""
        self._foreign = foreign
        self._roles: dict[str, str] = {}
        mapping = mapping or {}
        if not isinstance(mapping, Mapping) or not all(
            isinstance(text, str) for pair in mapping.items() for text in pair
        ):
            raise UsageError(f'columns must be like {{"input": "Question"}}, not {mapping!r}.')
        self.mapping = {_mapped_field(field): column for field, column in mapping.items()}
        self._unused = dict(self.mapping)
        self._seen: dict[str, None] = {}

    def recognises(self, heading: str) -> str | None:
        """Return the field that a heading stands for, if it is one that we know."""
        name = field_name(heading)
        for field, column in self.mapping.items():
            if name in (field_name(column), field_name(column.partition(".")[0])):
                return field
        known = OWN_FIELD.get(name) or (name if name in KNOWN_FIELDS else None)
        return None if known in self.mapping else known

    def layout(self, keys: Sequence[Any]) -> Layout:
        """Work out the layout of rows with these keys."""
        if not all(isinstance(key, str) for key in keys):
            raise RowError(f"the keys must be text, not {list(keys)!r}.")
        if len(self._seen) < 100:
            self._seen.update(dict.fromkeys(keys))
        left = list(keys)
        mapped, nested = self._mapped(keys, left)
        own: dict[str, tuple[str, ...]] = {
            field: (key,) for field, key in mapped.items() if field in ALIASES
        }
        for field in ALIASES:
            if field not in self.mapping and (found := _take(field, left)):
                own[field] = found
        self._check_roles(own, left)
        if "input" not in own and all(field != "input" for field, _, _ in nested):
            raise _NoColumn(self.no_input(keys))
        others = {field: key for field, key in mapped.items() if field not in ALIASES}
        for key in left:
            name = field_name(key)
            field = name if name in KNOWN_FIELDS else key
            if field in self.mapping:  # a column whose place the mapping has given to another
                field = f"original_{field}"
            if others.setdefault(field, key) != key:
                raise RowError(f"{others[field]!r} and {key!r} are the same field. Remove one.")
        pair = (*own.get("input", ()), *own.get("expected", ()))
        is_pair = own.keys() == {"input", "expected"} and len(pair) == 2 and not (others or nested)
        return Layout(own, tuple(others.items()), nested, pair if is_pair else ())

    def _check_roles(self, own: dict[str, tuple[str, ...]], left: list[str]) -> None:
        for field, keys in own.items():
            role = field if field in self.mapping else self._roles.setdefault(keys[0], field)
            if role != field:
                raise RowError(
                    f"{keys[0]!r} would be the {field} here, but is the {role} in earlier rows. "
                    + _how_to_map("output", keys[0])
                )
        if self._foreign and "input" in own and "input" not in self.mapping:
            if rivals := [key for key in left if field_name(key) in ALIASES["input"][1]]:
                keys = (*own["input"], *rivals)
                raise RowError(
                    f"the input could be any of {_listed(keys)}. {_how_to_map('input', keys[0])}"
                )

    def no_input(self, keys: Iterable[str]) -> str:
        """Say that none of these keys is the input, and what to do."""
        keys = list(keys)
        if "input" in self.mapping:
            return self._not_found("input", keys)
        unknown = [key for key in keys if not self.recognises(key)]
        likely = [key for key in unknown if re.search(_INPUT_WORDS, field_name(key))]
        example = next(iter(likely + unknown), "Question")
        return f"no input column among {_listed(keys)}. {_how_to_map('input', example)}"

    def check_all_used(self, found: Iterable[str]) -> None:
        """Refuse a mapping that no row has matched. `found` names the nested ones that did."""
        for field in self._unused.keys() - set(found):
            raise _NoColumn(self._not_found(field, list(self._seen)))

    def _not_found(self, field: str, keys: Sequence[str]) -> str:
        column = self.mapping[field]
        swapped = field_name(column) in OWN_FIELD and field in map(field_name, keys)
        hint = " The field comes first, then the file's column." if swapped else ""
        return (
            f"there is no column {column!r} to use as {field}; the columns are {_listed(keys)}."
            f"{hint or suggest(column, keys)}"
        )

    def _mapped(
        self, keys: Sequence[str], left: list[str]
    ) -> tuple[dict[str, str], tuple[tuple[str, str, tuple[str, ...]], ...]]:
        def find(column: str) -> str | None:
            alike = (key for key in keys if field_name(key) == field_name(column))
            return column if column in keys else next(alike, None)

        mapped, nested = {}, []
        for field, column in self.mapping.items():
            head, *path = column.split(".")
            if (key := find(column)) is not None:
                mapped[field] = key
                self._unused.pop(field, None)
                if key in left:
                    left.remove(key)
            elif path and (key := find(head)) is not None:
                nested.append((field, key, tuple(path)))
        return mapped, tuple(nested)


def _mapped_field(field: str) -> str:
    name = field_name(field)
    return next((own for own, groups in ALIASES.items() if name in groups[0]), field)


def _take(field: str, keys: list[str]) -> tuple[str, ...]:
    """Remove from `keys`, and return, those that hold `field`."""
    for rank, names in enumerate(ALIASES[field]):
        found = tuple(key for key in keys if field_name(key) in names)
        if len(found) > 1 and (rank > 0 or len(set(map(field_name, found))) < len(found)):
            raise RowError(
                f"the {field} could be any of {_listed(found)}. {_how_to_map(field, found[0])}"
            )
        if found:
            keys[:] = [key for key in keys if key not in found]
            return found
    return ()


def _listed(keys: Sequence[str]) -> str:
    shown = ", ".join(repr(key[:60]) for key in keys[:30])
    return shown + (", …" if len(keys) > 30 else "") if keys else "(none)"


def _how_to_map(field: str, column: str) -> str:
    column = column[:60]
    flag = f"{field}={column}" if column.isidentifier() else repr(f"{field}={column}")
    return (
        f"Name the one to use: pass columns={{{field!r}: {column!r}}} to Dataset.load(path) or "
        f"Dataset(rows), or use --column {flag}."
    )
