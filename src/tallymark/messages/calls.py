"""A tool call as scorers see it, and whether it failed."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from tallymark.core.usage import Tokens
from tallymark.core.values import decode_unambiguous, part, plain, quoted

ANSWERING_TOOL = "final_result"
"""How pydantic-ai has a model give a structured answer. It is no tool of the agent's."""

_OUTPUT_TAKEN = ("Final result processed", "Output tool not used", "Returning structured response")
_PAID_TOOLS = frozenset({"file_search", "code_interpreter", "image_generation"})
_TEXT_TYPES = ("text", "input_text", "output_text")
_NAMES = ("name", "tool_name", "toolName", "tool", "function")
_ARGUMENTS = (
    "arguments",
    "args",
    "kwargs",
    "input",
    "parameters",
    "params",
    "tool_input",
    "tool_args",
    "input_parameters",
    "inputParameters",
)
_BOOKKEEPING = (
    "id",
    "type",
    "call_id",
    "tool_call_id",
    "output",
    "error",
    "is_error",
    "status",
    "with_previous",
    "description",
    "reasoning",
)


# OpenAI's messages have no flag for a failed tool, so its result is the only sign.
_TOOL_ERRORS = ("error:", "error executing tool", "an error occurred while running the tool")


def name_and_arguments(call: Any) -> tuple[Any, Any, Any]:
    """Return a call's name and arguments as they are given, and the object that holds them."""
    tool = part(call, "function", "custom")
    tool = call if tool is None or isinstance(tool, str) else tool
    return part(tool, *_NAMES), part(tool, *_ARGUMENTS), tool


def arguments_of(arguments: Any) -> Any:
    """Decode a tool call's arguments, which OpenAI sends as text."""
    try:
        is_text = isinstance(arguments, str | None)
        return decode_unambiguous(arguments or "{}") if is_text else arguments
    except (ValueError, RecursionError):
        return arguments


def read_call(call: Any, expected: bool = False) -> dict[str, Any]:
    """Return a call as its `name` and, where they apply, these keys.

    `arguments`; `error`, if the tool failed; and `with_previous`, if one message asked for both
    this call and the one before it, so that the two have no order.
    """
    if isinstance(call, str):
        return {"name": call}
    name, arguments, tool = name_and_arguments(call)
    if not isinstance(name, str):
        raise ValueError(f'{quoted(call)} is not a tool call. Write a name, or {{"name": ...}}.')
    if arguments is None and expected and isinstance(tool, dict):
        # Taking it for a name alone would accept any arguments.
        for key in tool.keys() - {*_NAMES, *_ARGUMENTS, *_BOOKKEEPING}:
            raise ValueError(
                f'the call to {name} has the key {key!r}. Put arguments under "arguments".'
            )
    read: dict[str, Any] = {"name": name}
    if arguments is not None:
        read["arguments"] = plain(arguments_of(arguments))
    if error := own_failure(call):
        read["error"] = error
    if part(call, "with_previous"):
        read["with_previous"] = True
    return read


def asked_together(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Mark the calls of one message as having no order, and return them."""
    for call in calls[1:]:
        call["with_previous"] = True
    return calls


def without_answer(
    calls: list[dict[str, Any]], output: Any, *, may_lack_result: bool = False
) -> list[dict[str, Any]]:
    """Leave out the call through which a framework had its model give a structured output.

    That is the last call, if the output has its arguments and the framework itself answered it.
    """

    def is_unreal(call: dict[str, Any]) -> bool:
        result = call.get("output")
        is_taken = may_lack_result if result is None else str(result).startswith(_OUTPUT_TAKEN)
        return is_taken and "error" not in call

    # For a union of types, pydantic-ai adds each type's name. A model may need several tries.
    tries = [call for call in calls if f"{call['name']}_".startswith(f"{ANSWERING_TOOL}_")]
    if any(map(is_unreal, tries)):
        unreal = {id(call) for call in tries if is_unreal(call) or "error" in call}
        return [call for call in calls if id(call) not in unreal]
    if not (
        calls and is_unreal(calls[-1]) and isinstance(given := calls[-1].get("arguments"), dict)
    ):
        return calls
    data = plain([output])[0]
    has_them = isinstance(data, dict) and all(data.get(key) == given[key] for key in given)
    return calls[:-1] if (given and has_them) or given == {"response": data} else calls


def with_fees(tokens: Tokens | None, hosted: Iterable[str]) -> Tokens | None:
    """Return a call's tokens, allowing for the provider's own tools that it has used."""
    names = [name.removesuffix("_call") for name in hosted]
    if tokens is None or not names:
        return tokens
    searches = max(tokens.web_searches, names.count("web_search"))
    is_complete = tokens.is_complete and _PAID_TOOLS.isdisjoint(names)
    return replace(tokens, web_searches=searches, is_complete=is_complete)


def result_text(result: Any) -> str | None:
    """Return a tool's result if it is a text, or a list of nothing but text parts."""
    if not isinstance(result, list) or not result:
        return result if isinstance(result, str) else None
    texts: list[Any] = [
        part(one, "text", "content")
        if part(one, "type") in _TEXT_TYPES or (isinstance(one, dict) and list(one) == ["text"])
        else None
        for one in result
    ]
    return "".join(texts) if all(isinstance(text, str) for text in texts) else None


def own_failure(call: Any) -> Any:
    """Return the `failure` of a call that holds its own result."""
    return failure(call, part(call, "output", "content", "result"))


def failure(item: Any, result: Any) -> Any:
    """Return what a call or a result's message says of having failed; `None` if it did not fail."""
    said = result_text(result) or ""
    data = arguments_of(said) if said.startswith("{") else result
    for one in (item, data) if isinstance(data, dict) else (item,):
        if (error := part(one, "error")) and (one is item or type(error) is not float):
            return plain([error])[0]
        if part(one, "is_error", "isError") or part(one, "status") == "error":
            return said or "the tool failed"
    has_failed = part(item, "status") == "failed" or said[:50].lower().startswith(_TOOL_ERRORS)
    return said or "the tool failed" if has_failed else None
