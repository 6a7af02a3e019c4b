"""Traces as plain text."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.values import as_text, count
from tallymark.messages.chat import read_calls
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.reports.text import dollars, labelled, local_time, one_line, table


def trace_table(traces: Iterable[Trace]) -> str:
    """Return one line for each trace."""
    rows = []
    for trace in traces:
        started, size = local_time(trace.spans[0].start), str(len(trace.spans))
        rows.append(
            [trace.id, started, trace.agent or "", size, _marks(trace), as_text(trace.input)]
        )
    return table(["id", "started", "agent", "spans", "marks", "input"], rows)


def trace_text(trace: Trace, *, full: bool = False) -> str:
    """Return a trace's input and output, and its numbered steps."""
    size = f"{count(len(trace.spans), 'span')}, {count(len(trace.steps), 'step')}"
    lines = [f"Trace {trace.id}: {size}, {trace.latency_ms:,.0f} ms {_marks(trace)}".rstrip()]
    rows = [("input", trace.input), ("output", trace.output), ("note", trace.note)]
    rows += [("session", trace.session_id), ("user", trace.user_id)]
    rows += [("cost", None if trace.cost is None else dollars(trace.cost))]
    rows += [("unread", what) for what in trace.unread]
    rows += [
        ("error", f"{s.name}: {s.error}") for s in trace.spans if s.error and s.kind == "other"
    ]
    lines += _shown(rows, full)
    for number, step in enumerate(trace.steps):
        name, took = one_line(step.subject or step.name), 1000 * (step.end - step.start)
        spent = f"{took:,.0f} ms"
        if step.input_tokens:
            spent += f", {step.input_tokens} tokens in and {step.output_tokens} out"
        lines += ["", f"{number}. {step.kind} {name} ({spent})"]
        lines += _shown(_rows(step, full), full)
    return "\n".join(lines)


def _rows(step: Step, full: bool) -> list[tuple[str, Any]]:
    rows = [(m["role"], m.get("content") or m.get("tool_calls")) for m in step.messages if full]
    if step.kind != "agent":
        rows += [("input", step.input), ("output", step.output)]
    if step.reply:
        rows.append(("reply", step.reply.get("content")))
        rows += [("calls", call) for call in read_calls(step.reply.get("tool_calls") or [])]
    rows += [*(("document", text) for text in step.documents), ("error", step.error)]
    return [*rows, ("ended", step.ending), ("stack", step.stack if full else None)]


def _shown(rows: list[tuple[str, Any]], full: bool) -> list[str]:
    return labelled((row for row in rows if row[1] is not None), None if full else 300)


def _marks(trace: Trace) -> str:
    marks = {
        "failed": trace.failed,
        "unread": trace.unread,
        "guardrail": any(span.fired for span in trace.spans),
        "favorite": trace.favorite,
        "noted": trace.note,
        "experiment": any(span.experiment for span in trace.spans),
    }
    return ",".join(name for name, applies in marks.items() if applies)
