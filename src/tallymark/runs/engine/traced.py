"""What a trial's spans add to its result: tool calls, context, and the cost of model calls."""

from collections.abc import Callable
from typing import Any

from tallymark.core.pricing import current_rates
from tallymark.core.records import CaseResult, Measured
from tallymark.core.scope import TrialContext, record
from tallymark.core.usage import ModelCall
from tallymark.messages.chat import text_of
from tallymark.messages.costs import price_of
from tallymark.messages.endings import check_answer
from tallymark.messages.frameworks import is_one_reply
from tallymark.messages.steps import OWN_SOURCE, Step
from tallymark.messages.traces import Trace


def read_trace(result: CaseResult, context: TrialContext) -> None:
    """Fill in what the agent did not report from its spans, and charge the calls that they show."""
    trace = _trace(context)
    known = Measured(trace_id=trace.id)
    if not context.run.has_stray_spans:
        known |= trace.for_scorers()
    result.measured = known | result.measured
    _charge_traced(trace, context)
    told = (
        m for step in trace.steps for m in step.messages if m["role"] in ("system", "developer")
    )
    context.system_prompts.update(text_of(message.get("content")) or "" for message in told)


def check_traced_reply(output: Any, context: TrialContext) -> None:
    """Raise if the spans of another library show that the answer's reply was cut short."""
    if any(span.ending and span.source != OWN_SOURCE for span in context.spans or ()):
        check_answer(_trace(context).ending_of(output), output, has_more=True)


def shows_earlier_calls(reply: Any, context: TrialContext) -> bool:
    """Tell whether the agent returned one reply of a model, and was seen to call tools before."""
    if not is_one_reply(reply):
        return False
    if context.requested or not context.spans:
        return bool(context.requested)
    trace = _trace(context)
    return bool(trace.tool_calls or trace.unread)


def _trace(context: TrialContext) -> Trace:
    trace = Trace(list(context.spans or ()))
    trace.is_whole = True
    return trace


def _charge_traced(trace: Trace, context: TrialContext) -> None:
    """Charge each traced call, unless our client or the agent's result has done so already."""
    steps = [step for step in trace.paid_steps if step.source != OWN_SOURCE]
    if not steps:
        return
    known = {n: call for n, call in enumerate(context.calls) if not call.judge}
    for own in (step for step in trace.paid_steps if step.source == OWN_SOURCE):
        _take_twin(known, own, all)
    pairs = [(step, _take_twin(known, step, all)) for step in steps]
    for step, place in pairs:
        # Libraries differ on whether cached and reasoning tokens are among the others.
        place = _take_twin(known, step, any) if place is None else place
        cost = price_of(step, current_rates())
        name = next(iter(step.priced_as), step.subject or step.name)
        call = ModelCall(name, step.input_tokens, step.output_tokens, cost)
        if place is None:
            record(call)
        elif context.calls[place].cost is None and cost is not None:
            record(call)
            context.calls[place] = context.calls.pop()


def _take_twin(known: dict[int, ModelCall], step: Step, agree: Callable[..., bool]) -> int | None:
    """Remove a call whose counts of tokens agree with a step's, and return its place."""
    for place, call in known.items():
        counts = (call.input_tokens == step.input_tokens, call.output_tokens == step.output_tokens)
        if agree(counts) or (agree is any and not (call.input_tokens and step.input_tokens)):
            del known[place]
            return place
    return None
