"""The reference agent: a prompt, a model and tools."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from tallymark.agents.loop import ToolError, converse
from tallymark.agents.tools import by_name
from tallymark.core.kinds import ModelLike
from tallymark.core.loop import run_sync
from tallymark.core.records import AgentResult
from tallymark.core.scope import watching_calls
from tallymark.core.settings import positive_int
from tallymark.core.usage import total_cost
from tallymark.core.values import as_text
from tallymark.messages.chat import Message, is_chat, text_of
from tallymark.models.client import as_client
from tallymark.models.exchange import as_messages, chat_message
from tallymark.tracing.spans import finish, step

Earlier = Sequence[Mapping[str, Any]] | None


class Agent:
    """A small agent: it asks a model, runs the tools that the model asks for, and asks again.

    It keeps nothing between calls, so many may be under way at once. Each call is traced.

    Args:
        name: Its name in traces.
        system_prompt: The instructions that start each conversation.
        tools: Functions, sync or async. Their docstrings and annotations describe them to the
            model.
        llm: `"provider:model"`, an `LLMClient` or a function.
        max_steps: The most model calls for one answer. Past that, the agent raises `EvalError`.

    Example:
        >>> Agent("desk", "Be brief.", llm=lambda prompt: "Hello.").run("Hi").output
        'Hello.'
    """

    def __init__(
        self,
        name: str = "agent",
        system_prompt: str = "",
        tools: Iterable[Callable[..., object]] = (),
        llm: ModelLike | None = None,
        *,
        max_steps: int = 10,
    ) -> None:
        """`llm` is an `LLMClient`, `"provider:model"` or a function; `max_steps` caps its calls."""
        self.name, self.system_prompt = name, system_prompt
        self.tools, self.llm = by_name(tools), as_client(llm)
        self.max_steps = positive_int("max_steps", max_steps)

    def run(self, input: Any, messages: Earlier = None, **parameters: Any) -> AgentResult:
        """Answer one request, calling tools until the model gives a final answer.

        Args:
            input: The user's message, or a conversation as a list of chat messages.
            messages: Earlier chat messages to put before `input`.
            **parameters: Parameters for each model call, such as `temperature`.

        Returns:
            The answer, with its tool calls, messages, token count, cost, latency and trace id.
        """
        return run_sync(self.arun(input, messages, **parameters))

    async def arun(self, input: Any, messages: Earlier = None, **parameters: Any) -> AgentResult:
        """The same as `run`, awaited."""
        started = perf_counter()
        asked = as_messages(input if is_chat(input) else as_text(input))
        asked = [*(as_messages(messages) if messages else ()), *asked]
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        chat = [*system, *asked]
        with (
            step("agent", self.name, asked if messages else input, starts=True) as opened,
            watching_calls() as spent,
        ):
            try:
                calls = await converse(
                    chat, partial(self._ask, parameters), self._use, self.max_steps
                )
            except Exception as error:
                if opened:
                    error.add_note(f"Its trace is {opened.trace_id}.")
                raise
            output = text_of(chat[-1].get("content")) or chat[-1].get("refusal") or ""
            finish(opened, "agent", output)
        cost = total_cost([call.cost for call in spent])
        return AgentResult(
            output,
            calls,
            messages=chat[len(system) :],
            tokens_used=sum(call.input_tokens + call.output_tokens for call in spent),
            cost=cost,
            cost_known=cost is not None,
            latency_ms=round(1000 * (perf_counter() - started), 3),
            trace_id=opened.trace_id,
        )

    def as_model_client(self) -> "AgentClient":
        """Return a chat in which each reply is a whole run of this agent."""
        return AgentClient(self)

    async def _ask(self, parameters: dict[str, Any], messages: list[Message]) -> Message:
        offered = [tool.definition for tool in self.tools.values()]
        response = await self.llm.acomplete(messages, offered, **parameters)
        response.check_finished()
        return chat_message(response)

    async def _use(self, name: str, arguments: Any, _: str) -> Any:
        if name not in self.tools:
            raise ToolError(f"there is no tool {name}")
        return await self.tools[name].use(arguments)

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, llm={self.llm.name!r}, tools={list(self.tools)})"


class AgentClient:
    """An agent as a chat that keeps its `messages`."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.messages: list[Message] = []

    def chat(self, user_message: str, generate_kwargs: Mapping[str, Any] | None = None) -> Any:
        """Return the agent's answer to the next message."""
        result = self.agent.run(user_message, self.messages, **(generate_kwargs or {}))
        self.messages = result.messages or []
        return result.output

    def reset(self) -> None:
        """Forget the messages."""
        self.messages = []


def description_of(agent: Any) -> str:
    """Return what a model may be told of an agent: its prompt and tools, or its docstring."""
    if not isinstance(agent, Agent):
        return agent if isinstance(agent, str) else (agent and inspect.getdoc(agent)) or ""
    tools = [tool.definition for tool in agent.tools.values()]
    return as_text({"name": agent.name, "instructions": agent.system_prompt, "tools": tools})
