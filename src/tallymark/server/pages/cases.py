"""One trial, with all that is known of it."""

from contextlib import suppress
from itertools import zip_longest
from typing import Any, Literal

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.response import Redirect
from rapidfuzz.distance import Levenshtein

from tallymark.core.fields import MEASURED, spellings
from tallymark.core.records import CaseResult
from tallymark.messages.chat import UNREADABLE, is_chat, read_calls, read_chat
from tallymark.runs.engine.trials import sample_of
from tallymark.scorers.sample import Sample
from tallymark.server.pages.common import contrast, selection_of
from tallymark.server.rendering import pretty
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject, result_of
from tallymark.store.runs import StoredRun

Call = dict[str, Any]

_SHOWN_ABOVE = {"id", "output", *MEASURED, *spellings("expected_tool_calls")}


@get("/runs/{run_id:str}/cases/{trial:int}", sync_to_thread=True)
def case(
    access: CurrentProject,
    run_id: FromPath[str],
    trial: FromPath[int],
    baseline: FromQuery[str] = "",
) -> Page:
    run = access.run(run_id)
    result, before = result_of(run, trial), None
    if baseline:
        before = result_of(access.run(baseline), access.number("before") or 0)
    trace_id = str(result.measured.get("trace_id")).lower()
    return page(
        access,
        "case",
        run=run,
        trial=trial,
        kept=selection_of(access, run)[1],
        before=before,
        changed=before and contrast(before.output, result.output, True, pretty),
        repeats=run.results_at(result.index)[:100] if run.info.spec.repeats > 1 else [],
        trace_id=trace_id if access.traces.has(trace_id) else None,
        **evidence(run, result, marked=result.outcome != "passed"),
    )


@get("/runs/{run_id:str}/cases/{trial:int}/beside", sync_to_thread=True)
def beside(
    access: CurrentProject,
    run_id: FromPath[str],
    trial: FromPath[int],
    side: FromQuery[Literal["next", "previous"]],
) -> Redirect:
    run = access.run(run_id)
    selection, kept = selection_of(access, run)
    found = next(selection.select(run, result_of(run, trial), backwards=side == "previous"), None)
    return see("runs", run_id, *(("cases", run.trial_of(found)) if found else ()), **kept)


def evidence(run: StoredRun, result: CaseResult, marked: bool) -> dict[str, Any]:
    """Return what there is to go by in judging a trial, apart from its verdicts."""
    sample = sample_of(result.case, result.output, result.measured, run.info.spec.keywords)
    expected, output = contrast(sample.expected, result.output, marked, pretty)
    turns, path, context = [], None, None
    # A field may hold anything. One that cannot be read as its name says is shown as it is.
    others = result.fields | {k: v for k, v in result.measured.items() if k not in result.fields}
    with suppress(*UNREADABLE):
        turns = read_chat(chat).turns if is_chat(chat := sample.get("conversation")) else []
        path, context = _tool_path(sample), sample.get("retrieval_context")
        others = {name: value for name, value in others.items() if name not in _SHOWN_ABOVE}
    return {
        "result": result,
        "expected": None if sample.expected is None else expected,
        "output": output,
        "turns": turns,
        "tool_path": path,
        "context": [context] if context is not None and not isinstance(context, list) else context,
        "others": others,
    }


def _tool_path(sample: Sample) -> dict[str, Any] | None:
    """Put each expected call beside the call of that name that was made, keeping their orders."""
    wanted, made = sample.get("expected_tool_calls"), sample.get("tool_calls")
    if wanted is None and not made:
        return None
    expected, actual = read_calls(wanted or []), read_calls(made or [])
    if isinstance(made, list) and len(made) == len(actual):
        for call, given in zip(actual, made, strict=True):
            call |= {k: given[k] for k in ("output", "error") if type(given) is dict and k in given}
    pairs: list[tuple[Call | None, Call | None]] = []
    for edit in Levenshtein.opcodes(*([call["name"] for call in c] for c in (expected, actual))):
        pairs += zip_longest(
            expected[edit.src_start : edit.src_end], actual[edit.dest_start : edit.dest_end]
        )
    return {"pairs": pairs, "has_expected": wanted is not None, "is_reported": made is not None}
