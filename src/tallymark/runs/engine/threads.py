"""Daemon threads for users' blocking code."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[asyncio.Future[Any], Context, Callable[..., Any], tuple[Any, ...]]


class Threads:
    """Runs every call at once, on as many threads as that takes.

    A call that never returns keeps its thread and holds up nothing else, exit included. The
    loop is woken once for all the calls that finished while it was busy.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._finished: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._waking = False
        self._threads = 0
        self._busy = 0

    def call(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Start `function(*args)` with the caller's context variables."""
        if self._busy == self._threads:
            threading.Thread(target=self._work, name="tallymark-worker", daemon=True).start()
            self._threads += 1
        self._busy += 1
        future = self._loop.create_future()
        self._jobs.put((future, copy_context(), function, args))
        return future

    def close(self) -> None:
        """Let each thread end once it is idle."""
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, context, function, args = job
            try:
                value = None if future.done() else context.run(function, *args)
                self._finished.append((future, value, None))
            except BaseException as error:
                self._finished.append((future, None, error))
            if not self._waking:
                self._waking = True
                with suppress(RuntimeError):  # the loop has been closed
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._waking = False
        while self._finished:
            future, value, error = self._finished.popleft()
            self._busy -= 1
            if future.done():
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)
