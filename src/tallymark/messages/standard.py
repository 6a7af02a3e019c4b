"""Messages of any form in OpenAI's chat form, as traces keep them; and back again for a model."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from tallymark.core.values import as_text, encode
from tallymark.messages.calls import failure, own_failure, result_text
from tallymark.messages.chat import Message
from tallymark.messages.forms.opentelemetry import STATE
from tallymark.messages.parts import Attachment, Call, Result, State, Text, Unknown
from tallymark.messages.reader import Turn, turns_in
from tallymark.messages.waiting import Waiting

_OF_EVERY_PROVIDER = ("role", "content", "tool_calls", "id", "type", "function")
_OF_A_PLAIN_MESSAGE = frozenset({"role", "content", "parts", "name", "finish_reason"})
_OF_A_TRACE = (STATE, "lacks", "unread", "is_error")


def standardised(messages: Iterable[Any]) -> list[Message]:
    """Return messages with a text as their `content`, and these keys where they apply.

    `lacks` names an attachment that was left out, and `unread` something that no form knows.
    `is_error` marks a tool's failure. `provider_state` is for `as_sent`. A call that the provider
    ran itself is marked `hosted`, and has its own `output` or `error`. If it needed approval, its
    `tool_call_id` is the id of the call that asked for that.
    """
    read: list[Message] = []
    waiting, made_ids = Waiting[Message](), count()
    for turn in _plain_or_turns(messages):
        if isinstance(turn, dict):
            read.append(turn)
            continue
        message, results = _message(turn)
        calls = message.get("tool_calls", ())
        # A model takes the calls of one reply only in one message.
        goes_on = calls and read and read[-1]["role"] == "assistant" and not message["content"]
        if calls and not goes_on:
            waiting.next_reply()
        for call in calls:
            waiting.add(call["id"], call["function"]["name"], call)
            call["id"] = call["id"] or f"call_{next(made_ids)}"
        answers = []
        for result in results:
            # Some spans give a call the id of its item, and its result that of the call.
            call = waiting.take(result.id, result.name) or waiting.take(None, None) or {}
            answers.append(_answer(result, call.get("id")))
            if "hosted" in call:
                answer = answers.pop()
                call["output"] = answer["content"]
                if "is_error" in answer:
                    call.setdefault("error", answer["content"] or "error")
        is_empty = len(message) == 2 and turn.text is None and (results or turn.role == "assistant")
        if goes_on:
            _add_to(read[-1], message)
        own = [] if is_empty or goes_on else [message]
        read += own + answers if turn.role == "assistant" else answers + own
    return read


def joined(messages: list[Message]) -> Message:
    """Return the messages of one reply as one. As of a result, the last text is what it says."""
    whole, *others = messages
    for message in others:
        if message["content"]:  # The model went on, so it did not wait for these.
            whole["tool_calls"] = [one | {"hosted": True} for one in whole.get("tool_calls", ())]
        _add_to(whole, message)
    return {key: value for key, value in whole.items() if key != "tool_calls" or value}


def _add_to(reply: Message, more: Message) -> None:
    (calls := reply.setdefault("tool_calls", [])).extend(more.get("tool_calls", ()))
    reply |= more | {"content": more["content"] or reply["content"], "tool_calls": calls}


def as_sent(message: Message) -> Message:
    """Return a trace's message as its provider wants it back."""
    state = dict(message.get(STATE) or {})
    of_calls, thoughts = state.pop("tool_calls", None), state.pop("content", None)
    sent = state | {key: value for key, value in message.items() if key not in _OF_A_TRACE}
    of_calls = of_calls if isinstance(of_calls, dict) else {}
    if calls := [call for call in sent.pop("tool_calls", ()) if "hosted" not in call]:
        sent["tool_calls"] = [of_calls.get(call["id"], {}) | call for call in calls]
    if isinstance(thoughts, list):
        said = [{"type": "text", "text": sent["content"]}] if sent["content"] else []
        sent["content"] = thoughts + said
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
        elif type(one) is Text:
            found.append({"type": "text", "content": one.text})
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
            call: Message = {"id": as_text(one.id), "type": "function"}
            call |= {"hosted": True} if one.is_hosted else {}
            if one.approval_request_id:
                call["tool_call_id"] = as_text(one.approval_request_id)
            if one.is_hosted and (error := own_failure(one.source)):
                call["error"] = error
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
