"""Which writer makes which file, and which files must not be written."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TextIO

from msgspec import Struct

from tallymark.analysis.decision import Decision, apply_rules
from tallymark.analysis.trust import Rules
from tallymark.core.errors import UsageError
from tallymark.core.files import PathLike, check_writable, replacing, spare
from tallymark.reports import exports
from tallymark.reports.html import write_html
from tallymark.reports.junit import write_junit
from tallymark.reports.markdown import add_to_job_summary, write_markdown
from tallymark.store.runs import StoredRun

Writers = dict[str, Callable[[Decision, TextIO], None]]

_REPORTS: Writers = {
    "json": exports.write_json_report,
    "csv": lambda decision, file: exports.write_table(decision.run, file),
    "xml": write_junit,
    "md": write_markdown,
    "html": write_html,
}
_EXPORTS: Writers = _REPORTS | {
    "json": lambda decision, file: exports.write_scores(decision.run, file),
    "jsonl": lambda decision, file: exports.write_case_lines(decision.run, file),
}
_ASIDE = ".previous"
_OUR_START = (
    r'{"gate": {"outcome": |\ufeffid,repeat,outcome,|<\?xml .*\n<testsuites name="tallymark |'
    r"## (\S+ Gate \w+|Evaluation results)\n|<!doctype html>\n.* · Tallymark</title>"
)


class Report(Struct, frozen=True):
    """A file to write once there is a verdict."""

    path: str
    format: str


def export(run: StoredRun, path: PathLike, format: str | None = None) -> None:
    """Write a run in `format`, or in the one that the file's name says."""
    format = _format(path, format, _EXPORTS)
    spare(path, run.info.spec.dataset.name, "dataset")
    settled = run.info.settled
    rules = Rules(fail_under=[*settled.met, *settled.missed] if settled else None)
    _write(apply_rules(run, rules), path, format, _EXPORTS)


def check_report(path: str, format: str | None, inputs: Mapping[str, str | None]) -> Report:
    """Check that a report can be written, and not over one of the `inputs`."""
    report = Report(os.path.expanduser(path), _format(path, format, _REPORTS))
    check_writable(path)
    for role, other in inputs.items():
        spare(report.path, other or "", role)
    return report


def clear_reports(reports: Iterable[Report]) -> None:
    """Remove earlier reports, so that they cannot be mistaken for this run's.

    A JSON report may be the only copy of a baseline, so it is renamed and kept until the new report
    is written.
    """
    for report in filter(lambda report: os.path.isfile(report.path), reports):
        with suppress(OSError):
            with open(report.path, encoding="utf-8", errors="replace") as file:
                is_ours = re.match(_OUR_START, file.read(2000))
            if is_ours and report.format == "json":
                os.replace(report.path, report.path + _ASIDE)
            elif is_ours:
                os.remove(report.path)


def write_reports(decision: Decision, reports: Iterable[Report]) -> None:
    """Write the reports, and the job's summary if there is one."""
    for report in reports:
        spare(report.path, decision.run.info.spec.dataset.name, "dataset")
        _write(decision, report.path, report.format, _REPORTS)
        if report.format == "json" and decision.report.outcome != "invalid":
            with suppress(OSError):
                os.remove(report.path + _ASIDE)
    add_to_job_summary(decision)


def _format(path: PathLike, format: str | None, writers: Writers) -> str:
    format = format or os.path.splitext(path)[1].lower().removeprefix(".")
    if format not in writers:
        raise UsageError(
            f"Cannot export to {os.fspath(path)}: name the file .{', .'.join(writers)}."
        )
    return format


def _write(decision: Decision, path: PathLike, format: str, writers: Writers) -> None:
    with replacing(path, "utf-8-sig" if format == "csv" else "utf-8") as file:
        writers[format](decision, file)
