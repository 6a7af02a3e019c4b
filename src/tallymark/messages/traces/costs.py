"""What the calls in a trace cost. They are priced as they are read, so new rates apply to them."""

from tallymark.core.pricing import Rates, price_of_another_library
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.tree import SpanTree


def paid_steps_of(tree: SpanTree) -> list[Step]:
    """Return the calls that cost something, each once, also those whose cost is not known.

    A span such as an agent's may repeat the sum of the calls inside it. It counts only if they
    say nothing themselves.
    """
    calls = [step for step in tree.steps_of("model") if step.error is None or _says(step)]
    others = [span for span in tree.spans if span.kind != "model" and _says(span)]
    if others:
        repeating = tree.ids_around([*others, *filter(_says, calls)])
        others = [span for span in others if span.id not in repeating]
        ids = {span.id for span in others}
        calls = [call for call in calls if ids.isdisjoint(tree.ids_around([call]))]
    return calls + others + [span for span in tree.unknown_spans if not _says(span)]


def price_of(step: Step, rates: Rates) -> float | None:
    """Return what a step cost, at the user's rates, by its own word, or at the listed rates."""
    for name in step.priced_as:
        cost = price_of_another_library(name, step.tokens, step.cost, rates, step.start)
        if cost is not None:
            return cost
    return step.cost


def _says(step: Step) -> bool:
    return step.tokens is not None or step.cost is not None
