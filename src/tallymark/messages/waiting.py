"""Pairs tools' results with the calls that asked for them."""

from collections import deque
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Waiting(Generic[T]):
    """The calls that have had no result yet. Not every form gives them ids, or distinct ones."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str], tuple[int, deque[list[T]]]] = {}
        self._reply = 0

    def next_reply(self) -> None:
        """Let the calls that follow take the place of earlier ones with the same id or name."""
        self._reply += 1

    def add(self, id: Any, name: str, call: T) -> None:
        """Add a call."""
        box = [call]  # It is under several keys, and is emptied when it is taken.
        for key in (("id", str(id)), ("name", name), ("any", ""))[not id :]:
            if self._by_key.get(key, (-1,))[0] != self._reply:
                self._by_key[key] = (self._reply, deque())
            self._by_key[key][1].append(box)

    def take(self, id: Any, name: Any) -> T | None:
        """Return the call with this id; else the first of this name, or the first of all."""
        keys = [("id", str(id))] if id else [] if name else [("any", "")]
        for key in (*keys, ("name", str(name))):
            _, boxes = self._by_key.get(key, (0, None))
            while boxes:
                if box := boxes.popleft():
                    return box.pop()
        return None
