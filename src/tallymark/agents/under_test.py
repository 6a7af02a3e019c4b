"""The agent that a run evaluates: how it is found, called and told from another."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

from tallymark.core.describing import describe_value
from tallymark.core.errors import UsageError
from tallymark.core.loop import is_coroutine_callable
from tallymark.core.references import load_object, places
from tallymark.core.run import AgentSpec
from tallymark.identity.hashing import hashes_of_agent


class AgentUnderTest:
    """The user's function, or the `run` method of the user's object, with its `params`."""

    def __init__(self, agent: Any, params: Mapping[str, Any] | None = None) -> None:
        reference = agent if isinstance(agent, str) else None
        if reference is None and (place := places.get(id(agent))):  # its module is the user's now
            places[id(agent)] = place._replace(imported_before=frozenset({place.module}))
        self.subject = agent = agent if reference is None else load_object(reference)
        """What the user gave, and what the spec describes."""
        function: Any = agent if inspect.isroutine(agent) else getattr(agent, "run", agent)
        is_class = isinstance(agent, type) and bool({"run", "__call__"} & set(dir(agent)))
        if is_class or not callable(function):
            raise UsageError(
                f"The agent must be a function, or an object with a run method, not {agent!r}."
                + (" Pass an instance of that class." if is_class else "")
            )
        if not isinstance(params, Mapping | None):
            raise UsageError(f"params is a dict of keywords for the agent, not {params!r}.")
        named: Any = getattr(function, "func", function)
        self.name: str = reference or getattr(named, "__qualname__", None) or type(named).__name__
        if reference is None and function is not agent:
            self.name = f"{type(agent).__qualname__}.run"
        self.params = dict(params or {})
        self._check_signature(function)
        self.function: Callable[[Any], Any] = partial(function, **params) if params else function
        self.is_async = is_coroutine_callable(function)

    def called_through(self, function: Callable[[Any], Any]) -> "AgentUnderTest":
        """Return the same agent, to be run by a function that calls it in a way of its own."""
        other = copy(self)
        other.function, other.is_async = function, is_coroutine_callable(function)
        return other

    def spec(self) -> AgentSpec:
        """Return what a run records of the agent."""
        code, endpoints = hashes_of_agent(self.subject, self.params)
        return AgentSpec(self.name, describe_value(self.params), code, endpoints)

    def _check_signature(self, function: Callable[..., Any]) -> None:
        try:
            # A decorator may supply some of the wrapped function's arguments.
            signature = inspect.signature(function, follow_wrapped=False)
        except (TypeError, ValueError):  # some built-ins have none
            return
        try:
            signature.bind(None, **self.params)
        except TypeError as error:
            raise UsageError(
                f"The agent {self.name}{signature} must take one argument, the case's input, and "
                f"its params by name ({error}). An input may be a dict of several values."
            ) from None
