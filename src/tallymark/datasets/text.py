"""Opening a text file whatever it was saved with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from tallymark.core.errors import DatasetError

MAX_ROW_CHARS = 64 * 2**20
MAX_WHOLE_BYTES = 512 * 2**20

_SAMPLE_BYTES = 8 * 2**20
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What spreadsheets save as, around the world.
_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("mac-roman", "gb18030", "big5", "cp932", "cp949"),
)


def check_whole_file(path: str, size: int) -> None:
    """Refuse a file that has to be in memory all at once, and is too large for that."""
    if size > MAX_WHOLE_BYTES:
        raise DatasetError(
            f"{path} has {size >> 20} MB, over the limit of {MAX_WHOLE_BYTES >> 20} MB for its "
            "format. Save it as JSONL or CSV, which are streamed."
        )


def json_encoding(path: str) -> str:
    """Return the encoding of a JSON file, which is always one of Unicode's."""
    import json

    with open(path, "rb") as file:
        return json.detect_encoding(file.read(4))


def table_encoding(path: str) -> str:
    """Return the likeliest encoding of a CSV file."""
    import chardet

    with open(path, "rb") as file:
        guesses = chardet.detect_all(
            file.read(_SAMPLE_BYTES),
            ignore_threshold=True,
            max_bytes=_SAMPLE_BYTES,
            include_encodings=("ascii", *_UNICODE, *_CODE_PAGES),
            compat_names=False,
        )
    # A few signs such as "£" fit many code pages about as well, and this is the commonest.
    best = max(
        guesses, key=lambda guess: guess["confidence"] * (1 + (guess["encoding"] == "cp1252"))
    )
    encoding = best["encoding"]
    if encoding in ("ascii", None):
        return "utf-8"
    if encoding not in _UNICODE:
        logging.getLogger("tallymark").warning(
            "%s is not Unicode and was read as %s. If its letters look wrong, save it as UTF-8, "
            "or name its encoding with encoding= or --encoding.",
            *(path, encoding),
        )
    return str(encoding)


@contextmanager
def opened(path: str, encoding: str) -> Iterator[TextIO]:
    """Open a file with its line ends as they are. A byte that does not decode names its line."""
    try:
        with open(path, encoding=encoding, newline="") as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError:
        with open(path, encoding=encoding, errors="replace") as file:
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        raise DatasetError(
            f"{path}, line {line}: this is not {encoding} text. Save the file as UTF-8, "
            "or name its encoding with encoding= or --encoding."
        ) from None


def lines(file: TextIO, path: str) -> Iterator[str]:
    """Yield a file's lines, refusing one that is too long before it is all in memory."""
    number = 0
    while line := file.readline(MAX_ROW_CHARS + 1):
        number += 1
        if len(line) > MAX_ROW_CHARS:
            raise DatasetError(
                f"{path}, line {number}: longer than the limit of {MAX_ROW_CHARS} characters. "
                "Put one case on each line, and keep large attachments in files of their own."
            )
        yield line
