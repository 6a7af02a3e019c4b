"""A decision as JUnit XML: one suite for the gate, and one for the cases."""

from collections.abc import Iterable
from typing import TextIO

from tallymark.analysis.decision import Decision
from tallymark.core.values import shorten
from tallymark.reports import text
from tallymark.reports.text import escaped


def write_junit(decision: Decision, file: TextIO) -> None:
    """Write a test for each of the gate's checks, and for each trial."""
    run, report = decision.run, decision.report
    errors = run.totals.cases.errored
    cases = (run.totals.trials, run.totals.trials - run.totals.cases.passed - errors, errors)
    failures = sum(not check.passed for check in report.checks)
    gate = (len(report.checks) + 1, failures, int(bool(report.problems)))
    totals = (a + b for a, b in zip(cases, gate, strict=True))
    ms = run.totals.latency_ms
    file.write('<?xml version="1.0" encoding="utf-8"?>\n')
    file.write(f'<testsuites name="tallymark {escaped(run.info.label)}" {_counts(totals, ms)}>\n')

    file.write(f'<testsuite name="gate" {_counts(gate, 0)}>\n')
    doubts = "\n".join(report.problems)
    file.write(_test("gate", "the run is valid", "error" if doubts else None, doubts, doubts))
    for check in report.checks:
        kind = None if check.passed else "failure"
        sign = "<=" if check.is_ceiling else ">="
        bound = f"{sign} {check.minimum:g}" if check.minimum > 0 else "against its limit"
        file.write(_test("gate", f"{check.metric} {bound}", kind, check.text, check.text))
    file.write("</testsuite>\n")

    suite = run.info.spec.dataset.name
    file.write(f'<testsuite name="{escaped(suite)}" {_counts(cases, ms)}>\n')
    for case in run.results():
        name = case.id + (f" (repeat {case.repeat + 1})" if run.info.spec.repeats > 1 else "")
        kind = {"failed": "failure", "errored": "error"}.get(case.outcome)
        message, body = (text.why(case), text.case_text(case)) if kind else ("", "")
        file.write(_test(suite, name, kind, message, body, case.latency_ms or 0))
    file.write("</testsuite>\n</testsuites>\n")


def _counts(counts: Iterable[int], ms: float) -> str:
    tests, failures, errors = counts
    return f'tests="{tests}" failures="{failures}" errors="{errors}" time="{ms / 1000:.3f}"'


def _test(group: str, name: str, kind: str | None, message: str, body: str, ms: float = 0) -> str:
    head = f'<testcase classname="{escaped(group)}" name="{escaped(name)}" time="{ms / 1000:.3f}"'
    if kind is None:
        return f"{head}/>\n"
    summary = escaped(shorten(" ".join(message.split()), 300))
    return f'{head}><{kind} message="{summary}">{escaped(body)}</{kind}></testcase>\n'
