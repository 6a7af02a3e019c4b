"""Makes one step of what arrived in pieces, or twice: log records, and doubly traced calls."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from tallymark.messages.calls import read_call
from tallymark.messages.traces.step import Step

_CONTENT = ("messages", "tools", "subject")
_OUTCOME = ("reply", "ending")
_SPENDING = ("input_tokens", "output_tokens", "usage", "cost")
_MOST_AT_ONCE = 200


def with_logs(spans: list[Step]) -> list[Step]:
    """Return the spans, each with the messages of its log records."""
    logs: dict[str | None, list[Step]] = {}
    for log in sorted((span for span in spans if span.is_log), key=attrgetter("id")):
        logs.setdefault(log.parent_id, []).append(log)
    whole = [_with(s, logs.pop(s.id)) if s.id in logs else s for s in spans if not s.is_log]
    for id, records in logs.items():  # Their span has not arrived, or was never sent.
        first, end = records[0], max(record.end for record in records)
        stand_in = Step(first.trace_id, id or first.id, first.name, first.start, end)
        whole.append(_with(stand_in, records))
    return whole


def _with(span: Step, logs: list[Step]) -> Step:
    said = [log for log in logs if log.messages or log.reply]
    whole = replace(span, events=span.events + [event for log in logs for event in log.events])
    whole.unread = list(dict.fromkeys(span.unread + [why for log in logs for why in log.unread]))
    if span.kind == "other" and sum(log.reply is not None for log in said) > 1:
        whole.unread.append("the messages of several model calls")
    elif span.kind in ("model", "other") and said:
        whole.kind, whole.is_known = "model", True
        whole.messages = span.messages or [message for log in said for message in log.messages]
        for log in said:
            spending = _SPENDING if whole.tokens is None else ()
            whole = _filled(whole, log, *_CONTENT, *_OUTCOME, *spending, "priced_as")
    return whole


def each_call_once(steps: list[Step], owners: Mapping[str, Step | None]) -> list[Step]:
    """Return the steps without their doubles. Each keeps what either of its spans knew."""
    inner: dict[str, list[Step]] = {}
    merged = {step.id: step for step in steps}
    for step in reversed(steps):
        if (owner := owners[step.id]) and step.kind == owner.kind:
            if step.kind == "model":
                inner.setdefault(owner.id, []).insert(0, step)
            elif step.kind == "tool" and (step.subject, step.error) == (owner.subject, owner.error):
                if (double := merged.pop(step.id, None)) and owner.id in merged:
                    merged[owner.id] = _filled(
                        merged[owner.id], double, "input", "output", "call_id"
                    )
    for id in list(merged) if inner else ():
        if id in inner:
            merged |= _from_outer(merged.pop(id), [one for one in inner[id] if one.id in merged])
    models = [step for step in merged.values() if step.kind == "model"]
    if len({step.source for step in models}) > 1:
        _merge_neighbours(models, merged)
    return list(merged.values())


def _from_outer(outer: Step, tries: list[Step]) -> dict[str, Step]:
    """Give the last of the calls inside a model's span whatever only that span has."""
    if not tries:
        return {}
    names = [*_OUTCOME, "tools", "subject"]
    if all(one.error is not None for one in tries[:-1]):
        names += _CONTENT
    if all(one.tokens is None for one in tries):
        names += _SPENDING
    last = _filled(tries[-1], outer, *names)
    last.priced_as = [*last.priced_as, *outer.priced_as]
    last.error = outer.error if last.error is None else last.error
    if outer.reply and "unread" in (last.reply or ()):
        last.reply, last.unread = outer.reply, outer.unread
    return {last.id: last}


def _merge_neighbours(models: list[Step], merged: dict[str, Step]) -> None:
    """Two instrumentations that do not know of each other each trace a call, side by side."""
    for place, outer in enumerate(models):
        for other in models[place + 1 : place + _MOST_AT_ONCE]:
            if other.start > outer.end or outer.id not in merged:
                break
            is_inside = other.end <= outer.end and other.source != outer.source
            if is_inside and merged.get(other.id) is other and _are_alike(outer, other):
                merged |= _from_outer(merged.pop(outer.id), [other])


def _are_alike(one: Step, other: Step) -> bool:
    if one.reply and other.reply and _said(one) != _said(other):
        return False
    if one.output_tokens and other.output_tokens:
        return (one.input_tokens, one.output_tokens) == (other.input_tokens, other.output_tokens)
    return bool(one.reply and other.reply)


def _said(step: Step) -> Any:
    reply = step.reply or {}
    return list(map(read_call, reply.get("tool_calls", ()))) or reply.get("content")


def _filled(step: Step, other: Step, *names: str) -> Step:
    """Return a step with another's values for those of these fields that it has none for."""
    lacking = (name for name in names if getattr(step, name) in (None, 0, []))
    return replace(step, **{n: getattr(other, n) for n in lacking if getattr(other, n) is not None})
