"""What counts as an agent, and how to read what it returns."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tallymark.core.chat import is_chat
from tallymark.core.errors import DatasetError, UsageError
from tallymark.core.records import Case
from tallymark.core.reply import read_reply
from tallymark.core.scope import record
from tallymark.core.scorer import is_coroutine_callable
from tallymark.core.usage import ModelCall, Tokens
from tallymark.core.values import decode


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
        return read_reply(output, case.input, None, [])
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise DatasetError(f"The output of the case {case.id} cannot be read: {error}") from None


def charge(spent: list[Any]) -> None:
    """Charge the calls that a framework made to the current trial."""
    from tallymark.models.pricing import price_of_another_library

    for provider, model, tokens, cost in spent:
        name = f"{provider or 'unknown'}:{model or 'unknown'}"
        known = price_of_another_library(name, tokens, None if cost is None else float(cost))
        used = tokens or Tokens(0, 0)
        record(ModelCall(name, used.input, used.output, known))
