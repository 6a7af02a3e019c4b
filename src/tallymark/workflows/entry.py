"""Makes a workflow's sync and async functions from its one plan."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

from tallymark.results.run import EvalResults
from tallymark.workflows.job import Job

P = ParamSpec("P")


def blocking(plan: Callable[P, Job], name: str) -> Callable[P, EvalResults]:
    """Make the public function that plans a job and waits for it."""

    @functools.wraps(plan)
    def run(*args: P.args, **kwargs: P.kwargs) -> EvalResults:
        return plan(*args, **kwargs).run()

    _rename(run, plan, name)
    return run


def awaitable(plan: Callable[P, Job], name: str) -> Callable[P, Coroutine[Any, Any, EvalResults]]:
    """Make the public coroutine function that plans a job and awaits it."""

    @functools.wraps(plan)
    async def run(*args: P.args, **kwargs: P.kwargs) -> EvalResults:
        job = await asyncio.to_thread(plan, *args, **kwargs)
        return await job.arun()

    _rename(run, plan, name)
    return run


def _rename(function: Any, plan: Callable[..., Job], name: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__signature__ = inspect.signature(plan).replace(return_annotation=EvalResults)
