"""The loop of an agent: ask the model, run the tools that it asks for, and ask again."""

from collections.abc import Awaitable, Callable
from typing import Any

from tallymark.core.describing import describe_error
from tallymark.core.errors import EvalError, ModelAccessError
from tallymark.core.values import as_text, count, plain
from tallymark.messages.calls import asked_together, read_call
from tallymark.messages.chat import Message
from tallymark.tracing.spans import finish, step

Ask = Callable[[list[Message]], Awaitable[Message]]
Use = Callable[[str, Any, str], Awaitable[Any]]
"""Takes a tool's name, its arguments and the call's id."""


class Halt(EvalError):
    """An error that ends the loop. Any other error of a tool is reported to the model."""


class ToolError(Exception):
    """A tool's failure, in the words that the model is to get."""


async def converse(
    messages: list[Message], ask: Ask, use: Use, max_steps: int
) -> list[dict[str, Any]]:
    """Add to `messages` until the model answers, and return the tool calls that were made.

    If the last message asks for tools, they come first.
    """
    calls: list[dict[str, Any]] = []
    for asked in range(max_steps + 1):
        pending = messages[-1].get("tool_calls") or ()
        if asked and not pending:
            return calls
        if asked == max_steps:
            break
        before = len(calls)
        for call in pending:
            calls.append(made := await _call(call, use))
            said = f"Error: {made['error']}" if "error" in made else as_text(made["output"])
            messages.append({"role": "tool", "tool_call_id": call.get("id"), "content": said})
        asked_together(calls[before:])
        messages.append(await ask(list(messages)))
    raise EvalError(f"The agent gave no answer in {count(max_steps, 'model call')}; see max_steps.")


async def _call(call: dict[str, Any], use: Use) -> dict[str, Any]:
    made: dict[str, Any] = {"arguments": {}} | read_call(call)
    try:
        with step("tool", made["name"], made["arguments"]) as opened:
            opened.set({"gen_ai.tool.call.id": call.get("id")})
            output = plain(await use(made["name"], plain(made["arguments"]), call.get("id", "")))
            finish(opened, "tool", output)
    except (Halt, ModelAccessError):
        raise
    except ToolError as error:
        return made | {"error": str(error)}
    except Exception as error:
        return made | {"error": describe_error(error)[0]}
    return made | {"output": output}
