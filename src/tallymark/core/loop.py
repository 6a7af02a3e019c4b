"""The background event loop through which synchronous callers run coroutines."""

import asyncio
import functools
import inspect
import os
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

from tallymark.core.errors import ModelAccessError

P = ParamSpec("P")
T = TypeVar("T")

_lock = threading.Lock()
# Keyed by the loop that waits. Code on one of our own loops cannot wait for that same loop,
# so it gets another; all other callers share the one under `None`.
_loops: dict[object, asyncio.AbstractEventLoop] = {}


def _forget_loops() -> None:
    global _lock
    _lock = threading.Lock()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)


class DaemonExecutor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`, with no cap on threads and none that holds up exit."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=call, name="tallymark-executor", daemon=True).start()
        return future


class _Loop(asyncio.SelectorEventLoop if os.name != "nt" else asyncio.ProactorEventLoop):  # type: ignore[misc]
    """Marks a loop as ours."""

    def serve(self) -> None:
        while True:
            # A task of the user's that exits or is interrupted hands that to whoever awaits it.
            try:
                self.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue


def background_loop() -> asyncio.AbstractEventLoop:
    """Return a running loop that the current thread may wait for."""
    running = asyncio._get_running_loop()
    return _loop_for(running if isinstance(running, _Loop) else None)


def network_loop() -> asyncio.AbstractEventLoop:
    """Return the loop for HTTP. No code of the user's runs on it, so it is never blocked."""
    return _loop_for("network")


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine that runs on another loop, with the caller's context variables."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


async def once(table: dict[Any, Future[T]], key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
    """Do `work` for the first caller with this key, on any loop, and give all of them its result.

    A failure reaches those who were waiting, and the next caller tries again.
    """
    if (known := table.get(key)) is not None and known.done() and not known.exception():
        return known.result()
    while True:
        mine: Future[T] = Future()
        mine.set_running_or_notify_cancel()  # so that no waiter's cancellation can cancel it
        if (shared := table.setdefault(key, mine)) is mine:
            break
        with suppress(_Abandoned):
            return await asyncio.wrap_future(shared)
    try:
        mine.set_result(await work())
    except BaseException as error:
        del table[key]
        mine.set_exception(error if isinstance(error, Exception) else _Abandoned())
        raise
    return mine.result()


class _Abandoned(Exception):
    """Tells waiting callers that the caller doing their shared work was cancelled."""


def _loop_for(waiter: object) -> asyncio.AbstractEventLoop:
    with _lock:
        if waiter not in _loops:
            loop = _loops[waiter] = _Loop()
            loop.set_default_executor(DaemonExecutor())
            threading.Thread(target=loop.serve, name="tallymark-loop", daemon=True).start()
        return _loops[waiter]


def retire(loop: asyncio.AbstractEventLoop) -> None:
    """Give no more work to a loop that users' code has blocked."""
    with _lock:
        for waiter in [waiter for waiter, known in _loops.items() if known is loop]:
            del _loops[waiter]


def _ends_the_run(error: BaseException) -> bool:
    """Tell an order to stop from a failure of users' code, such as `sys.exit()`."""
    if isinstance(error, asyncio.CancelledError):
        # Users' code can leak one from a task of its own.
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        return task is not None and task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt | GeneratorExit | ModelAccessError)


def raise_if_it_ends_the_run(error: BaseException) -> None:
    """Raise an order to stop, also one that users' code has wrapped in an error of its own."""
    if _ends_the_run(error):
        raise error
    inner = [error]
    for _ in range(10):
        held = (one for e in inner for one in (e.__cause__, *getattr(e, "exceptions", ())))
        inner = [one for one in held if isinstance(one, BaseException)]
        for cause in inner:
            if isinstance(cause, ModelAccessError):
                raise cause


@types.coroutine
def isolated(awaitable: Awaitable[T], run: Any = None) -> Generator[Any, Any, T]:
    """Await with context variables of its own, as a task would, at a tenth of a task's cost.

    Each step is taken by `run`, which is by default that of a new context.
    """
    steps, run = awaitable.__await__(), run or copy_context().run
    step: Callable[[Any], Any] = steps.send
    value = None
    while True:
        try:
            waiting_for = run(step, value)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            step, value = steps.send, (yield waiting_for)
        except BaseException as error:
            step, value = steps.throw, error


async def together(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Await several things side by side. If one raises, the others are cancelled."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def run_sync(awaitable: Awaitable[T]) -> T:
    """Wait for `awaitable`, from any thread, with the caller's context variables."""

    async def wait() -> T:
        return await awaitable

    future: Future[Any] = asyncio.run_coroutine_threadsafe(wait(), background_loop())
    try:
        while not future.done():  # on Windows, Ctrl-C does not end a wait that has no timeout
            with suppress(TimeoutError):
                future.exception(0.2)
        result: T = future.result()
        return result
    finally:
        future.cancel()


def is_coroutine_callable(function: Callable[..., Any]) -> bool:
    """Tell whether a function, or an object's `__call__`, is an `async def`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def waited_for(function: Callable[P, Coroutine[Any, Any, T]], name: str) -> Callable[P, T]:
    """Make the public function that waits for a coroutine function."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    run.__name__ = run.__qualname__ = name
    return run
