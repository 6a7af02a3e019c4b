"""A private, unchanging copy of a dataset's cases, on disk once it is large."""

import threading
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from io import BytesIO
from itertools import accumulate
from typing import IO, Any

import msgspec

from tallymark.core.records import Case
from tallymark.core.values import composed, decode, encode, encode_sorted
from tallymark.datasets.cases import Source
from tallymark.datasets.text import MAX_ROW_CHARS

_BLOCK_CASES = 500
_BLOCK_BYTES = 2**20
_IN_MEMORY_BYTES = 8 * 2**20

_decode_block = msgspec.json.Decoder(Case).decode_lines


class Snapshot:
    """Cases in blocks. Editing the original file or list during a run changes nothing here."""

    def __init__(self, cases: Iterable[bytes]) -> None:
        """Take the cases, each encoded."""
        self.size = 0
        self.repeated: frozenset[str] = frozenset()
        """The ids that several cases have; `__iter__` numbers their later occurrences."""
        self._file: IO[bytes] = BytesIO()
        self._lock = threading.Lock()
        self._ends = [0]
        self._hash = blake2b(digest_size=12)
        block: list[bytes] = []
        weight = 0
        for case in cases:
            block.append(case)
            weight += len(case)
            if len(block) == _BLOCK_CASES or weight > _BLOCK_BYTES:
                self._write(block)
                block, weight = [], 0
        self._write(block)

    @property
    def fingerprint(self) -> str:
        """A hash of every case, in order."""
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[Case]:
        repeated, seen = self.repeated, Counter[str]()
        for block in range(len(self._ends) - 1):
            cases = _decode_block(self._read(block))
            for case in cases if repeated else ():
                if case.id in repeated:
                    seen[case.id] += 1
                    if seen[case.id] > 1:
                        case.id += f"-{seen[case.id]}"
            yield from cases

    def at(self, index: int) -> Case:
        """Return one case, without the number of its occurrence."""
        with self._lock:
            starts = self._starts
            self._file.seek(starts[index])
            return _decode_block(self._file.read(starts[index + 1] - starts[index]))[0]

    @cached_property
    def _starts(self) -> "array[int]":
        self._file.seek(0)
        return array("q", accumulate(map(len, self._file), initial=0))

    def picked(self, indexes: Iterable[int]) -> Iterator[Case]:
        """Yield the cases at some positions, each with its identity."""
        numbered = enumerate(self) if self.repeated else ()
        later = {n: case.id for n, case in numbered if case.id.rpartition("-")[0] in self.repeated}
        for index in indexes:
            case = self.at(index)
            case.id = later.get(index, case.id)
            yield case

    def _read(self, block: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[block])
            return self._file.read(self._ends[block + 1] - self._ends[block])

    def _write(self, block: list[bytes]) -> None:
        data = b"\n".join([*block, b""])
        self._hash.update(data)
        if isinstance(self._file, BytesIO) and self._ends[-1] + len(data) > _IN_MEMORY_BYTES:
            from tempfile import TemporaryFile

            held, self._file = self._file.getvalue(), TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.write(held)
        self._file.write(data)
        self._ends.append(self._ends[-1] + len(data))
        self.size += len(block)


def take_snapshot(source: Source, cases: Iterable[tuple[int, Case]]) -> Snapshot:
    """Copy numbered cases, giving each its identity: its own id, else a hash of its input."""
    # Eight bytes a case, in buckets, find the repeated ids; a set of them would take ninety.
    buckets = defaultdict[int, "array[int]"](lambda: array("q"))
    numbers = array("q")

    def encoded() -> Iterator[bytes]:
        for number, case in cases:
            try:
                case.id = case.id or _input_id(case.input)
                data = encode(case)
            except (TypeError, ValueError) as error:
                message = f"{error}. Use text, numbers, lists and dicts."
                raise source.error(number, message) from None
            if len(data) > MAX_ROW_CHARS:
                message = f"over the limit of {MAX_ROW_CHARS >> 20} MB for one case."
                raise source.error(number, f"{message} Keep large attachments in files.")
            key = hash(case.id)
            buckets[key & 255].append(key)
            numbers.append(number)
            yield data

    snapshot = Snapshot(encoded())
    clashing = {key for bucket in buckets.values() for key in _repeated(bucket)}
    if clashing:
        first: dict[str, int] = {}
        repeated = set()
        for number, case in zip(numbers, snapshot, strict=True):
            if hash(case.id) in clashing and first.setdefault(case.id, number) != number:
                if "id" in case.fields:
                    raise source.error(
                        number,
                        f"the id {case.id!r} is already used at {source.unit} {first[case.id]}. "
                        "Give each case an id of its own.",
                    )
                repeated.add(case.id)
        snapshot.repeated = frozenset(repeated)
    return snapshot


def _repeated(keys: "array[int]") -> list[int]:
    if len(set(keys)) == len(keys):
        return []
    return [key for key, times in Counter(keys).items() if times > 1]


def _input_id(input: Any) -> str:
    text = input if type(input) is str else decode(encode(input))
    if type(text) is not str:
        text = "\0" + encode_sorted(text).decode()
    return blake2b(composed(text).encode(errors="replace"), digest_size=8).hexdigest()
