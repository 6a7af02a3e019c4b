"""OpenAI's Chat Completions, with what compatible servers add."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import as_text, part
from tallymark.messages import parts
from tallymark.messages.parts import Attachment, Call, Form, Part, Reply, State, Text


def _tool_calls(listed: Any) -> Iterable[Part]:
    for one in parts.calls(listed):
        if isinstance(one, Call) and (extra := part(one.source, "extra_content")):
            one.state = {"extra_content": extra}  # Gemini's signature of its thoughts
        yield one


def _audio(audio: Any) -> Iterable[Part]:
    transcript = part(audio, "transcript")
    return (Text(transcript) if isinstance(transcript, str) else Attachment("audio"),)


def _reply(value: Any) -> Reply | None:
    if part(value, "object") != "chat.completion":
        return None
    choice = (part(value, "choices") or [None])[0]
    message = part(choice, "message")
    return Reply(
        [] if message is None else [message],
        part(choice, "finish_reason"),
        "openai",
        part(value, "model"),
        part(value, "usage"),
        part(message, "parsed"),
    )


FORM = Form(
    types={
        **parts.each(parts.text, "text", "refusal"),
        **parts.each(_tool_calls, "function", "custom"),
        "image_url": parts.attachment("image"),
        "input_audio": parts.attachment("audio"),
        "file": parts.attachment("file"),
        "reference": parts.nothing,  # Mistral's citation
    },
    keys={"text": lambda said: (Text(as_text(said)),)},
    fields={
        "tool_calls": _tool_calls,
        "function_call": parts.calls,
        "content": None,
        "refusal": None,
        "audio": _audio,
        "reasoning_content": lambda thoughts: (State({"reasoning_content": thoughts}),),
    },
    reply=_reply,
)
