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


class BenchmarkClient:
    """One client. If it `is_stateful`, it can take one row at a time."""

    def __init__(self, name: str, client: Any, parameters: Mapping[str, Any]) -> None:
        self._client, self._parameters = client, dict(parameters)
        self._lock = threading.Lock()
        self.is_stateful = self._is_borrowed = False
        self.identity: Any = getattr(client, "__qualname__", type(client).__qualname__)
        """What must be the same for a run to be resumed under this name."""
        self.answer: Callable[[str], Any]
        if isinstance(client, Agent | AgentClient):
            agent = client if isinstance(client, Agent) else client.agent
            self.answer = partial(agent.arun, **parameters)
            self.identity = [agent.llm.name, agent.system_prompt]
        elif isinstance(client, str | LLMClient):
            client = as_client(client)
            client.backend.check()
            self.identity = client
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
        """Restore a stateful client's messages when the block exits, even after an error."""
        if not self.is_stateful:
            yield
            return
        self._saved, self._is_borrowed = list(self._client.messages), True
        try:
            yield
        finally:
            self._is_borrowed, self._client.messages = False, list(self._saved)

    def _chat(self, prompt: str) -> Any:
        with self._lock:  # a call that has timed out may still be under way, or end late
            if not self._is_borrowed:
                raise TimeoutError("the benchmark has ended")
            try:
                _finished(self._client.reset())
                return _finished(self._client.chat(prompt, dict(self._parameters) or None))
            finally:
                self._client.messages = list(self._saved)


def _finished(result: Any) -> Any:
    return run_sync(result) if inspect.isawaitable(result) else result


def _taken_by(function: Callable[..., Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    named = inspect.signature(function).parameters if parameters else {}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
    return {key: value for key, value in parameters.items() if takes_all or key in named}
