"""Chooses stored traces, and makes cases of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.location import Location
from tallymark.core.settings import positive_int, text_list
from tallymark.core.values import as_text, composed, is_blank
from tallymark.datasets.regressions import case_from_trace
from tallymark.messages.traces.trace import Trace
from tallymark.tracing.stored import hours_ago, open_traces


def curate(
    dropped: Counter[str],
    filter: str = "all",
    *,
    agent: str | None = None,
    since_hours: float | None = None,
    limit: int | None = 200,
    trace_ids: Iterable[str] | None = None,
    mark_output_as_expected: bool | None = None,
    dedup_by: str = "none",
    include_experiments: bool = False,
    recorded: bool = False,
    known: Iterable[Mapping[str, Any]] = (),
    db: Location = None,
) -> Iterator[dict[str, Any]]:
    """Yield cases, newest first, and count in `dropped` why traces gave none.

    A trace that one of the `known` cases came from gives no second one.
    """
    if dedup_by not in ("none", "input"):
        raise UsageError(f'dedup_by is "none" or "input", not {dedup_by!r}.')
    room = None if limit is None else positive_int("limit", limit)
    trusted = filter == "favorites" if mark_output_as_expected is None else mark_output_as_expected
    if recorded and mark_output_as_expected:
        raise UsageError("A recorded output that is also the expected one could never fail.")
    traces, sources, inputs = open_traces(db), set(), set()
    for case in known:
        sources.add(as_text(case.get("source_trace_id")))
        inputs.add(_key(case["input"]))
    if trace_ids is None:
        since = hours_ago(since_hours)
        chosen = traces.find(filter, agent, since, include_experiments, with_costs=recorded)
    else:
        chosen = map(traces.get, dict.fromkeys(text_list("trace_ids", trace_ids)))
    for trace in chosen:
        if is_blank(input := trace.input):
            dropped["without an input"] += 1
        elif trace.is_one_step and trace_ids is None:
            dropped["with only one step of a request"] += 1
        elif trace.id in sources:
            dropped["in the file already"] += 1
        elif dedup_by == "input" and _key(input) in inputs:
            dropped["with a repeated input"] += 1
        elif room == 0:
            dropped["or more past the limit"] += 1
            return
        else:
            room = room and room - 1
            if trace_ids is not None:
                sources.add(trace.id)
            if dedup_by == "input":
                inputs.add(_key(input))
            if recorded:
                yield _as_recorded(trace, input)
            else:
                expected = trace.output if trusted else None
                yield case_from_trace(input, expected, trace.output, trace.id, note=trace.note)


def _as_recorded(trace: Trace, input: Any) -> dict[str, Any]:
    output = trace.output
    if ending := trace.ending_of(
        output
    ):  # As a message, it is the same error that it was in the live run.
        output = {"role": "assistant", "content": output, "finish_reason": ending}
    case = {"input": input, "output": output, **trace.for_scorers()}
    if not trace.earlier:  # else it has only a part of what its request took
        is_counted = trace.paid_steps and all(step.tokens for step in trace.paid_steps)
        case["tokens_used"] = trace.input_tokens + trace.output_tokens if is_counted else None
        case |= {"latency_ms": trace.latency_ms, "cost": trace.cost}
    case["source_trace_id"] = trace.id
    return {name: value for name, value in case.items() if value is not None}


def _key(input: Any) -> int:
    return hash(" ".join(composed(as_text(input)).split()))
