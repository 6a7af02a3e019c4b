"""What was said in some messages, and which tools were called.

The reader and its forms are imported only when there are messages, as most runs have none.
"""

from typing import Any

from msgspec import Struct

from tallymark.core.values import as_text, decode_unambiguous, part, plain, quoted
from tallymark.messages.calls import arguments_of, failure, own_failure, read_call, result_text

Message = dict[str, Any]

UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
"""What reading raises for content that is not as its form says."""


class UnknownFormError(ValueError):
    """Some messages hold something that no form knows."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"the messages hold {what}, which Tallymark does not know. Give each as "
            '{"role": ..., "content": ..., "tool_calls": ...}, or return an AgentResult.'
        )
        self.what = what


class Chat(Struct):
    """What was said, and which tools were called."""

    turns: list[dict[str, str]] = []
    calls: list[dict[str, Any]] = []
    answer: str = ""
    """The text of the assistant's last message."""
    hosted: list[str] = []
    """The names of the calls that the provider ran itself, for which it may charge."""
    has_content: bool = False
    """Whether that message has a call or a text, even an empty one."""
    is_paused: bool = False
    """Whether that message waits for someone to approve a call."""
    lacks_calls: bool = False
    """Whether it begins with a result of an unknown tool, as the call has been trimmed away."""


def role_of(message: Any) -> str | None:
    """Return who a message is from, or `None` if it is not a message."""
    from tallymark.messages.reader import opened

    return opened(message)[0]


def is_chat(value: Any) -> bool:
    """Tell whether a value is a list of chat messages, of which some may be of an unknown kind."""
    if not isinstance(value, list | tuple) or not value or isinstance(value[0], str | int | float):
        return False
    from tallymark.messages.reader import ROLES, opened

    has_answer, has_others = False, False
    for message in value:
        role, holder = opened(message)
        if role is None and part(message, "type") is None:
            return False
        has_others = has_others or role not in ROLES
        if role == "assistant" and not has_answer:
            has_answer = part(holder, "content", "parts", "tool_calls", "item") is not None
    return has_answer or not has_others


def text_of(content: Any) -> str | None:
    """Return the text of a message's content, which may be a list of parts."""
    if not isinstance(content, list):
        return None if content is None else as_text(content)
    from tallymark.messages.reader import Turn, parts_in

    return Turn("assistant", parts_in(content)).text or None


def read_calls(
    calls: Any, expected: bool = False, *, keeps_output: bool = False
) -> list[dict[str, Any]]:
    """Read a list of calls, a single one, or those in a list of chat messages."""
    if isinstance(calls, str) and calls.lstrip().startswith(("[", "{")):
        calls = decode_unambiguous(calls)
    listed = calls if isinstance(calls, list | tuple) else [calls]
    is_named = bool(listed) and type(listed[0]) is dict and "name" in listed[0]
    if (not is_named or part(listed[0], "role", "type")) and is_chat(listed):
        return read_chat(listed).calls
    read = [read_call(call, expected) for call in listed]
    for call, given in zip(read, listed, strict=True) if keeps_output else ():
        call["output"] = part(given, "output", "result")
    return read


def read_chat(messages: Any, *, skips_unknown: bool = False) -> Chat:
    """Read messages. Each call gets the `output` of its result, if that is among them.

    Raises `UnknownFormError` for anything that no form knows. `skips_unknown` is only for telling
    whether two conversations have the same turns.
    """
    from tallymark.messages import parts
    from tallymark.messages.reader import turns_in
    from tallymark.messages.waiting import Waiting

    if not isinstance(messages, list | tuple):
        raise ValueError(f"{quoted(messages)} is not a list of messages.")
    chat, waiting, has_called = Chat(), Waiting[dict[str, Any]](), False
    for turn in turns_in(messages):
        has_called, attached = has_called and turn.is_item and turn.role == "assistant", []
        chat.is_paused = chat.is_paused and turn.role != "assistant"
        if turn.role == "assistant" and not has_called:
            waiting.next_reply()
        for one in turn.parts:
            if type(one) is parts.Call:
                if entry := one.approval_request_id and waiting.take(one.approval_request_id, None):
                    entry |= _entry(one)
                else:
                    chat.calls.append(entry := _entry(one))
                    entry |= {"with_previous": True} if has_called else {}
                chat.hosted += [one.name] if one.is_hosted else []
                waiting.add(one.id, one.name, entry)
                has_called = True
            elif type(one) is parts.Result and (asked := waiting.take(one.id, one.name)):
                asked |= outcome_of(one)
            elif type(one) is parts.Result:
                _add_trimmed(one, chat)
            elif type(one) is parts.Pause:
                chat.is_paused = True
            elif type(one) is parts.Attachment:
                attached.append(f"[{one.kind}]")
            elif type(one) is parts.Unknown and not skips_unknown:
                raise UnknownFormError(one.what)
        text = turn.text
        if turn.role != "tool" and (text or attached):
            chat.turns.append({"role": turn.role, "content": text or " ".join(attached)})
        if turn.role == "assistant" and (text or not turn.is_item):
            chat.answer, chat.has_content = text or "", text is not None
        chat.has_content = chat.has_content or has_called
    return chat


def outcome_of(result: Any) -> dict[str, Any]:
    """Return a `Result` as a call's `output`, and its `error` if it failed."""
    output = result_text(result.output) or plain([result.output])[0]
    outcome = {"output": output, "error": failure(result.source, output)}
    return {key: value for key, value in outcome.items() if value is not None}


def _add_trimmed(result: Any, chat: Chat) -> None:
    """A result with no call before it shows that there was one."""
    if not isinstance(result.name, str):
        chat.lacks_calls = chat.lacks_calls or not chat.calls
    elif all(call["name"] != result.name for call in reversed(chat.calls)):
        chat.calls.append({"name": result.name} | outcome_of(result))


def _entry(call: Any) -> dict[str, Any]:
    entry = {"name": call.name}
    if call.arguments is not None:
        entry["arguments"] = plain([arguments_of(call.arguments)])[0]
    if error := own_failure(call.source):
        entry["error"] = error
    return entry
