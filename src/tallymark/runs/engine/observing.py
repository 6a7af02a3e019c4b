"""Shows each result to observers on its way to the store."""

from collections.abc import Callable, Sequence

from tallymark.core.errors import EvalError
from tallymark.core.records import CaseResult
from tallymark.runs.engine.runner import Sink

Observer = Callable[[CaseResult], None]


class Observed:
    """A sink that shows each result to observers, any of which may raise to stop the run."""

    def __init__(
        self, sink: Sink, observers: Sequence[Observer], stop: Callable[[EvalError], None]
    ) -> None:
        self._sink, self._observers, self._stop = sink, observers, stop

    def put(self, result: CaseResult, now: float) -> bool:
        try:
            for observe in self._observers:
                observe(result)
        except EvalError as error:
            self._stop(error)
        return self._sink.put(result, now)

    async def drained(self) -> None:
        await self._sink.drained()
