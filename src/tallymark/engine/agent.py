"""What counts as an agent, and how to read what it returns."""

import inspect
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from tallymark.core.chat import is_chat, read_chat
from tallymark.core.errors import DatasetError, UsageError
from tallymark.core.records import AgentResult, Case
from tallymark.core.scorer import is_coroutine_callable
from tallymark.core.values import decode, plain

_REPORTED = AgentResult.__struct_fields__[1:]
_AMOUNTS = frozenset({"cost", "latency_ms", "tokens_used"})
_BARE = frozenset({str, int, float, bool, type(None)})


class Agent:
    """The user's callable, or the `run` method of the user's object."""

    def __init__(self, agent: Any) -> None:
        function: Any = agent if inspect.isroutine(agent) else getattr(agent, "run", agent)
        is_class = isinstance(agent, type) and bool({"run", "__call__"} & set(dir(agent)))
        if is_class or not callable(function):
            raise UsageError(
                f"The agent must be a function, or an object with a run method, not {agent!r}."
                + (" Pass an instance of that class." if is_class else "")
            )
        self.function: Callable[[Any], Any] = function
        self.is_async = is_coroutine_callable(function)
        named: Any = getattr(function, "func", function)
        self.name: str = getattr(named, "__qualname__", None) or type(named).__name__
        self._check_signature()

    def _check_signature(self) -> None:
        try:
            # A decorator may supply some of the wrapped function's arguments.
            signature = inspect.signature(self.function, follow_wrapped=False)
        except (TypeError, ValueError):  # some built-ins have none
            return
        try:
            signature.bind(None)
        except TypeError:
            raise UsageError(
                f"The agent {self.name}{signature} must take one argument, the case's input. "
                "Wrap it in a function that does; an input may be a dict of several values."
            ) from None


def read_recorded(case: Case) -> tuple[Any, dict[str, Any]]:
    """Split a case's own output, which may be a conversation, as `read_reply` does."""
    output = case.fields.get("output")
    if isinstance(output, str) and output.startswith("[{") and '"role"' in output:  # from a table
        with suppress(ValueError, RecursionError):
            output = data if is_chat(data := decode(output)) else output
    try:
        return read_reply(output, case.input, None)
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise DatasetError(f"The output of the case {case.id} cannot be read: {error}") from None


def read_reply(reply: Any, input: Any, latency_ms: float | None) -> tuple[Any, dict[str, Any]]:
    """Split what an agent returned into its output and what was measured."""
    measured: dict[str, Any] = {} if latency_ms is None else {"latency_ms": latency_ms}
    if type(reply) in _BARE:
        return reply, measured
    if isinstance(reply, bytes):
        return reply.decode(errors="replace"), measured
    if isinstance(reply, Iterator | AsyncIterator):
        raise TypeError("the agent returned a stream; join its pieces and return the whole output")
    if not isinstance(reply, AgentResult):
        from tallymark.engine.frameworks import recognise

        reply = recognise(reply, input) or reply
        if not hasattr(reply, "output"):
            return reply, measured
    for name in _REPORTED:
        value = getattr(reply, name, None)
        if value is None or callable(value):
            continue
        if name not in _AMOUNTS:
            measured[name] = plain([value])[0]
        elif hasattr(value, "__float__") and math.isfinite(value) and value >= 0:
            measured[name] = int(value) if name == "tokens_used" else float(value)
    # Other frameworks report a latency that they did not measure as 0.
    if latency_ms is not None:
        measured["latency_ms"] = measured["latency_ms"] or latency_ms
    if "tool_calls" not in measured and is_chat(measured.get("messages")):
        # Messages with no call in them may have been saved without their calls.
        measured |= (
            {"tool_calls": calls} if (calls := read_chat(measured["messages"]).calls) else {}
        )
    if "cost" in measured or "cost_known" in measured:
        measured["cost_known"] = "cost" in measured and bool(measured.get("cost_known", True))
    return reply.output, measured
