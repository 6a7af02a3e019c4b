"""Rows from DataFrames, without importing the libraries that make them."""

from collections.abc import Iterator
from typing import Any

from tallymark.core.errors import DatasetError
from tallymark.core.values import plain

_CHUNK = 10_000


def is_frame(value: Any) -> bool:
    """Tell whether a value is a pandas or polars DataFrame."""
    return hasattr(value, "columns") and (hasattr(value, "iloc") or hasattr(value, "iter_rows"))


def frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict, without its missing values."""
    if hasattr(frame, "iter_rows"):
        yield from map(plain, frame.iter_rows(named=True))
        return
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise DatasetError(f"The DataFrame has two columns of one name among {names}. Rename one.")
    # pandas turns a column of whole numbers with a gap in it into floats.
    gapped = {
        n for n, c in frame.items() if c.dtype.kind == "f" and c.hasnans and not (c % 1).any()
    }
    whole = [position for position, name in enumerate(frame.columns) if name in gapped]
    for start in range(0, len(frame), _CHUNK):
        chunk = frame.iloc[start : start + _CHUNK]
        rows, missing = chunk.to_numpy(object).tolist(), chunk.isna().to_numpy().tolist()
        for row, gaps in zip(rows, missing, strict=True):
            if all(gaps):
                continue
            values = [None if gap else plain(value) for value, gap in zip(row, gaps, strict=True)]
            for position in whole:
                if (number := values[position]) is not None:
                    values[position] = int(number)
            yield dict(zip(names, values, strict=True))
