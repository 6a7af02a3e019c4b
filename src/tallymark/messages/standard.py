"""Messages of any form in OpenAI's chat form, as traces keep them; and back again for a model."""

from collections.abc import Iterable, Iterator
from typing import Any

from tallymark.core.values import as_text, encode
from tallymark.messages.calls import failure, result_text
from tallymark.messages.chat import Message
from tallymark.messages.forms.opentelemetry import STATE
from tallymark.messages.parts import Attachment, Call, Result, State, Unknown
from tallymark.messages.reader import Turn, turns_in
from tallymark.messages.waiting import Waiting

_OF_EVERY_PROVIDER = ("role", "content", "tool_calls", "id", "type", "function")
_OF_A_PLAIN_MESSAGE = frozenset({"role", "content", "parts", "name", "finish_reason"})
_OF_A_TRACE = (STATE, "lacks", "unread", "is_error")


def standardised(messages: Iterable[Any]) -> list[Message]:
    """Return messages with a text as their `content`, and these keys where they apply.

    `lacks` names an attachment that was left out, and `unread` something that no form knows.
    `is_error` marks a tool's failure. `provider_state` is for `as_sent`.
    """
    read: list[Message] = []
    waiting = Waiting[str]()
    for turn in _plain_or_turns(messages):
        if isinstance(turn, dict):
            read.append(turn)
            continue
        message, results = _message(turn)
        if calls := message.get("tool_calls"):
            goes_on = read and read[-1]["role"] == "assistant" and not message["content"]
            if not goes_on:
                waiting.next_reply()
            for number, call in enumerate(calls):
                id = call["id"]
                call["id"] = id or f"call_{len(read)}_{number}"
                waiting.add(id, call["function"]["name"], call["id"])
            if goes_on:  # A model takes the calls of one reply only in one message.
                message = joined([read.pop(), message])
        is_empty = len(message) == 2 and not message["content"]
        is_empty = is_empty and (results or turn.role == "assistant") and turn.text is None
        # Some spans give a call the id of its item, and its result that of the call.
        ids = [waiting.take(one.id, one.name) or waiting.take(None, None) for one in results]
        answers = list(map(_answer, results, ids))
        own = [] if is_empty else [message]
        read += own + answers if turn.role == "assistant" else answers + own
    return read


def joined(messages: list[Message]) -> Message:
    """Return the messages of one reply as one."""
    if len(messages) == 1:
        return messages[0]
    whole: Message = {"role": "assistant", "content": None}
    for message in messages:
        whole |= message
    texts = [message["content"] for message in messages if message["content"] is not None]
    whole["content"] = "\n\n".join(filter(None, texts)) if texts else None
    if "tool_calls" in whole:
        whole["tool_calls"] = [call for one in messages for call in one.get("tool_calls", ())]
    return whole


def as_sent(message: Message) -> Message:
    """Return a trace's message as its provider wants it back."""
    state = dict(message.get(STATE) or {})
    of_calls, thoughts = state.pop("tool_calls", None), state.pop("content", None)
    sent = state | {key: value for key, value in message.items() if key not in _OF_A_TRACE}
    if isinstance(of_calls, dict) and "tool_calls" in sent:
        sent["tool_calls"] = [of_calls.get(call["id"], {}) | call for call in sent["tool_calls"]]
    if isinstance(thoughts, list):
        sent["content"] = thoughts + [{"type": "text", "text": sent["content"]}] * bool(
            sent["content"]
        )
    return sent


def to_parts(message: Message) -> dict[str, Any]:
    """Return a message that a model was sent or has given, as the GenAI conventions have it."""
    found: list[dict[str, Any]] = []
    for one in (one for turn in turns_in([message]) for one in turn.parts):
        if type(one) is Call:
            found.append({"type": "tool_call", "id": one.id, "name": one.name})
            found[-1]["arguments"] = one.arguments
        elif type(one) is Result:
            response = result_text(one.output) or one.output
            found.append({"type": "tool_call_response", "id": one.id, "response": response})
        elif type(one) is Attachment:
            found.append({"type": "blob", "modality": one.kind})
        elif type(one) is Unknown:
            found.append({"type": "unknown"})
        elif type(one) is not State:
            found.append({"type": "text", "content": getattr(one, "text", "")})
    state = _state_of(message) if message.get("role") == "assistant" else None
    return {"role": message.get("role"), "parts": found} | ({STATE: state} if state else {})


def _plain_or_turns(messages: Iterable[Any]) -> Iterator[Message | Turn]:
    """Most of a trace's messages are one text and nothing else, and need no reader."""
    for message in messages:
        if type(message) is dict and message.keys() <= _OF_A_PLAIN_MESSAGE:
            role, said = message.get("role"), message.get("content")
            if type(pieces := message.get("parts")) is list and len(pieces) == 1 and said is None:
                is_text = type(piece := pieces[0]) is dict and piece.get("type") == "text"
                said, pieces = piece.get("content") if is_text and len(piece) == 2 else None, None
            if type(said) is str and pieces is None and role in ("user", "assistant", "system"):
                yield {"role": role, "content": said}
                continue
        yield from turns_in([message])


def _state_of(message: Message) -> dict[str, Any]:
    """Return what a reply holds for its own provider alone."""

    def own(holder: Message) -> Message:
        return {key: value for key, value in holder.items() if key not in _OF_EVERY_PROVIDER}

    content, calls = message.get("content"), message.get("tool_calls") or ()
    blocks = content if isinstance(content, list) else ()
    thoughts = [
        b for b in blocks if isinstance(b, dict) and str(b.get("type")).endswith("thinking")
    ]
    of_calls = {as_text(c.get("id")): own(c) for c in calls if isinstance(c, dict) and own(c)}
    kept = {"content": thoughts, "tool_calls": of_calls}
    return own(message) | {key: value for key, value in kept.items() if value}


def _message(turn: Turn) -> tuple[Message, list[Result]]:
    message: Message = {"role": turn.role, "content": turn.text}
    results = []
    for one in turn.parts:
        if type(one) is Call:
            given = one.arguments
            text = given if type(given) is str else encode(given or {}).decode()
            call = {"id": as_text(one.id), "type": "function"}
            function = {"name": one.name, "arguments": text or "{}"}
            message.setdefault("tool_calls", []).append(call | {"function": function})
            if one.state:
                kept = message.setdefault(STATE, {}).setdefault("tool_calls", {})
                kept[call["id"]] = one.state
        elif type(one) is Result:
            results.append(one)
        elif type(one) is Attachment:
            message["lacks"] = one.kind
        elif type(one) is Unknown:
            message["unread"] = one.what
        elif type(one) is State:
            message[STATE] = message.get(STATE, {}) | one.keys
    return message, results


def _answer(result: Result, id: str | None) -> Message:
    text = result_text(result.output)
    text = as_text(result.output) if text is None else text
    message = {"role": "tool", "tool_call_id": id or as_text(result.id), "content": text}
    error = failure(result.source, None)
    return message | {"content": text or as_text(error), "is_error": True} if error else message
