"""The kinds of client that a benchmark takes, each as a function of the prompt."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from tallymark.agents.agent import Agent, AgentClient
from tallymark.core.errors import UsageError
from tallymark.core.loop import run_sync
from tallymark.models.client import LLMClient, as_client


class Contender:
    """One client. If it `is_stateful`, it can take one row at a time."""

    def __init__(self, name: str, client: Any, parameters: Mapping[str, Any]) -> None:
        self._client, self._parameters = client, dict(parameters)
        self._lock = threading.Lock()
        self.is_stateful = False
        self.answer: Callable[[str], Any]
        if isinstance(client, Agent | AgentClient):
            agent = client if isinstance(client, Agent) else client.agent
            self.answer = partial(agent.arun, **parameters)
        elif isinstance(client, str | LLMClient):
            client = as_client(client)
            client.backend.check()
            self.answer = partial(client.acomplete, **parameters)
        elif all(hasattr(client, member) for member in ("chat", "reset", "messages")):
            self.is_stateful, self.answer = True, self._chat
        elif callable(function := getattr(client, "run", client)):
            self.answer = partial(function, **_taken_by(function, parameters))
        else:
            raise UsageError(
                f'The client {name} must be an LLMClient, "provider:model", an Agent, a function, '
                f"or an object with chat, reset and messages; not this {type(client).__name__}."
            )

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Give a stateful client its messages back, however the enclosed work ends."""
        saved = list(self._client.messages) if self.is_stateful else None
        try:
            yield
        finally:
            if saved is not None:
                self._client.messages = saved

    def _chat(self, prompt: str) -> Any:
        with self._lock:  # a call that has timed out may still be under way
            _finished(self._client.reset())
            return _finished(self._client.chat(prompt, dict(self._parameters) or None))


def _finished(result: Any) -> Any:
    return run_sync(result) if inspect.isawaitable(result) else result


def _taken_by(function: Callable[..., Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    named = inspect.signature(function).parameters if parameters else {}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
    return {key: value for key, value in parameters.items() if takes_all or key in named}
