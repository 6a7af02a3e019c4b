"""A progress bar with running scores, for a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from tallymark.core.totals import Totals
from tallymark.core.values import percent


def progress_bar(wanted: bool | None, totals: Totals, total: int) -> AbstractContextManager[Any]:
    """Show `totals` as they grow. Unless asked, a bar is shown only where someone watches."""
    if wanted is False:
        return nullcontext()
    if _in_notebook():
        return _notebook(totals, total)
    if sys.stderr is not None and sys.stderr.isatty():
        return _terminal(totals, total)
    return _log(totals, total) if wanted else nullcontext()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _scores(totals: Totals) -> str:
    parts = [
        f"{name} {percent(tally.passed / judged)}"
        for name, tally in totals.scorers.items()
        if (judged := tally.passed + tally.failed)
    ]
    errored = sum(list(totals.problems.values()))
    return ", ".join([f"{errored} errored", *parts] if errored else parts)


@contextmanager
def _every(seconds: float, draw: Callable[[], None]) -> Iterator[None]:
    """Draw on a thread of its own, so that a case pays nothing for being counted."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            draw()

    thread = threading.Thread(target=repeat, name="tallymark-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        draw()


@contextmanager
def _terminal(totals: Totals, total: int) -> Iterator[None]:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
        ),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("", total=total, completed=totals.trials)

    def draw() -> None:
        bar.update(task, completed=totals.trials, description=_scores(totals), refresh=True)

    with bar, _every(0.1, draw):
        yield


def _notebook(totals: Totals, total: int) -> AbstractContextManager[None]:
    from html import escape

    def bundle() -> dict[str, str]:
        text = f"{totals.trials}/{total} {_scores(totals)}"
        html = f'<progress value="{totals.trials}" max="{total}"></progress> {escape(text)}'
        return {"text/plain": text, "text/html": html}

    handle = sys.modules["IPython"].display.display(bundle(), raw=True, display_id=True)
    return _every(0.25, lambda: handle.update(bundle(), raw=True))


def _log(totals: Totals, total: int) -> AbstractContextManager[None]:
    started = time.monotonic()

    def draw() -> None:
        seconds = time.monotonic() - started
        print(f"{totals.trials}/{total} in {seconds:.0f} s: {_scores(totals)}", file=sys.stderr)

    return _every(10, draw)
