"""One simulated conversation, which the engine runs as it would an agent."""

from collections.abc import Mapping
from functools import partial
from time import perf_counter
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tallymark.agents.agent import Agent, AgentClient
from tallymark.agents.tools import call_aside
from tallymark.agents.under_test import AgentUnderTest
from tallymark.core.describing import describe_error
from tallymark.core.errors import ModelAccessError, SimulatedUserError
from tallymark.core.records import AgentResult, Measured
from tallymark.core.scope import current_trial, on_the_judges_account
from tallymark.core.values import as_text, fresh
from tallymark.messages.chat import Message
from tallymark.messages.reply import read_reply
from tallymark.models.client import LLMClient
from tallymark.models.replies import BadReply
from tallymark.runs.engine.answers import charge, check_answering_reply
from tallymark.runs.engine.traced import check_reply, complete_turn
from tallymark.scorers.judges.asking import consult
from tallymark.tracing.spans import finish, step

_FORM = '{"message": "<the next message, or nothing if done>", "done": <true|false>}'


class Turn(Struct):
    message: str
    done: bool


class ConversationRunner:
    """Has simulated users talk to one agent."""

    def __init__(self, agent: Any, params: Mapping[str, Any] | None) -> None:
        agent = agent.agent if isinstance(agent, AgentClient) else agent
        self.agent = AgentUnderTest(agent, params)
        self._ours = isinstance(subject := self.agent.subject, Agent)
        if self._ours:
            self.agent = self.agent.called_through(partial(subject.arun, **self.agent.params))
            self.agent.name = subject.name
        self.users: Mapping[str, LLMClient] = {}
        """The model that plays each persona, by scenario."""

    async def converse(self, terms: dict[str, Any]) -> AgentResult:
        """Return the agent's last answer, with the transcript and all its tool calls."""
        said: list[Message] = []
        history: list[Message] = []  # our own agent also remembers its tools' results
        turns: list[Measured] = []
        may_hide_calls = False
        if context := current_trial.get():
            context.so_far = {"messages": said}
        with step("other", "simulation", terms["name"], starts=self._ours) as opened:
            is_last = False
            while not is_last and len(said) + 2 <= terms["max_turns"]:
                text, is_last = await self._user(terms, said)
                if not text.strip() and is_last:
                    break
                said.append({"role": "user", "content": text})
                output, measured, is_unclear = await self._reply([*history, said[-1]])
                may_hide_calls = may_hide_calls or is_unclear
                if output is None:
                    raise TypeError("the agent returned None, which is no answer")
                said.append({"role": "assistant", "content": as_text(output)})
                history = measured["messages"] if self._ours else list(said)
                turns.append(measured)
            finish(opened, "other", said[-1]["content"])

        def joined(key: Literal["tool_calls", "context"]) -> list[Any] | None:
            given = [turn[key] for turn in turns if key in turn]
            items = [item for one in given for item in (one if isinstance(one, list) else [one])]
            return items if given else None

        return AgentResult(
            said[-1]["content"],
            None if may_hide_calls else joined("tool_calls"),
            joined("context"),
            said,
            cost=sum(t["cost"] for t in turns) if all(t.get("cost_known") for t in turns) else None,
            latency_ms=sum(turn["latency_ms"] for turn in turns),
        )

    async def _reply(self, messages: list[Message]) -> tuple[Any, Measured, bool]:
        """Return the agent's answer, what it did in this turn, and whether that may lack a call."""
        context = current_trial.get()
        assert context is not None
        spans, requests = len(context.spans or ()), len(context.requested or ())
        started, spent = perf_counter(), list[Any]()
        reply = await call_aside(self.agent.function, fresh(messages))
        output, measured = read_reply(reply, messages, 1000 * (perf_counter() - started), spent)
        if spent:
            charge(spent)
        check_answering_reply(output, context)
        turn = replace(
            context,
            spans=(context.spans or [])[spans:],
            requested=(context.requested or [])[requests:],
        )
        check_reply(reply, output, measured, turn)
        has_gaps = complete_turn(measured, turn)
        is_a_frameworks = output is not reply and not isinstance(reply, AgentResult)
        return output, measured, "tool_calls" not in measured and (has_gaps or is_a_frameworks)

    async def _user(self, terms: dict[str, Any], said: list[Message]) -> tuple[str, bool]:
        """Return the user's next message, and whether it is their last."""
        if "script" in terms:
            text, *rest = terms["script"][len(said) // 2 :]
            return text, not rest

        def validate(turn: Turn) -> None:
            if not turn.message.strip() and not (turn.done and said):
                raise BadReply("has no message")

        data = {"persona": terms["persona"], "conversation": said}
        try:
            with on_the_judges_account():
                user = self.users[terms["name"]]
                turn = await consult(user, "simulated_user", data, (Turn, _FORM), validate)
        except ModelAccessError:
            raise
        except Exception as error:
            raise SimulatedUserError(describe_error(error)[0]) from error
        return turn.message, turn.done
