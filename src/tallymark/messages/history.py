"""Tells which of the messages that an agent returns were there before it was asked."""

from typing import Any

from tallymark.messages.chat import is_chat
from tallymark.messages.reader import turns_in


def conversation_in(input: Any) -> list[Any] | None:
    """Return the messages of a graph's input, in which a message may be a text or a pair."""
    given: Any = input.get("messages") if isinstance(input, dict) else input
    is_one = not isinstance(given, list | tuple) or (
        len(given) == 2 and given[0] in ("user", "human") and isinstance(given[1], str)
    )
    messages = [
        {"role": one[0], "content": one[1]}
        if isinstance(one, list | tuple) and len(one) == 2
        else {"role": "user", "content": one}
        if isinstance(one, str)
        else one
        for one in ([given] if is_one else given)
    ]
    return messages if is_chat(messages) else None


def ends_with_input(input: Any, messages: Any) -> bool:
    """Tell whether the last of some messages is the last of the input."""
    return [_role_and_text(messages[-1])] == _messages_of(input)[-1:]


def split(input: Any, messages: Any) -> tuple[list[Any], list[Any]]:
    """Return the messages that may be history or the agent's work, and those that are its work.

    Its work follows the input, and has the answers between the input's last questions. There is
    doubt where the question stands more often than the input has it, or only within a longer text.
    """
    *before, last = given = _messages_of(input) or [()]
    said = [_role_and_text(message) for message in messages]
    places = [n for n, one in enumerate(said) if one == last and last]
    if not places:
        start = _last_question_around(last, said)
        return list(messages[:start]), list(messages[start:])
    # A graph that asks its question again after a tool's result has not begun a new turn.
    starts = [n for n in places if n == 0 or said[n - 1][:1] != ("tool",)] or places
    start, earliest = starts[-1], starts[min(given.count(last), len(starts)) - 1]
    while before and before[-1][:1] == last[:1] == ("user",) and before[-1] in said[:start]:
        start -= 1 + said[:start][::-1].index(before.pop())
    return list(messages[earliest + 1 : start]), list(messages[start + 1 :])


def _last_question_around(input: tuple[Any, ...], said: list[tuple[Any, ...]]) -> int:
    """Return the place of the last question, if it has the input in it and the first does not."""
    asked = [n for n, one in enumerate(said) if one[:1] == input[:1] == ("user",) and one[1]]
    is_around = asked and input[1] in said[asked[-1]][1] and input[1] not in said[asked[0]][1]
    return asked[-1] if is_around else 0


def _messages_of(input: Any) -> list[Any]:
    if isinstance(input, dict) and not input.get("messages"):
        input = next(filter(is_chat, input.values()), None)
    return list(map(_role_and_text, conversation_in(input) or ()))


def _role_and_text(message: Any) -> tuple[Any, ...]:
    turns = list(turns_in([message]))
    return (turns[-1].role, turns[-1].text or "") if turns else ()
