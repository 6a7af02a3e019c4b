"""Traces: finding one, reading it, rerunning it, and keeping it as a test."""

import os
import threading
from itertools import islice

import msgspec
from litestar import get, post
from litestar.exceptions import TooManyRequestsException
from litestar.params import FromPath, FromQuery
from litestar.response import Redirect

from tallymark.core.errors import NotFoundError, UsageError
from tallymark.core.values import encode
from tallymark.datasets.regressions import append_case, case_from_trace
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.replaying.replay import Replay, ReplayResult
from tallymark.server import charts
from tallymark.server.pages.common import PAGE, contrast, typed_value
from tallymark.server.rendering import pretty
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject, ProjectAccess, as_whole
from tallymark.store.traces import FILTERS
from tallymark.tracing.stored import hours_ago

_SPANS = 300
_REPLAYING = threading.Semaphore(4)  # Each replay holds a connection until its model answers.
_MOST_NOTED = 10_000
_decoded = msgspec.json.Decoder(ReplayResult).decode


@get("/traces", sync_to_thread=True)
def traces(
    access: CurrentProject,
    filter: FromQuery[str] = "all",
    agent: FromQuery[str] = "",
    experiments: FromQuery[str] = "",
    after: FromQuery[str] = "",
) -> Page:
    last = access.traces.get(after) if after else None
    since = hours_ago(access.number("hours"))
    found = access.traces.find(filter, agent or None, since, bool(experiments), last)
    shown = list(islice(found, PAGE + 1))
    agents, has_more = access.traces.agents(), len(shown) > PAGE
    return page(
        access, "traces", traces=shown[:PAGE], has_more=has_more, agents=agents, filters=FILTERS
    )


@get("/traces/{trace_id:str}", sync_to_thread=True)
def trace(access: CurrentProject, trace_id: FromPath[str], span: FromQuery[str] = "") -> Page:
    trace = access.traces.get(trace_id)
    bars = charts.waterfall(trace)
    failed = [bar.span for bar in bars if bar.span.error is not None]
    first = next(iter(trace.steps), bars[0].span)
    default = max(failed, key=lambda span: span.start, default=first)
    chosen = next((bar.span for bar in bars if bar.span.id == span), default)
    if (start := access.number("start")) is None:
        start = [bar.span.id for bar in bars].index(chosen.id) // _SPANS * _SPANS
    return page(
        access,
        "trace",
        trace=trace,
        bars=bars[start : start + _SPANS],
        start=start,
        spans_a_page=_SPANS,
        span=chosen,
        replays={id: _decoded(text) for id, text in access.traces.replays(trace.id).items()},
        **_fork(trace, chosen),
    )


@post("/traces/{trace_id:str}/mark", sync_to_thread=True)
def mark(access: CurrentProject, trace_id: FromPath[str]) -> Redirect:
    trace, form = access.traces.get(trace_id), access.form
    if len(note := form.get("note", trace.note or "").strip()) > _MOST_NOTED:
        raise UsageError(f"A note can have at most {_MOST_NOTED:,} characters.")
    favorite = form["favorite"] == "1" if "favorite" in form else trace.favorite
    access.traces.mark(trace.id, favorite, note)
    return see("traces", trace.id, span=form.get("span"))


@post("/traces/{trace_id:str}/replays", sync_to_thread=True)
def rerun(access: CurrentProject, trace_id: FromPath[str]) -> Redirect:
    """Rerun a trace. No tool runs: each call is answered from the recording, or is blocked."""
    trace, form, site = access.traces.get(trace_id), access.form, access.site
    fork = Replay(trace, access.store).fork_at(as_whole("step", form.get("step", "")) or 0)
    if not (model := form.get("model", "").strip()):
        fork.with_determinism("recorded")
    elif site.is_team and model not in site.replay_models:
        raise UsageError("This server calls only the models that --replay-model names.")
    else:
        fork.with_model(model)
    if (prompt := form.get("prompt", "")).split() not in ([], fork.system_prompt.split()):
        fork.modify_prompt(prompt)
    if form.get("input", "").strip():
        fork.modify_input(form["input"])
    id = os.urandom(6).hex()
    if not _REPLAYING.acquire(blocking=False):
        raise TooManyRequestsException("Other replays are under way. Try again in a moment.")
    try:
        access.traces.add_replay(trace.id, id, encode(fork.rerun()).decode())
    finally:
        _REPLAYING.release()
    return see("traces", trace.id, "replays", id)


@get("/traces/{trace_id:str}/replays/{replay_id:str}", sync_to_thread=True)
def replay(access: CurrentProject, trace_id: FromPath[str], replay_id: FromPath[str]) -> Page:
    trace = access.traces.get(trace_id)
    result = _replay(access, trace, replay_id)
    before, after = contrast(result.original_output, result.new_output, True, pretty)
    return page(
        access, "replay", trace=trace, id=replay_id, result=result, before=before, after=after
    )


@post("/traces/{trace_id:str}/save", sync_to_thread=True)
def save(access: CurrentProject, trace_id: FromPath[str]) -> Redirect:
    trace, form = access.traces.get(trace_id), access.form
    name = form.get("dataset", "").strip()
    name += "" if os.path.splitext(name)[1].lower() in (".jsonl", ".ndjson") else ".jsonl"
    path, text = access.folder.file(name), form.get("expected", "")
    with access.folder.editing:
        if form.get("replay"):
            result = _replay(access, trace, form["replay"])
            result.save_as_test(path, expected_output=typed_value(text, result.new_output))
        else:
            expected = typed_value(text, trace.output)
            case = case_from_trace(trace.input, expected, trace.output, trace.id, note=trace.note)
            append_case(path, case)
    return see("files", name, saved=1)


def _fork(trace: Trace, span: Step) -> dict[str, object]:
    """Say whether a rerun can start at a span, and with which system prompt."""
    numbers = [number for number, step in enumerate(trace.steps) if step.id == span.id]
    if not numbers:
        return {"step": None, "obstacle": "Choose a step of the agent to rerun from."}
    try:
        prompt = Replay(trace).fork_at(numbers[0]).system_prompt
    except UsageError as error:
        return {"step": None, "obstacle": str(error)}
    return {"step": numbers[0], "prompt": prompt}


def _replay(access: ProjectAccess, trace: Trace, id: str) -> ReplayResult:
    if (record := access.traces.replays(trace.id).get(id)) is None:
        raise NotFoundError("This trace has no such replay.")
    return _decoded(record)
