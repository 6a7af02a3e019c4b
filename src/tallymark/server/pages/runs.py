"""The list of runs with their trends, and one run with its cases."""

from collections.abc import Iterator
from itertools import islice
from tempfile import TemporaryFile
from typing import Literal

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from tallymark.benchmarking.benchmark import part_of
from tallymark.core.records import CaseResult
from tallymark.core.run import UNNAMED_DATASETS
from tallymark.core.values import as_text
from tallymark.reports.exports import write_case_lines, write_table
from tallymark.reports.text import provenance_rows
from tallymark.server import charts
from tallymark.server.pages.common import PAGE, RECENT, contrast, selection_of
from tallymark.server.replies import Page, page
from tallymark.server.site import CurrentProject, ProjectAccess, result_of
from tallymark.store.runs import StoredRun
from tallymark.store.selection import Selection

_TREND_RUNS = 30
_TRENDS = 6


@get("/", sync_to_thread=True)
def runs(
    access: CurrentProject,
    q: FromQuery[str] = "",
    dataset: FromQuery[str] = "",
    before: FromQuery[str] = "",
) -> Page:
    def is_wanted(run: StoredRun) -> bool:
        info, git = run.info, run.info.git
        text = f"{info.label} {info.agent.label if info.agent else ''}".lower()
        text += f" {git.commit} {git.branch or ''}".lower() if git else ""
        return dataset in ("", info.spec.dataset.key, info.spec.dataset.name) and all(
            w in text for w in q.lower().split()
        )

    recent = access.store.runs(RECENT)
    older = access.store.all_runs(access.run(before) if before else None)
    shown = [access.counted(run) for run in islice(filter(is_wanted, older), PAGE + 1)]
    ended = [r for r in recent if r.info.status == "finished" and is_wanted(r) and not part_of(r)]
    series = [run for run in ended if run.info.spec.dataset.key == ended[0].info.spec.dataset.key]
    names = {run.info.spec.dataset.key: run.info.spec.dataset.name for run in reversed(recent)}
    series = sorted(series, key=lambda run: run.info.started_at)[-_TREND_RUNS:]
    trends = charts.trends([run for run in map(access.counted, series) if run.complete])
    return page(
        access,
        "runs",
        runs=sorted(shown[:PAGE], key=lambda run: -run.info.started_at),
        last=shown[PAGE - 1] if len(shown) > PAGE else None,
        datasets={
            key: name + f" #{key[:6]}" * (name in UNNAMED_DATASETS) for key, name in names.items()
        },
        trended=ended[0].info.spec.dataset.name if ended else "",
        trends=trends[:_TRENDS] if len(series) > 1 and not before else [],
    )


@get("/runs/{run_id:str}", sync_to_thread=True)
def run(access: CurrentProject, run_id: FromPath[str]) -> Page:
    run = access.run(run_id)
    selection, kept = selection_of(access, run)
    after = access.number("after")
    start = None if after is None else result_of(run, after)
    results = list(islice(selection.select(run, start), PAGE + 1))
    return page(
        access,
        "run",
        run=run,
        selection=selection,
        kept=kept,
        rows=[(result, *_cells(result, selection)) for result in results[:PAGE]],
        has_more=len(results) > PAGE,
        previous=_previous(access, run),
        benchmark=part_of(run),
        about=provenance_rows(run)[1:],
    )


@get("/runs/{run_id:str}/download", sync_to_thread=True)
def download(
    access: CurrentProject,
    run_id: FromPath[str],
    format: FromQuery[Literal["csv", "jsonl"]] = "csv",
) -> Stream:
    run, encoding = access.run(run_id), "utf-8-sig" if format == "csv" else "utf-8"

    file = TemporaryFile("w+", encoding=encoding, errors="replace", newline="")  # noqa: SIM115
    (write_table if format == "csv" else write_case_lines)(run, file)
    file.seek(0)

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.buffer.read(2**18):
                yield bytes(chunk)

    headers = {"Content-Disposition": f'attachment; filename="{run.info.id}.{format}"'}
    return Stream(chunks(), media_type="application/octet-stream", headers=headers)


def _cells(result: CaseResult, selection: Selection) -> tuple[object, object]:
    is_wrong = selection.outcome_of(result) == "failed"
    return contrast(result.expected, result.output, is_wrong, as_text, limit=220)


def _previous(access: ProjectAccess, run: StoredRun) -> StoredRun | None:
    """Return the last run that has ended on the same dataset."""
    for other in () if part_of(run) else islice(access.store.all_runs(run), RECENT):
        is_same = other.info.spec.dataset.key == run.info.spec.dataset.key
        if is_same and other.info.ended_at and not part_of(other):
            return other
    return None
