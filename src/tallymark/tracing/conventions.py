"""Reads a span, in whichever conventions it follows, into a `Step`."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import as_text, part
from tallymark.messages.calls import with_fees
from tallymark.messages.chat import UNREADABLE, Message, outcome_of
from tallymark.messages.documents import content_of
from tallymark.messages.endings import is_cut_short
from tallymark.messages.parts import Result
from tallymark.messages.reader import opened, reply_in, turns_in
from tallymark.messages.standard import joined, standardised
from tallymark.messages.traces.step import OWN_SOURCE, Step
from tallymark.tracing.attributes import Attributes, Facts, data, first
from tallymark.tracing.dialects import readers_for
from tallymark.tracing.events import Event, error_of, facts_in

_SESSION = (
    *("session.id", "langfuse.session.id", "ai.telemetry.metadata.sessionId"),
    *("traceloop.association.properties.session_id", "gen_ai.conversation.id"),
    "traceloop.association.properties.thread_id",
)
_USER = (
    *("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId"),
    "traceloop.association.properties.user_id",
)
_IDS = frozenset({*_SESSION, *_USER, "mlflow.trace.session", "mlflow.trace.user"})
# What only a span of a model or of a tool would have.
_OF_A_STEP = re.compile(
    r"(?i)(?:^|[._])(?:llm\.(?:prompt|completion)|token_count|tool[._](?:name|calls?)"
    r"|(?:input|output)[._]messages|(?:input|output|prompt|completion)_tokens)(?:\.|$)"
    r"|^(?:langsmith|braintrust)\."
)
_CUT = "messages that are not whole JSON, as after a limit on the length of attributes"


def read_span(step: Step, attributes: Attributes, events: list[Event], dropped: int = 0) -> Step:
    """Fill in a step that has its ids and times, and an `error` if its status is one.

    `dropped` is how many attributes its sender left out, as it had too many.
    """
    step.attributes, step.events = attributes, events
    step.error = error_of(step.error, attributes, events)
    step.experiment = bool(attributes.get("tallymark.experiment"))
    try:
        facts = _facts(attributes, events)
        step.is_known = bool(facts) or step.source == OWN_SOURCE
        if not _IDS.isdisjoint(attributes):
            session = facts.get("session_id") or first(attributes, *_SESSION)
            user = facts.get("user_id") or first(attributes, *_USER)
            step.session_id, step.user_id = as_text(session) or None, as_text(user) or None
        if facts:
            _fill(step, facts, dropped)
        if "kind" not in facts and not step.unread:
            if sign := next(filter(_is_of_a_step, attributes), None):
                step.unread.append(f"the attribute {sign[:60]!r}")
    except UNREADABLE:
        step.unread.append("attributes in an unexpected form")
        step.reply = _unread("assistant", step.unread[-1]) if step.kind == "model" else None
    return step


def _facts(attributes: Attributes, events: list[Event]) -> Facts:
    found = [read(attributes) for read in readers_for(attributes)]
    if events and (in_events := facts_in(events)):
        found.append(in_events | Facts(kind="model"))
    facts: Any = {}
    for one in reversed(found):
        facts |= {name: value for name, value in one.items() if value is not None}
    return facts  # type: ignore[no-any-return]


def _fill(step: Step, facts: Facts, dropped: int) -> None:
    step.kind = facts.get("kind") or "other"
    step.input, step.output = facts.get("input"), facts.get("output")
    step.error = as_text(facts["error"]) if step.error is None and "error" in facts else step.error
    step.unread += filter(None, [facts.get("unread")])
    if step.kind == "tool" and "name" not in facts and step.name.startswith("handoff"):
        step.kind = "other"  # The model's reply has this call, under its real name.
    elif step.kind == "model":
        _model(step, facts, dropped)
    elif step.kind == "tool":
        _tool(step, facts)
    elif step.kind == "retriever":
        _retriever(step, facts)
    elif step.kind == "guardrail":
        step.fired = bool(facts.get("fired")) or step.error is not None
    elif step.kind == "agent":
        step.subject = as_text(facts.get("name")) or step.name
        step.messages = _read(facts.get("messages"), "user", step)
        replies = _read(facts.get("replies"), "assistant", step)
        step.reply = replies[-1] if replies and replies[-1]["role"] == "assistant" else None
    if "tokens" in facts or "cost" in facts or step.kind == "model":
        _spending(step, facts)


def _model(step: Step, facts: Facts, dropped: int) -> None:
    """Read the messages from their own attributes, else from the whole request and response."""
    request, response = step.input, step.output
    messages, replies = facts.get("messages"), facts.get("replies")
    instructions, endings = facts.get("instructions"), facts.get("ending")
    if messages is None or (dropped and request is not None):
        messages, instructions = _in_request(request)
    if replies is None or (dropped and response is not None):
        replies = _in_response(response, facts)
        endings = endings or facts.get("ending")
    step.messages = _read(messages, "user", step)
    if instructions:
        step.messages[:0] = _read([{"role": "system", "content": instructions}], "system", step)
    if said := [one for one in _read(replies, "assistant", step) if one["role"] == "assistant"]:
        step.reply = joined(said) if facts.get("choices") in (None, 1, "1") else said[0]
    if dropped and (request is None or response is None):
        step.unread.append(f"too many attributes, of which its sender left out {dropped}")
        step.reply = None
    if step.reply is None and step.unread:
        step.reply = _unread("assistant", step.unread[-1])
    if calls := step.reply and step.reply.get("tool_calls"):
        hosted = (call["function"]["name"] for call in calls if "hosted" in call)
        facts["tokens"] = with_fees(facts.get("tokens"), hosted)
    step.input = None if step.messages and "unread" not in step.messages[-1] else request
    step.output = None if step.reply and "unread" not in step.reply else response
    offered = facts.get("tools") or part(request, "tools") or part(part(request, "config"), "tools")
    step.tools = _definitions(offered)
    endings = endings if isinstance(endings, list) else [endings]
    if isinstance(replies, list):
        endings = [*endings, *(part(one, "finish_reason") for one in replies[-1:])]
    step.ending = next(filter(is_cut_short, endings), None)
    if step.reply is None and any(endings):
        step.asks_for_tools = any(re.match("(?i)tool|function", str(word)) for word in endings)
    named = (facts.get("provider"), facts.get("model") or facts.get("answering_model"))
    step.subject = ":".join(filter(None, map(as_text, named))) or None


def _in_request(request: Any) -> tuple[Any, Any]:
    """Return the messages and the instructions in the body of a request."""
    if not isinstance(request, dict) or opened(request)[0]:
        return request, None
    messages = part(request, "messages", "contents", "input", "prompt") or request
    if isinstance(messages, list) and len(messages) == 1 and isinstance(messages[0], list):
        [messages] = messages  # LangChain's batch
    told = part(request, "system", "instructions")
    return messages, told or part(part(request, "config"), "system_instruction")


def _in_response(response: Any, facts: Facts) -> Any:
    """Return the messages of a response, and add what else it says to the facts."""
    if not isinstance(response, dict) or (reply := reply_in(response)) is None:
        return response
    facts.setdefault("ending", reply.ending)
    facts.setdefault("answering_model", reply.model)
    facts.setdefault("tokens", read_tokens(reply.usage, response))
    return reply.messages


def _read(given: Any, role: str, step: Step) -> list[Message]:
    """Read a list of messages, a single one or a text. Note on the step what is not understood."""
    if given is None:
        return []
    if isinstance(given, str):
        is_cut = given.startswith(('[{"', '{"', "[{'", "[\n", "{\n")) and data(given) is given
        messages = [_unread(role, _CUT) if is_cut else {"role": role, "content": given}]
    else:
        listed = given if isinstance(given, list) else [given]
        messages = standardised([_with_role(one, role) for one in listed])
    for message in messages:
        if "unread" in message and message["unread"] not in step.unread:
            step.unread.append(message["unread"])
    return messages


def _with_role(message: Any, role: str) -> Any:
    """Some instrumentation leaves out a role that goes without saying."""
    if type(message) is not dict or "role" in message or "type" in message:
        return message
    is_one = message.keys() & {"content", "contents", "parts", "tool_calls", "finish_reason"}
    return message | {"role": role} if is_one else message


def _unread(role: str, what: str) -> Message:
    return {"role": role, "content": None, "unread": what}


def _definitions(offered: Any) -> list[dict[str, Any]]:
    tools = []
    for given in offered if isinstance(offered, list) else ():
        given = data(part(part(given, "tool"), "json_schema") or given)
        declared = part(given, "function_declarations", "functionDeclarations")
        for tool in declared if isinstance(declared, list) else [part(given, "function") or given]:
            schema = data(part(tool, "parameters", "input_schema", "inputSchema"))
            fields = {"name": part(tool, "name"), "description": part(tool, "description")}
            fields["parameters"] = schema
            if isinstance(fields["name"], str):
                tools.append({key: value for key, value in fields.items() if value is not None})
    return tools


def _tool(step: Step, facts: Facts) -> None:
    step.subject, step.input = as_text(facts.get("name")) or step.name, data(step.input)
    id = facts.get("call_id")
    if isinstance(step.output, dict) and opened(step.output)[0] == "tool":  # LangChain's message
        found = (one for turn in turns_in([step.output]) for one in turn.parts)
        for result in (one for one in found if type(one) is Result):
            outcome, id = outcome_of(result), id or result.id
            step.output = outcome.get("output")
            step.error = step.error or as_text(outcome.get("error")) or None
    step.call_id = as_text(id) or None


def _retriever(step: Step, facts: Facts) -> None:
    found = facts.get("documents")
    if found is None:
        found = part(step.output, "documents") if isinstance(step.output, dict) else step.output
    if isinstance(found, list):
        step.documents, step.output = list(map(content_of, found)), None if found else []
    elif "documents" in facts:
        step.unread.append("documents that are not a whole list")


def _spending(step: Step, facts: Facts) -> None:
    if tokens := facts.get("tokens"):
        step.input_tokens, step.output_tokens = tokens.input, tokens.output
        step.usage = None if tokens == Tokens(tokens.input, tokens.output) else tokens
    with suppress(TypeError, ValueError, OverflowError):
        step.cost = cost if 0 <= (cost := float(facts.get("cost", -1))) < 1e15 else None
    if step.source != OWN_SOURCE:  # Our client has priced its calls, or has found that it cannot.
        provider = as_text(facts.get("provider")) or "unknown"
        models = dict.fromkeys(map(as_text, (facts.get("model"), facts.get("answering_model"))))
        step.priced_as = [f"{provider}:{model}" for model in models if model]


@lru_cache(maxsize=4096)
def _is_of_a_step(attribute: str) -> bool:
    return bool(_OF_A_STEP.search(attribute))
