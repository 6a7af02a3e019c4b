"""What the calls in a trace cost. They are priced as they are read, so new rates apply to them."""

from tallymark.core.pricing import Rates, price_of_another_library
from tallymark.messages.steps import Step
from tallymark.messages.traces import Trace


def price_of(step: Step, rates: Rates) -> float | None:
    """Return what a step cost, at the user's rates, by its own word, or at the listed rates."""
    for name in step.priced_as:
        cost = price_of_another_library(name, step.tokens, step.cost, rates, step.start)
        if cost is not None:
            return cost
    return step.cost


def priced(trace: Trace, rates: Rates) -> Trace:
    """Give each of a trace's calls its cost, and return the trace."""
    if any(span.priced_as for span in trace.spans):
        costs = {step.id: price_of(step, rates) for step in trace.paid_steps}
        for step in (*trace.paid_steps, *trace.spans):
            step.cost = costs.get(step.id, step.cost)
    return trace
