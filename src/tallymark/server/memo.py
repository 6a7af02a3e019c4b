"""Remembers what takes long to work out, for as long as its source stays the same."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from tallymark.core.errors import EvalError

T = TypeVar("T")

_SLOW = 0.05
_MOST_LAG = 8.0


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.known: tuple[Hashable, Any] | None = None
        self.is_slow, self.renewed_at = False, 0.0

    def renew(self, stamp: Hashable, work: Callable[[], T]) -> T:
        with self.lock:
            if self.known is None or self.known[0] != stamp:
                started = time.perf_counter()
                self.known = (stamp, work())
                self.renewed_at = time.perf_counter()
                self.is_slow = self.renewed_at - started > _SLOW
            value: T = self.known[1]
            return value

    def renew_aside(self, stamp: Hashable, work: Callable[[], Any]) -> None:
        with suppress(EvalError):  # The next request meets the same error, and reports it.
            self.renew(stamp, work)


class Memo:
    """The `size` values that were last asked for."""

    def __init__(self, size: int) -> None:
        self._entry_for = lru_cache(size)(lambda key: _Entry())

    def get(
        self, key: Hashable, stamp: Hashable, work: Callable[[], T], *, may_lag: bool = False
    ) -> T:
        """Return the value for `stamp`. With `may_lag`, the last may serve while it is renewed."""
        entry = self._entry_for(key)
        known = entry.known
        is_recent = time.perf_counter() - entry.renewed_at < _MOST_LAG
        if known is None or not (may_lag and entry.is_slow and is_recent):
            return entry.renew(stamp, work)
        if known[0] != stamp and not entry.lock.locked():
            threading.Thread(target=entry.renew_aside, args=(stamp, work), daemon=True).start()
        value: T = known[1]
        return value
