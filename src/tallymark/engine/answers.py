"""What is read from a trial's ledger once its agent has answered, or has failed to."""

from typing import Any

from tallymark.core.chat import text_of
from tallymark.core.leaks import LEAKED_PROMPT, repeats_prompt
from tallymark.core.records import CaseResult
from tallymark.core.scope import Ledger
from tallymark.core.turns import new_answers
from tallymark.core.values import as_text, map_texts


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
