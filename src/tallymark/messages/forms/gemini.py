"""Gemini's contents, as the REST API and the google-genai package write them."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Call, Form, Part, Reader, Reply, Result


def _both_spellings(readers: dict[str, Reader]) -> dict[str, Reader]:
    camel = {name[0] + name.title().replace("_", "")[1:]: read for name, read in readers.items()}
    return readers | camel


def _response(given: Any) -> Iterable[Part]:
    output = part(given, "response")
    if isinstance(output, dict) and list(output) in (["result"], ["output"]):
        [output] = output.values()  # a response must be an object, so other values are wrapped
    return (Result(output, part(given, "id"), part(given, "name")),)


def _hosted(given: Any) -> Iterable[Part]:
    name = part(given, "tool_name", "toolName", "tool_type", "toolType")
    name = getattr(name, "value", name)
    return parts.hosted_call({"name": name, "args": part(given, "args"), "id": part(given, "id")})


def _message(value: Any) -> tuple[str, Any] | None:
    """A content with no role is the user's."""
    is_content = isinstance(value, dict) and value.keys() <= {"role", "parts"}
    first = (value.get("parts") or [None]) if is_content else None
    return ("user", value) if isinstance(first, list) and part(first[0], "text") else None


def _reply(value: Any) -> Reply | None:
    usage, candidates = part(value, "usage_metadata", "usageMetadata"), part(value, "candidates")
    blocked = part(part(value, "prompt_feedback", "promptFeedback"), "block_reason", "blockReason")
    first = candidates[0] if isinstance(candidates, list) and candidates else None
    content, ending = part(first, "content"), part(first, "finish_reason", "finishReason")
    if not (blocked or part(content, "parts") or (usage and ending)):
        return None
    return Reply(
        [{"role": "model", "parts": part(content, "parts") or []}],
        blocked or ending,
        "gemini",
        part(value, "model_version", "modelVersion"),
        usage,
        part(value, "parsed"),
        part(value, "automatic_function_calling_history") or [],
    )


FORM = Form(
    keys=_both_spellings(
        {
            "function_call": parts.call,
            "function_response": _response,
            "tool_call": _hosted,
            "tool_response": _response,
            "executable_code": lambda code: (Call("code_execution", code, is_hosted=True),),
            "code_execution_result": lambda ran: (
                Result(part(ran, "output"), name="code_execution"),
            ),
            **parts.each(parts.attachment("file"), "inline_data", "file_data"),
            **parts.each(parts.nothing, "thought", "thought_signature", "media_resolution"),
            **parts.each(parts.nothing, "video_metadata", "part_metadata"),
        }
    ),
    fields={"parts": None},
    message=_message,
    reply=_reply,
)
