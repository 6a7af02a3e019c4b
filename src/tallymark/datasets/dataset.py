"""The dataset that users load, filter and save."""

import codecs
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import signature
from itertools import islice
from typing import Any, Self, overload

from tallymark.core.errors import DatasetError, UsageError, suggest
from tallymark.core.files import PathLike
from tallymark.core.kinds import Rows
from tallymark.core.records import Case
from tallymark.core.run import PUBLISHED, UNNAMED_DATASETS, DatasetInfo, published
from tallymark.core.values import count, encode, quoted
from tallymark.datasets.cases import Source, read_cases
from tallymark.datasets.frames import frame_rows, is_frame
from tallymark.datasets.layout import Columns
from tallymark.datasets.snapshot import Snapshot, take_snapshot

Item = dict[str, Any]
ColumnMap = Mapping[str, str] | None

FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".json": "json",
    **dict.fromkeys((".csv", ".txt"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}


class Dataset:
    """A list of cases, each with an `input`. They are checked when they are read, and never change.

    `Dataset.load` reads a file. Iterating gives each case as a dict.

    Args:
        items: Dicts, in a list or any other iterable; or a DataFrame.
        columns: The items' own names for fields, as in `{"input": "Question"}`.
        name: A name by which runs of this dataset belong together, even as its cases change.

    Example:
        >>> cases = Dataset([{"input": "a", "tags": ["short"]}, {"input": "bb"}])
        >>> len(cases.filter(tags=["short"]))
        1
    """

    dropped: Mapping[str, int] = {}
    """After `from_traces`, how many traces gave no case, by reason."""
    version: int | None = None
    """The version that it has on the team server, if it came from there."""
    _selection: str | None = None
    _identity: str | None = None

    def __init__(self, items: Rows, *, columns: ColumnMap = None, name: str | None = None) -> None:
        """Take dicts from a list or any other iterable, or the rows of a DataFrame."""
        if is_frame(items):
            source = Source(name or UNNAMED_DATASETS[1], enumerate(frame_rows(items), 1), "row")
        elif isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping):
            source = Source(name or UNNAMED_DATASETS[0], enumerate(items, 1), "item")
        else:
            raise DatasetError(
                "A dataset is a path, a list of dicts, a DataFrame or a Dataset, "
                f"not {quoted(items)}."
            )
        self._read(source, Columns(columns, foreign=is_frame(items)), source.name)

    def _read(self, source: Source, columns: Columns, name: str) -> Self:
        self.name = name
        self._snapshot = take_snapshot(source, read_cases(source, columns))
        return self

    @classmethod
    def load(
        cls,
        path: PathLike,
        columns: ColumnMap = None,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
        format: str | None = None,
    ) -> Self:
        """Read a dataset from a JSONL, JSON, CSV, TSV or Excel file.

        Args:
            path: The file's path, or `"platform:NAME"` for a dataset on the team server.
            columns: Maps a field to the file's name for it, as in `{"input": "Question"}`. A dotted
                name such as `"reply.text"` reads a value inside an object.
            encoding: The file's text encoding; by default, it is detected.
            sheet: The name of the workbook sheet to read.
            format: `"jsonl"`, `"json"`, `"csv"`, `"tsv"` or `"xlsx"`; by default, it is taken from
                the file's extension.

        Returns:
            The dataset, with every case checked.

        Raises:
            DatasetError: If the file is missing, unreadable, malformed or has no cases.
        """
        if isinstance(path, str) and path.startswith(PUBLISHED):
            if columns or encoding or sheet or format:
                raise UsageError(f"{path} is not a file, so it has no columns to map, or format.")
            return cls.from_platform(*published(path))
        name = os.path.expanduser(path)
        mapping = Columns(columns)
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {encoding!r}; try utf-8 or cp1252.") from None
        try:
            os.stat(name)
            source = _open(name, format or _format(name), mapping, encoding, sheet)
            dataset = cls.__new__(cls)._read(source, mapping, name)
            dataset._identity = _path_in_project(name) + (f"#{sheet}" if sheet else "")
        except FileNotFoundError:
            raise DatasetError(f"There is no dataset file {name}.{_nearest_file(name)}") from None
        except OSError as error:
            raise DatasetError(f"Could not read {name}: {error.strerror}.") from None
        if not dataset:
            raise DatasetError(f"{name} holds no cases. Add at least one.")
        return dataset

    @classmethod
    def from_list(cls, items: Iterable[Mapping[str, Any]], columns: ColumnMap = None) -> Self:
        """Take a list of dicts."""
        return cls(items, columns=columns)

    @classmethod
    def from_jsonl(cls, path: PathLike, columns: ColumnMap = None) -> Self:
        """Read a file as JSONL, whatever its name."""
        return cls.load(path, columns, format="jsonl")

    @classmethod
    def from_csv(cls, path: PathLike, columns: ColumnMap = None) -> Self:
        """Read a file as CSV, whatever its name."""
        return cls.load(path, columns, format="csv")

    @classmethod
    def from_traces(cls, filter: str = "all", **options: Any) -> Self:
        """Make cases of stored traces: `all`, `favorites`, `noted`, `guardrail` or `failed` ones.

        The options are `agent`, `since_hours`, `limit`, `trace_ids`, `mark_output_as_expected`,
        `dedup_by`, `include_experiments`, `recorded` and `db`.
        """
        from tallymark.datasets.curation import curate

        for name in options.keys() - (known := signature(curate).parameters.keys() - {"dropped"}):
            raise UsageError(f"from_traces has no option {name!r}.{suggest(name, known)}")
        dropped = Counter[str]()
        dataset = cls(curate(dropped, filter, **options), name="traces")
        dataset.dropped = dict(dropped)
        return dataset

    @classmethod
    def from_platform(cls, name: str, version: int | None = None) -> Self:
        """Fetch a dataset from the team server: one version, or the newest."""
        from tallymark.remote.datasets import fetch_cases

        number, items = fetch_cases(name, version)
        dataset = cls(items, name=name)
        dataset.version = number
        return dataset

    def publish(self, name: str) -> Self:
        """Share the cases as the next version of `name`, and return them as that version.

        If the newest version has these very cases, no other is made.
        """
        from tallymark.remote.datasets import publish_cases

        shared = type(self).__new__(type(self))
        shared._snapshot = self._snapshot
        shared.name, shared.version = name, publish_cases(name, self)
        return shared

    @property
    def info(self) -> DatasetInfo:
        """What a run records of this dataset."""
        fingerprint = self._snapshot.fingerprint
        return DatasetInfo(
            self.name, len(self), fingerprint, self.version, self._selection, self._identity
        )

    def cases(self, order: Iterable[int] | None = None) -> Iterator[Case]:
        """Stream the cases, each with its identity; or those at the positions in `order`."""
        return iter(self._snapshot) if order is None else self._snapshot.picked(order)

    def filter(
        self, where: Callable[[Item], Any] | None = None, *, tags: str | Iterable[str] | None = None
    ) -> Self:
        """Select the cases that match a condition, a set of tags, or both.

        Args:
            where: A function that takes a case as a dict, and returns true to keep it.
            tags: One tag or several. A case must have at least one of them.

        Returns:
            A new dataset of the matching cases, in their original order.
        """
        if where is not None and not callable(where):
            raise UsageError(f"To filter by tag, write filter(tags={where!r}).")
        wanted = None if tags is None else {tags} if isinstance(tags, str) else set(tags)
        chosen = (
            case
            for case in self.cases()
            if (wanted is None or not wanted.isdisjoint(case.tags))
            and (where is None or where(case.to_item()))
        )
        return self._subset(chosen, f"tagged {', '.join(sorted(wanted))}" if wanted else "filtered")

    def sample(self, n: int, seed: int = 0) -> Self:
        """Select cases at random.

        Args:
            n: How many cases to keep. If the dataset has fewer, all are kept.
            seed: The random seed. The same seed always selects the same cases.

        Returns:
            A new dataset of the selected cases, in their original order.
        """
        import random

        if not isinstance(n, int) or n < 0:
            raise UsageError(f"n must be a whole number, 0 or more, not {n!r}.")
        chosen = set(random.Random(seed).sample(range(len(self)), min(n, len(self))))
        cases = (case for index, case in enumerate(self.cases()) if index in chosen)
        return self._subset(cases, f"a sample of {n}")

    @property
    def tags(self) -> list[str]:
        """Every tag in use, sorted."""
        return sorted({tag for case in self.cases() for tag in case.tags})

    def save(self, path: PathLike) -> None:
        """Write the cases to a file that `Dataset.load` can read back.

        Args:
            path: The file to write. Its extension sets the format: `.jsonl`, `.json`, `.csv` or
                `.tsv`.

        Raises:
            UsageError: If the extension is not a supported one.
        """
        from tallymark.datasets import saving

        match FORMATS.get(os.path.splitext(path)[1].lower()):
            case "jsonl":
                self.to_jsonl(path)
            case "json":
                saving.write_json(path, self)
            case "csv":
                self.to_csv(path)
            case "tsv":
                saving.write_table(path, self, "\t")
            case _:
                raise UsageError(f"Cannot save {path}: name it .jsonl, .json, .csv or .tsv.")

    def to_jsonl(self, path: PathLike, *, append: bool = False) -> None:
        """Write one case on each line."""
        from tallymark.datasets import saving

        saving.write_jsonl(path, self, append)

    def to_csv(self, path: PathLike) -> None:
        """Write a CSV file that loads back as the same cases."""
        from tallymark.datasets import saving

        saving.write_table(path, self, ",")

    def _subset(self, cases: Iterable[Case], how: str) -> Self:
        subset = type(self).__new__(type(self))
        subset.name, subset._snapshot = self.name, Snapshot(map(encode, cases))
        subset.version, subset._selection = self.version, self._selection
        subset._identity = self.info.key
        if len(subset) < len(self):
            subset._selection = ", ".join(filter(None, (self._selection, how)))
        return subset

    def __iter__(self) -> Iterator[Item]:
        return map(Case.to_item, self._snapshot)

    def __len__(self) -> int:
        return self._snapshot.size

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> Item | Self:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._snapshot.at(chosen).to_item()
        if chosen.step < 0:
            raise UsageError("A dataset keeps its order; slice it with a positive step.")
        cases = islice(self.cases(), chosen.start, chosen.stop, chosen.step)
        return self._subset(cases, f"cases {chosen.start + 1} to {chosen.stop}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dataset):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return len(self)

    def __getstate__(self) -> dict[str, Any]:
        """A snapshot may be an open file, so its cases travel in its place."""
        return vars(self) | {"_snapshot": list(self.cases())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _snapshot=Snapshot(map(encode, state["_snapshot"])))

    def __repr__(self) -> str:
        return f"<Dataset {self.info.label!r}: {count(len(self), 'case')}>"


def as_dataset(dataset: Any) -> Dataset:
    """Accept whatever `evaluate()` takes as its dataset."""
    if isinstance(dataset, Dataset):
        return dataset
    return Dataset.load(dataset) if isinstance(dataset, str | os.PathLike) else Dataset(dataset)


def _path_in_project(path: str) -> str:
    """Return a file's path relative to its git repository, so that it is equal in every clone.

    Outside a repository, return its absolute real path.
    """
    path = folder = os.path.realpath(path)
    while folder != (folder := os.path.dirname(folder)):
        if os.path.exists(os.path.join(folder, ".git")):
            return os.path.relpath(path, folder).replace(os.sep, "/")
    return path


def _format(path: str) -> str:
    if os.path.isdir(path):
        raise DatasetError(f"{path} is a folder. Name the dataset file inside it.")
    return FORMATS.get(os.path.splitext(path)[1].lower(), "")


def _open(
    path: str, format: str, columns: Columns, encoding: str | None, sheet: str | None
) -> Source:
    if sheet is not None and format != "xlsx":
        raise UsageError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    if format in ("jsonl", "json"):
        from tallymark.datasets.json_files import read_document, read_lines

        return Source(path, (read_lines if format == "jsonl" else read_document)(path, encoding))
    if format in ("csv", "tsv"):
        from tallymark.datasets.csv_files import read_csv

        return read_csv(path, encoding, columns, "," if format == "csv" else "\t")
    if format == "xlsx":
        from tallymark.datasets.workbooks import read_workbook

        return read_workbook(path, sheet, columns)
    raise DatasetError(
        f"{path}: unknown format. Name the file .jsonl, .json, .csv, .tsv or .xlsx, "
        "or pass one of those words as format=."
    )


def _nearest_file(path: str) -> str:
    folder, name = os.path.split(path)
    return suggest(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
