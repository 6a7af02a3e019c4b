"""A folder of dataset files that are known by their names alone, and their cases to review."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from tallymark.core.errors import NotFoundError, UsageError
from tallymark.core.fields import ALIASES, field_name
from tallymark.core.files import replacing
from tallymark.core.settings import shared_name
from tallymark.core.values import decode, encode, is_empty
from tallymark.datasets import cells
from tallymark.datasets.dataset import FORMATS

_MARK = "needs_review"
_EXPECTED = ALIASES["expected"][0] + ALIASES["expected"][1]


class Waiting(Struct, frozen=True):
    """A line whose case needs review. Its `key` is a hash of that line."""

    line: int
    key: str
    row: dict[str, Any]


class Folder:
    """No name reaches a file outside it: not by its parts, and not through a link."""

    editing = threading.Lock()
    """Held by whoever changes a file."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)

    def names(self) -> list[str]:
        """Return the names of the dataset files, sorted."""
        found = []
        for name in sorted(os.listdir(self.path) if os.path.isdir(self.path) else ()):
            with suppress(UsageError):
                self.existing(name)
                found.append(name)
        return found

    def file(self, name: str) -> str:
        """Return the path of a file, which need not be there yet."""
        path = os.path.realpath(os.path.join(self.path, shared_name("dataset file", name)))
        if os.path.dirname(path) != self.path:
            raise UsageError(f"{name} leads out of the folder of datasets.")
        if os.path.splitext(name)[1].lower() not in FORMATS:
            raise UsageError(f"{name} is not named like a dataset; end it in .jsonl.")
        return path

    def existing(self, name: str) -> str:
        """Return the path of a file that must be there."""
        if not os.path.isfile(path := self.file(name)):
            raise NotFoundError(f"The folder of datasets has no file {name}.")
        return path

    def waiting(self, name: str) -> Iterator[Waiting]:
        """Yield the cases of a JSONL file that need review."""
        if FORMATS[os.path.splitext(self.file(name))[1].lower()] == "jsonl":
            with open(self.existing(name), "rb") as file:
                yield from filter(None, map(_waiting, enumerate(file, 1)))

    def review(self, name: str, key: str, expected: Callable[[Waiting], Any] | None) -> None:
        """Approve a case with the value that `expected` gives, or drop it. Other lines stay."""
        path = self.existing(name)
        with self.editing:
            before = state_of(path)
            found = next((one for one in self.waiting(name) if one.key == key), None)
            if found is None:
                raise NotFoundError("That case has been reviewed or edited meanwhile.")
            line = encode(_approved(found.row, expected(found))) + b"\n" if expected else b""
            with replacing(path) as draft:
                with open(path, "rb") as file:
                    for number, old in enumerate(file, 1):
                        draft.buffer.write(line if number == found.line else old)
                if state_of(path) != before:
                    raise UsageError(f"Another program is writing to {name}. Try again.")


def _waiting(numbered: tuple[int, bytes]) -> Waiting | None:
    number, line = numbered
    if b"eview" not in line and b"EVIEW" not in line:
        return None
    with suppress(ValueError, RecursionError):  # loading the file says what is wrong with it
        row = decode(line.decode("utf-8-sig"))
        marks = [v for k, v in row.items() if field_name(k) == _MARK] if type(row) is dict else []
        if any(map(cells.CONVERTERS[_MARK], filter(None, marks))):
            return Waiting(number, blake2b(line, digest_size=8).hexdigest(), row)
    return None


def _approved(row: dict[str, Any], expected: Any) -> dict[str, Any]:
    kept = {key: v for key, v in row.items() if field_name(key) not in (_MARK, "observed_output")}
    old = [key for key in kept if field_name(key) in _EXPECTED]
    if is_empty(expected):  # for scorers that need none
        return {key: value for key, value in kept.items() if key not in old}
    return kept | dict.fromkeys(old or ["expected_output"], expected)


def state_of(path: str) -> tuple[int, int]:
    """Return a file's size and modification time, which show whether it has changed."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
