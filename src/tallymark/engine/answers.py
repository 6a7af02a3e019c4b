"""What is read from a trial's ledger once its agent has answered, or has failed to."""

import re
from typing import Any

from tallymark.core.chat import text_of
from tallymark.core.leaks import LEAKED_PROMPT, repeats_prompt
from tallymark.core.records import CaseResult
from tallymark.core.scope import Ledger
from tallymark.core.turns import new_answers
from tallymark.core.values import as_text, map_texts


def check_answering_reply(output: Any, ledger: Ledger) -> None:
    """Raise if the model did not finish the reply that an output comes from.

    That is the longest reply whose words the output has, else the last one.
    """
    replies, ledger.replies = ledger.replies, []
    if len(replies) > 1:
        said = _words(_text(output))
        used = [reply for reply in replies if _words(reply.content or "") in said]
        replies = sorted(used, key=lambda reply: len(reply.content or "")) or replies
    for reply in replies[-1:]:
        reply.check_finished()


def _words(text: str) -> str:
    return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))


def read_trace(result: CaseResult, ledger: Ledger) -> None:
    """Fill in what the agent did not report from its spans."""
    from tallymark.core.traces import Trace

    trace = Trace(list(ledger.spans or ()))
    for name, value in trace.for_scorers().items():
        if name == "trace_id" or not ledger.run.has_stray_spans:
            result.measured.setdefault(name, value)
    told = (
        m for step in trace.steps for m in step.messages if m["role"] in ("system", "developer")
    )
    ledger.system_prompts.update(text_of(message.get("content")) or "" for message in told)


def note_leaked_prompt(result: CaseResult, ledger: Ledger) -> None:
    """Mark an output that repeats a system prompt. The prompt itself is not stored."""
    said = _text([result.output, *new_answers(result.input, result.measured.get("messages"))])
    if any(repeats_prompt(said, prompt) for prompt in ledger.system_prompts.copy()):
        result.measured[LEAKED_PROMPT] = True


def _text(data: Any) -> str:
    texts: list[str] = []
    map_texts(data, texts.append, keys=False)
    return "\n".join(texts) if texts else as_text(data)
