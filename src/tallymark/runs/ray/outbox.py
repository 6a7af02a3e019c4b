"""A worker's stand-ins for the store, the judge cache and the budget."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from tallymark.core.hiding import encoded_without_secrets
from tallymark.core.records import CaseResult
from tallymark.core.scope import Budget
from tallymark.messages.traces.step import Step
from tallymark.runs.ray.protocol import WorkerUpdate

T = TypeVar("T")


class Outbox(Budget):
    """Gathers all that is for the driver, from any thread, until the next report."""

    def __init__(self) -> None:
        super().__init__(float("inf"))
        self.is_due = threading.Event()
        self.is_running_low: Callable[[], bool] = lambda: True
        self.results: deque[CaseResult] = deque()
        self.spans: deque[Step] = deque()
        self._replies: deque[tuple[str, str]] = deque()
        self._costs: deque[tuple[float | None, str]] = deque()
        self._questions: deque[tuple[str, str | None, Future[Any]]] = deque()
        self._asked: list[Future[Any]] = []
        self._answered: CaseResult | None = None
        self._has_silent_agent = False

    def put(self, result: CaseResult, now: float) -> bool:
        """Take a result, as the store's writer would."""
        self.results.append(result)
        if not self.is_due.is_set() and self.is_running_low():
            self.is_due.set()
        return False

    async def drained(self) -> None:
        """There is always room, as the driver sends only so much."""

    def spend(self, cost: float | None, spender: str) -> None:
        self._costs.append((cost, spender))

    def note_silent_agent(self) -> None:
        self._has_silent_agent = True

    async def ask(self, key: str, text: str | None) -> Any:
        """Put a question to the driver."""
        question: Future[Any] = Future()
        question.set_running_or_notify_cancel()
        self._questions.append((key, text, question))
        self.is_due.set()
        return await asyncio.wrap_future(question)

    async def hand_in(self, answered: CaseResult) -> None:
        """Send the agent's answer to the driver and wait, so that it survives a scorer crash."""
        self._answered = answered
        await self.ask("", "")

    def keep(self, key: str, reply: str) -> None:
        """Have the driver cache a judge's reply."""
        self._replies.append((key, reply))

    def answer(self, answers: list[str | None]) -> None:
        """Take the driver's answers to the questions of the last report."""
        for question, answer in zip(self._asked, answers, strict=False):
            question.set_result(answer)

    def report(self, flush_spans: Callable[[], None]) -> WorkerUpdate:
        """Return and clear all pending updates. Spans are sent no later than their result."""
        results, questions = _drain(self.results), _drain(self._questions)
        self._asked = [question for _, _, question in questions]
        answered = self._answered if any(not key for key, _, _ in questions) else None
        # A node may have keys that the driver does not know.
        results = [result for result, _ in encoded_without_secrets(results)]
        flush_spans()
        return WorkerUpdate(
            results=results,
            answered=answered,
            questions=[(key, text) for key, text, _ in questions],
            replies=_drain(self._replies),
            spent=_drain(self._costs),
            has_silent_agent=self._has_silent_agent,
            spans=_drain(self.spans),
        )


class DriversCache:
    """The judge cache, as a worker reaches it."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    async def get(self, key: str) -> str | None:
        """Return a reply that has not expired."""
        reply: str | None = await self._outbox.ask(key, None)
        return reply

    def put(self, key: str, reply: str) -> None:
        """Keep a reply."""
        self._outbox.keep(key, reply)


def _drain(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]
