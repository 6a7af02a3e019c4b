"""Keeps the connections within the files that a process may have open, which is 256 on macOS."""

import asyncio
import sys
from contextlib import suppress

_MOST_FILES = 10_240  # macOS refuses a higher limit
# The rest are for idle connections to other servers, for the store and for the agent.
_FILES_FOR_EACH_REQUEST = 3


class RequestSlots:
    """Makes a request wait while others hold all the files that can be spared."""

    def __init__(self) -> None:
        self._size = _slots()
        self._free = asyncio.Semaphore(self._size)
        self._has_asked_for_more = False

    async def __aenter__(self) -> None:
        if self._free.locked() and not self._has_asked_for_more:
            self._has_asked_for_more = True
            _raise_limit()
            for _ in range(_slots() - self._size):
                self._free.release()
        await self._free.acquire()

    async def __aexit__(self, *details: object) -> None:
        self._free.release()


def _slots() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_unlimited = limit == resource.RLIM_INFINITY
    return sys.maxsize if is_unlimited else max(1, limit // _FILES_FOR_EACH_REQUEST)


def _raise_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
