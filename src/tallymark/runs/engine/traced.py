"""What a trial's spans add to its result: tool calls, context, and the cost of model calls."""

from collections import Counter
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from msgspec.structs import replace

from tallymark.core.pricing import current_rates
from tallymark.core.records import AgentResult, CaseResult, Measured
from tallymark.core.scope import TrialContext, current_trial, record
from tallymark.core.usage import ModelCall
from tallymark.messages.chat import read_calls, text_of
from tallymark.messages.endings import check_answer
from tallymark.messages.frameworks import is_one_reply
from tallymark.messages.traces.costs import price_of
from tallymark.messages.traces.step import OWN_SOURCE, Step
from tallymark.messages.traces.trace import Trace


def read_trace(result: CaseResult, context: TrialContext) -> None:
    """Fill in what the agent did not report from its spans, and charge the calls that they show."""
    trace = _trace(context)
    result.measured = _shown(trace, context) | result.measured
    _charge(trace, context)
    told = (
        m for step in trace.steps for m in step.messages if m["role"] in ("system", "developer")
    )
    context.system_prompts.update(text_of(message.get("content")) or "" for message in told)


def charge_traced(context: TrialContext) -> None:
    """Charge the traced calls of a trial that has been given up on, from outside that trial."""
    variables = copy_context()
    variables.run(current_trial.set, context)
    variables.run(_charge, _trace(context), context)


def check_reply(reply: Any, output: Any, measured: Measured, context: TrialContext) -> None:
    """Hold what the agent returned against its spans, which may show more than it does.

    Raises if the spans of another library show that the answer's reply was cut short.
    """
    if any(span.ending and span.source != OWN_SOURCE for span in context.spans or ()):
        check_answer(_trace(context).ending_of(output), output, has_more=True)
    if "tool_calls" in measured and not isinstance(reply, AgentResult):
        _add_unreported_calls(reply, measured, context)


def complete_turn(measured: Measured, turn: TrialContext) -> bool:
    """Fill in what one turn of a conversation did not report. Tell whether its spans have gaps."""
    if turn.spans:
        measured |= _shown(trace := _trace(turn), turn) | measured
    if turn.requested:
        measured.setdefault("tool_calls", turn.requested)
    return bool(turn.spans and (trace.unread or trace.ends_waiting))


def _shown(trace: Trace, context: TrialContext) -> Measured:
    """Return what the spans show, unless some of the agent's are missing."""
    # Some instrumentations trace nothing more once a run has been resumed.
    is_whole = not (context.run.has_stray_spans or trace.ends_waiting)
    return trace.for_scorers() if is_whole else Measured(trace_id=trace.id)


def _add_unreported_calls(reply: Any, measured: Measured, context: TrialContext) -> None:
    """Add the calls that a framework's result lacks, such as those of an agent in a tool."""
    trace = _trace(context) if context.spans else None
    if is_one_reply(reply) and (context.requested or (trace and trace.unread)):
        del measured["tool_calls"]  # They are its last reply's only.
    elif trace and trace.unread and trace.tool_calls is None:
        if any(step.id in trace.inside_tools for step in (*trace.steps, *trace.unknown_spans)):
            del measured["tool_calls"]  # A tool ran an agent, whose calls cannot be told.
    elif trace and (traced := trace.tool_calls):
        reported = read_calls(measured["tool_calls"], keeps_output=True)
        left = Counter(call["name"] for call in traced)
        untraced = []
        for call in reported:
            left[call["name"]] -= 1
            untraced += [call] if left[call["name"]] < 0 else []
        if any(number > 0 for number in left.values()):
            measured["tool_calls"] = traced + untraced


def _trace(context: TrialContext) -> Trace:
    trace = Trace(list(context.spans or ()))
    trace.earlier = []  # What a live agent is given is history, and no part of its work.
    return trace


def _charge(trace: Trace, context: TrialContext) -> None:
    """Charge each traced call, unless our client or the agent's result has done so already."""
    steps = [step for step in trace.paid_steps if step.source != OWN_SOURCE]
    if not steps:
        return
    charged = {n: call for n, call in enumerate(context.calls) if not call.judge}
    for own in (step for step in trace.paid_steps if step.source == OWN_SOURCE):
        _take(charged, own, _has_same_counts)
    if trace.ends_waiting and not charged:
        record(ModelCall(steps[-1].subject or steps[-1].name, 0, 0))
    places = [_take(charged, step, _has_same_counts) for step in steps]
    for step, place in zip(steps, places, strict=True):
        name = next(iter(step.priced_as), step.subject or step.name)
        call = ModelCall(
            name, step.input_tokens, step.output_tokens, price_of(step, current_rates())
        )
        if place is None and step.kind == "agent" and charged:  # It is the sum of those calls.
            rest = step.output_tokens - sum(one.output_tokens for one in charged.values())
            if rest > 0:
                record(ModelCall(name, 0, rest))
        elif place is None and (place := _take(charged, step, _may_be_the_same)) is None:
            record(call)
        elif call.cost is not None:  # A span knows its model, which a result may only guess.
            _correct(context, place, call)


def _correct(context: TrialContext, place: int, call: ModelCall) -> None:
    """Put a call in the place of another, unless that was of the same model and has its cost."""
    old = context.calls[place]
    if old.cost is None or not _is_same_model(old.model, call.model):
        record(replace(call, cost=max(0.0, (call.cost or 0.0) - (old.cost or 0.0))))
        context.calls[-1:], context.calls[place] = [], call


def _take(
    charged: dict[int, ModelCall], step: Step, is_it: Callable[[ModelCall, Step], bool]
) -> int | None:
    place = next((place for place, call in charged.items() if is_it(call, step)), None)
    charged.pop(-1 if place is None else place, None)
    return place


def _has_same_counts(call: ModelCall, step: Step) -> bool:
    return (call.input_tokens, call.output_tokens) == (step.input_tokens, step.output_tokens)


def _may_be_the_same(call: ModelCall, step: Step) -> bool:
    """Libraries differ on whether cached and reasoning tokens are among the others."""
    shares_a_count = (
        call.input_tokens == step.input_tokens or call.output_tokens == step.output_tokens
    )
    lacks_counts = not (call.input_tokens and step.input_tokens)
    models = step.priced_as or [":unknown"]
    return (shares_a_count or lacks_counts) and any(_is_same_model(call.model, m) for m in models)


def _is_same_model(one: str, other: str) -> bool:
    """One name may have the date of the model's version at its end."""
    short, long = sorted((name.partition(":")[2] for name in (one, other)), key=len)
    version = long.removeprefix(short).replace("-", "")
    return "unknown" in (short, long) or (
        long.startswith(short) and not version.strip("0123456789")
    )
