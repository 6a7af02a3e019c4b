"""Makes a workflow's sync and async functions from its one plan."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from tallymark.core.loop import run_sync
from tallymark.results.run import EvalResults
from tallymark.workflows.job import Job

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=EvalResults)


def blocking(plan: Callable[P, Job], name: str, handle: type[R]) -> Callable[P, R]:
    """Make the public function that plans a job and waits for it."""

    @functools.wraps(plan)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        return handle(plan(*args, **kwargs).run().stored)

    _rename(run, plan, name, handle)
    return run


def awaitable(
    plan: Callable[P, Job], name: str, handle: type[R]
) -> Callable[P, Coroutine[Any, Any, R]]:
    """Make the public coroutine function that plans a job and awaits it."""

    @functools.wraps(plan)
    async def run(*args: P.args, **kwargs: P.kwargs) -> R:
        job = await asyncio.to_thread(plan, *args, **kwargs)
        return handle((await job.arun()).stored)

    _rename(run, plan, name, handle)
    return run


def waited_for(function: Callable[P, Coroutine[Any, Any, T]], name: str) -> Callable[P, T]:
    """Make the public function that waits for a coroutine function."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    run.__name__ = run.__qualname__ = name
    return run


def _rename(function: Any, plan: Callable[..., Job], name: str, handle: type) -> None:
    function.__name__ = function.__qualname__ = name
    function.__signature__ = inspect.signature(plan).replace(return_annotation=handle)
