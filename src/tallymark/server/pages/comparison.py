"""The comparison of two runs, with its verdict and the cases that changed."""

from typing import Any, Literal

from litestar import get
from litestar.params import FromPath, FromQuery
from msgspec.structs import replace

from tallymark.analysis.comparison import CaseChange, Comparison
from tallymark.analysis.decision import apply_rules
from tallymark.analysis.trust import Rules
from tallymark.core.errors import UsageError
from tallymark.core.values import as_text
from tallymark.reports.comparison_text import tag_rows, trials_of_change
from tallymark.server.pages.common import PAGE, contrast
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject

Kind = Literal["regressed", "improved", "errored", "edited", "added", "removed"]


@get("/compare", sync_to_thread=True)
def choose(access: CurrentProject) -> Any:
    """Of two runs that were ticked, the earlier is the baseline."""
    ids = access.request.query_params.getall("run", [])
    if len(ids) != 2:
        raise UsageError("Tick two runs to compare them.")
    runs = sorted(map(access.run, ids), key=lambda run: run.info.started_at)
    return see("compare", *(run.info.id for run in runs))


@get("/compare/{baseline_id:str}/{current_id:str}", sync_to_thread=True)
def comparison(
    access: CurrentProject,
    baseline_id: FromPath[str],
    current_id: FromPath[str],
    show: FromQuery[Kind] = "regressed",
) -> Page:
    baseline, current = access.run(baseline_id), access.run(current_id)
    key, stamp = ("comparison", baseline.pk, current.pk), (baseline.stamp, current.stamp)
    decision = access.site.large.get(
        key, stamp, lambda: apply_rules(current, Rules(baseline=baseline))
    )
    assert decision.comparison is not None
    found = replace(decision.comparison, baseline=baseline, current=current)  # on this connection
    start = access.number("start") or 0
    listed = getattr(found, show)[start : start + PAGE]
    if show in ("regressed", "improved"):
        rows: list[Any] = [_row(found, change, show) for change in listed]
    else:
        run = baseline if show == "removed" else current
        rows = [(run, result) for result in {r.id: r for r in run.results_of(listed)}.values()]
    return page(
        access,
        "comparison",
        baseline=baseline,
        current=current,
        found=found,
        gate=decision.report,
        verdict=decision.verdict,
        slices=tag_rows(found),
        show=show,
        start=start,
        rows=rows,
    )


def _row(found: Comparison, change: CaseChange, kind: str) -> dict[str, Any]:
    before, now = trials_of_change(found, change, kind == "regressed")
    good, bad = (before, now) if kind == "regressed" else (now, before)
    right, wrong = contrast(good.output, bad.output, True, as_text, limit=200)
    return {
        "change": change,
        "before": before,
        "now": now,
        "bad": bad,
        "tells_expected": now.expected not in (None, good.output),
        "right": right,
        "wrong": wrong,
    }
