"""Labelling a random sample without seeing the judge's verdicts, and the audit that follows."""

from litestar import get, post
from litestar.params import FromPath, FromQuery
from litestar.response import Redirect

from tallymark.auditing.audit import audit_judge, labelling_order
from tallymark.auditing.labels import answer_key, save_labels, stored_labels
from tallymark.core.errors import NotFoundError, UsageError
from tallymark.runs.lookup import scorer_of
from tallymark.runs.results import EvalResults
from tallymark.server.pages.cases import evidence
from tallymark.server.pages.common import PAGE
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject, as_whole, result_of
from tallymark.store.runs import StoredRun


@get("/runs/{run_id:str}/label", sync_to_thread=True)
def label(access: CurrentProject, run_id: FromPath[str], scorer: FromQuery[str] = "") -> Page:
    run = access.run(run_id)
    scorer = _scorer(run, scorer)
    order = access.site.large.get(
        ("labelling", run.pk, scorer), run.stamp, lambda: labelling_order(run, scorer)
    )
    known = stored_labels(access.store, run, scorer)
    if (place := access.number("at")) is None:
        place = access.number("from") or 0
        while place < len(order) and answer_key(run.result(order[place])) in known:
            place += 1
    shown = {"run": run, "scorer": scorer, "place": min(place, len(order)), "size": len(order)}
    if place >= len(order):
        return page(access, "label", result=None, **shown)
    result = run.result(order[place])
    key = answer_key(result)
    settings = run.info.spec.scorer(scorer)["settings"]
    return page(
        access,
        "label",
        key=key,
        given=known[key].passed if key in known else None,
        criteria=settings.get("criteria"),
        **shown,
        **evidence(run, result, marked=False),
    )


@post("/runs/{run_id:str}/label", sync_to_thread=True)
def save_label(access: CurrentProject, run_id: FromPath[str]) -> Redirect:
    run, form = access.run(run_id), access.form
    scorer = _scorer(run, form.get("scorer", ""))
    result = result_of(run, as_whole("trial", form.get("trial", "")) or 0)
    if form.get("label") not in ("pass", "fail"):
        raise UsageError("A label is pass or fail.")
    if form.get("key") != answer_key(result):
        raise UsageError("That answer has changed since it was shown. Label it anew.")
    following = (as_whole("at", form.get("at", "")) or 0) + 1
    save_labels(access.store, run, scorer, [(result, form["label"] == "pass")], access.author)
    return see("runs", run_id, "label", scorer=scorer, **{"from": following})


@get("/runs/{run_id:str}/audit", sync_to_thread=True)
def audit(access: CurrentProject, run_id: FromPath[str], scorer: FromQuery[str] = "") -> Page:
    run = access.run(run_id)
    scorer = _scorer(run, scorer)
    try:
        found = audit_judge(EvalResults(run), scorer)
    except NotFoundError:
        found = None
    start = access.number("start") or 0
    rows = found.disagreements[start : start + PAGE] if found else []
    return page(access, "audit", run=run, scorer=scorer, audit=found, rows=rows, start=start)


def _scorer(run: StoredRun, name: str) -> str:
    """Return the scorer that is named, or else the run's first judge."""
    judges = (s["name"] for s in run.info.spec.scorers if s["settings"].get("llm"))
    return scorer_of(run, name or next(judges, next(iter(run.info.spec.scorer_names), "")))
