"""How the spans of a trace lie inside each other."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from tallymark.messages.traces.merging import each_call_once, with_logs
from tallymark.messages.traces.step import Kind, Step


class SpanTree:
    """Some spans, in the order in which they began."""

    def __init__(self, spans: Iterable[Step]) -> None:
        self.spans = list(spans)
        if any(span.is_log for span in self.spans):
            self.spans = with_logs(self.spans)
        self.spans.sort(key=lambda span: (span.start, span.end))
        if len({span.start for span in self.spans}) < len(self.spans):  # a coarse clock
            self.spans = sorted((span for span, _ in self.tree()), key=lambda span: span.start)

    def tree(self) -> Iterator[tuple[Step, int]]:
        """Yield each span under its parent, with its depth."""
        ids, children = {span.id for span in self.spans}, dict[str | None, list[Step]]()
        for span in self.spans:
            children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)
        while children:  # spans that are each other's parents have no root
            roots = children.pop(None if None in children else next(iter(children)))
            waiting = [(span, 0) for span in reversed(roots)]
            while waiting:
                span, depth = waiting.pop()
                yield span, depth
                waiting += [(child, depth + 1) for child in reversed(children.pop(span.id, []))]

    @cached_property
    def steps(self) -> list[Step]:
        """The spans that are about the agent. A call that was traced twice is one."""
        return each_call_once([span for span in self.spans if span.kind != "other"], self.owners)

    def main_line(self) -> list[tuple[int, Step]]:
        """Return the model and tool steps by their numbers, but none in `inside_tools`."""
        numbered, inside = enumerate(self.steps), self.inside_tools
        return [(n, s) for n, s in numbered if s.kind in ("model", "tool") and s.id not in inside]

    @cached_property
    def inside_tools(self) -> set[str]:
        """The ids of the spans that are part of the work of a tool or a guardrail."""
        inside: set[str] = set()
        for span in self.spans:
            owner = self.owners[span.id]
            if owner and (owner.kind in ("tool", "guardrail") or owner.id in inside):
                inside.add(span.id)
        return inside

    def steps_of(self, kind: Kind) -> list[Step]:
        """Return the steps of one kind."""
        return [step for step in self.steps if step.kind == kind]

    @cached_property
    def outer_spans(self) -> list[Step]:
        """The spans around all of the agent's work, outermost first."""
        inside, kinds = self.inside_tools, ("model", "tool", "retriever")
        work = [step for step in self.steps if step.kind in kinds and step.id not in inside]
        outer = [s for s in self.spans if s.kind in ("agent", "other") and s.id not in inside]
        if not work:
            return [span for span in outer if span.kind == "agent" or span is self.spans[0]]
        first, last = work[0].start, work[-1].start
        return [span for span in outer if span.start <= first and last <= span.end]

    @cached_property
    def owners(self) -> dict[str, Step | None]:
        """Each span's nearest ancestor that is a step."""
        owners: dict[str, Step | None] = {}
        seen: dict[str | None, Step] = {}
        for span, _ in self.tree():
            parent, seen[span.id] = seen.get(span.parent_id), span
            owners[span.id] = owners[parent.id] if parent and parent.kind == "other" else parent
        return owners

    @cached_property
    def _parents(self) -> dict[str | None, str | None]:
        return {span.id: span.parent_id for span in self.spans}

    def ids_around(self, spans: Iterable[Step]) -> set[str]:
        """Return the ids of the spans that have any of these inside them."""
        ids: set[str] = set()
        for span in spans:
            id = span.parent_id
            while id is not None and id not in ids:
                ids.add(id)
                id = self._parents.get(id)
        return ids

    @cached_property
    def unknown_spans(self) -> list[Step]:
        """The spans that seem to be a model's or a tool's, in a convention that is not known."""
        spans = [span for span in self.spans if span.unread and span.kind == "other"]
        wrappers = self.ids_around(self.steps) if spans else set()
        owners = ((span, self.owners[span.id]) for span in spans if span.id not in wrappers)
        return [span for span, owner in owners if owner is None or owner.kind != "model"]
