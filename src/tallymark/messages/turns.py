"""Which turns of a conversation are the agent's work in this trial."""

from typing import Any

from tallymark.messages.chat import is_chat, read_chat


def continued(history: Any, messages: Any) -> Any:
    """Return a whole conversation: the history that a case gives, then the agent's messages.

    An agent may return the history too, or only its end, or only what is new.
    """
    if not (is_chat(history) and is_chat(messages)):
        return messages or history
    old, new = (read_chat(one, skips_unknown=True).turns for one in (history, messages))
    spoken = [turn for turn in new if turn["role"] not in ("system", "developer")]
    if old[:1] in (new[:1], spoken[:1]):
        return messages
    repeated = next((n for n in range(len(old), 0, -1) if old[-n:] == spoken[:n]), 0)
    return [*history, *spoken[repeated:]] if repeated else [*history, *messages]


def new_answers(history: Any, conversation: Any) -> list[str]:
    """Return what the assistant says in a conversation, apart from what the history has."""
    known = read_chat(history, skips_unknown=True).turns if is_chat(history) else []
    answers = []
    for turn in read_chat(conversation).turns if is_chat(conversation) else ():
        if turn in known:
            known.remove(turn)
        elif turn["role"] == "assistant":
            answers.append(turn["content"])
    return answers
