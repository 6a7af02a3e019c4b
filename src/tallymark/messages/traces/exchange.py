"""What a traced agent was asked, and what it answered."""

from contextlib import suppress
from typing import Any

from tallymark.core.records import AgentResult
from tallymark.messages.chat import UNREADABLE, Message, read_chat
from tallymark.messages.endings import UnfinishedReplyError
from tallymark.messages.traces.step import OWN_SOURCE, Step, answer_of
from tallymark.messages.traces.tree import SpanTree


def input_of(tree: SpanTree, earlier: list[Message]) -> Any:
    """Return the input of the outermost span that has one, else what the first model was asked."""
    for span in tree.outer_spans:
        if span.input is not None:
            is_a_frameworks = span.is_known and span.source != OWN_SOURCE
            return _without_state(span.input) if is_a_frameworks else span.input
        if span.messages:
            return _question(span.messages)
    return _question(_first_messages(tree)[: -len(earlier) or None])


def earlier_messages(tree: SpanTree) -> list[Message]:
    """Return the calls and results of a request that came before its trace began.

    Where no span is around a loop of calls to a model, each call is a trace of its own.
    """
    messages = _first_messages(tree)
    asked = [place for place, message in enumerate(messages, 1) if message["role"] == "user"]
    if not asked or messages[-1]["role"] != "tool":
        return []
    has_input = any(span.input is not None or span.messages for span in tree.outer_spans)
    return [] if has_input else messages[asked[-1] :]


def result_of(tree: SpanTree) -> tuple[AgentResult, list[str]]:
    """Return what the agent returned, and what of that could not be understood."""
    for span in tree.outer_spans:
        if span.output is not None:
            return _as_returned(span)
        if span.error is not None:
            return AgentResult(None), []
        if span.reply and (answer := answer_of(span.reply)) is not None:
            return AgentResult(answer), []
    line = tree.main_line()
    return AgentResult(answer_of(line[-1][1].reply) if line else None), []


def _first_messages(tree: SpanTree) -> list[Message]:
    return next((step.messages for _, step in tree.main_line() if step.messages), [])


def _as_returned(span: Step) -> tuple[AgentResult, list[str]]:
    """Read a span's output as an agent's result is read."""
    if not isinstance(span.output, dict | list):
        return AgentResult(span.output), []
    from tallymark.messages.frameworks import recognise

    try:
        result = recognise(span.output, span.input, [])
    except (RuntimeError, UnfinishedReplyError):  # It paused, or its model was cut off.
        return AgentResult(None), []
    except UNREADABLE as error:
        return AgentResult(None), [getattr(error, "what", "an output that cannot be read")]
    return result or AgentResult(span.output), []


def _without_state(input: Any) -> Any:
    """Return the question of a graph whose state is nothing but messages."""
    if not isinstance(input, dict) or [key for key in input if input[key]] != ["messages"]:
        return input
    from tallymark.messages.history import conversation_in
    from tallymark.messages.standard import standardised

    with suppress(*UNREADABLE):
        read_chat(messages := conversation_in(input))
        return _question(standardised(messages or ())) or input
    return input


def _question(messages: list[Message]) -> Any:
    asked = [message for message in messages if message["role"] not in ("system", "developer")]
    if any("unread" in message for message in asked):
        return None
    kept = ("role", "content", "tool_calls", "tool_call_id")
    asked = [{key: message[key] for key in kept if key in message} for message in asked]
    return asked[0].get("content") if len(asked) == 1 else asked or None
