"""OpenAI's Responses API, in which calls and results are items beside the messages."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import part
from tallymark.messages import parts
from tallymark.messages.parts import Call, Form, Part, Pause, Reader, Reply, Result

_HOSTED = (
    *("web_search", "file_search", "tool_search", "code_interpreter", "computer", "shell"),
    *("local_shell", "apply_patch", "image_generation", "clock", "video_metadata", "video_read"),
)
_NOTES = (
    *("reasoning_deadline", "current_time_reminder", "compaction_trigger", "item_reference"),
    *("configuration_update", "additional_tools", "mcp_list_tools", "mcp_approval_response"),
)


def _hosted(item: Any) -> Iterable[Part]:
    """Read the call of one of OpenAI's own tools, which is named by its type."""
    id = part(item, "call_id", "id")
    yield Call(part(item, "type").removesuffix("_call"), None, id, item, is_hosted=True)
    if (found := part(item, "results")) is not None:
        yield Result(found, id)


def _mcp(item: Any) -> Iterable[Part]:
    for one in parts.hosted_call(item):
        if isinstance(one, Call):
            one.approval_request_id = part(item, "approval_request_id")
        yield one
    if part(item, "output") is not None:
        yield from parts.result(item)


_OF_THE_MODEL: dict[str, Reader] = {
    **parts.each(parts.call, "function_call", "custom_tool_call"),
    "mcp_approval_request": lambda item: (*parts.call(item), Pause()),
    **parts.each(_hosted, "program", *(f"{tool}_call" for tool in _HOSTED)),
    **parts.each(parts.nothing, "reasoning", "compaction", *_NOTES),
    "mcp_call": _mcp,
}
_OF_A_TOOL = parts.each(
    parts.result,
    *(f"{tool}_call_output" for tool in ("function", "custom_tool", *_HOSTED)),
    *("program_output", "tool_search_output"),
)


def _message(item: Any) -> tuple[str, Any] | None:
    kind = str(part(item, "type"))
    role = "assistant" if kind in _OF_THE_MODEL else "tool" if kind in _OF_A_TOOL else None
    return None if role is None else (role, {"item": [item]})


def _reply(value: Any) -> Reply | None:
    if part(value, "object") != "response" or not isinstance(part(value, "output"), list):
        return None
    ending = part(part(value, "incomplete_details"), "reason") or part(value, "status")
    if error := part(value, "error"):
        ending = f"{ending}: {part(error, 'message') or error}"
    model, usage = part(value, "model"), part(value, "usage")
    return Reply(
        part(value, "output"), ending, "openai", model, usage, part(value, "output_parsed")
    )


FORM = Form(
    types={
        **_OF_THE_MODEL,
        **_OF_A_TOOL,
        **parts.each(parts.text, "input_text", "output_text"),
        "input_image": parts.attachment("image"),
        "input_file": parts.attachment("file"),
    },
    fields={"item": None},
    message=_message,
    reply=_reply,
)
