"""What is read from a trial's context once its agent has answered, or has failed to."""

import re
from contextlib import suppress
from typing import Any

from tallymark.core.errors import DatasetError
from tallymark.core.records import Case, CaseResult, Measured
from tallymark.core.scope import TrialContext, record
from tallymark.core.usage import ModelCall, Tokens
from tallymark.core.values import all_text, decode
from tallymark.messages.chat import is_chat
from tallymark.messages.leaks import repeats_prompt
from tallymark.messages.reply import read_reply
from tallymark.messages.turns import new_answers


def check_answering_reply(output: Any, context: TrialContext) -> None:
    """Raise if the model reply that the output came from is unfinished.

    That reply is taken to be the longest one that the output contains, or else the last one.
    """
    replies, context.replies = context.replies, []
    if len(replies) > 1:
        said = _words(all_text(output))
        used = [reply for reply in replies if _words(reply.content or "") in said]
        replies = sorted(used, key=lambda reply: len(reply.content or "")) or replies
    for reply in replies[-1:]:
        reply.check_finished()


def _words(text: str) -> str:
    return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))


def note_leaked_prompt(result: CaseResult, context: TrialContext) -> None:
    """Mark an output that repeats a system prompt. The prompt itself is not stored."""
    said = all_text([result.output, *new_answers(result.input, result.measured.get("messages"))])
    if any(repeats_prompt(said, prompt) for prompt in context.system_prompts.copy()):
        result.measured["repeats_system_prompt"] = True


def read_recorded(case: Case) -> tuple[Any, Measured]:
    """Split a case's own output, which may be a conversation, as `read_reply` does."""
    output = case.fields.get("output")
    if isinstance(output, str) and output.startswith("[{") and '"role"' in output:  # from a table
        with suppress(ValueError, RecursionError):
            output = data if is_chat(data := decode(output)) else output
    try:
        return read_reply(output, case.input, None, [])
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise DatasetError(f"The output of the case {case.id} cannot be read: {error}") from None


def charge(spent: list[Any]) -> None:
    """Charge the calls that a framework made to the current trial."""
    from tallymark.core.pricing import price_of_another_library

    for provider, model, tokens, cost in spent:
        name = f"{provider or 'unknown'}:{model or 'unknown'}"
        known = price_of_another_library(name, tokens, None if cost is None else float(cost))
        used = tokens or Tokens(0, 0)
        record(ModelCall(name, used.input, used.output, known))
