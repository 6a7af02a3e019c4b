"""How a model's reply ended. One that the model did not finish is no answer."""

from typing import Any

from tallymark.core.errors import ModelError
from tallymark.core.values import quoted

_FINISHED = frozenset(
    {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"}
    | {"tool_calls", "tool_call", "tool_use", "function_call"}
)
_CUT_OFF = frozenset(
    {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
)
_FILTERED = frozenset(
    {"refusal", "content_filter", "content_filtered", "safety", "guardrail_intervened"}
    | {"recitation", "prohibited_content", "blocklist", "spii"}
)


_CUT_SHORT = _CUT_OFF | _FILTERED | {"incomplete"}


class UnfinishedReplyError(ModelError):
    """The agent's model was cut off or filtered, or said nothing."""

    def __init__(self, fault: str, text: Any = None) -> None:
        super().__init__(f"the model's reply {fault}" + (f": {quoted(text, 300)}" if text else ""))


def fault_of_ending(reason: Any) -> str | None:
    """Return a phrase to follow "the reply" that explains a bad finish reason, or `None`.

    Any reason that is not known to mean a finished reply is bad. A missing reason is accepted.
    """
    word = str(getattr(reason, "value", reason) or "stop").lower()
    if word in _FINISHED:
        return None
    if word in _CUT_OFF:
        return f"was cut off at the limit on tokens (finish reason {word!r})"
    return f"was {'filtered' if word in _FILTERED else 'not finished'} (finish reason {word!r})"


def is_cut_short(reason: Any) -> bool:
    """Tell whether a span's finish reason is known to be bad. A good one has many spellings."""
    return isinstance(reason, str) and reason.lower().replace("-", "_") in _CUT_SHORT


def check_answer(reason: Any, text: Any, has_more: Any = False) -> None:
    """Raise unless a reply is finished, and has a text or `has_more`, such as tool calls."""
    if fault := fault_of_ending(reason):
        raise UnfinishedReplyError(fault, text)
    if text is None and not has_more:
        raise UnfinishedReplyError("has no content")
