"""A gate as the command line and pytest set it up: before the run, so that a slip costs nothing."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tallymark.analysis.decision import Decision
from tallymark.analysis.thresholds import threshold_texts
from tallymark.analysis.trust import Rules, unfinished
from tallymark.core.errors import EvalError, UsageError
from tallymark.core.run import PUBLISHED
from tallymark.runs.lookup import run_or_export
from tallymark.store.database import Location
from tallymark.store.runs import StoredRun


class Gating:
    """The rules that a run will be held to, and the reports to write about it."""

    def __init__(
        self,
        reports: Iterable[tuple[str, str | None]],
        inputs: Mapping[str, str | None],
        db: Location,
        *,
        baseline: str | None,
        clear: bool = True,
        **rules: Any,
    ) -> None:
        """`reports` are paths, each with its format; none may be one of the `inputs`."""
        self.reports = []
        if reports := list(reports):
            from tallymark.reports.files import check_report, clear_reports

            self.reports = [check_report(*one, {"baseline": baseline, **inputs}) for one in reports]
            if len({os.path.realpath(report.path) for report in self.reports}) < len(reports):
                raise UsageError("Two reports would go to one file. Give each its own.")
            clear_reports(self.reports if clear else ())
        threshold_texts(rules["fail_under"])
        earlier = None if baseline is None else run_or_export(baseline, db)
        self.rules = Rules(baseline=earlier, **rules)
        self._baseline_name = baseline and baseline.removeprefix(PUBLISHED)

    def check_baseline(self) -> None:
        """Refuse, before a run is paid for, a baseline that it could never pass against."""
        if (baseline := self.rules.baseline) and (state := unfinished(baseline)):
            raise EvalError(f"The baseline {baseline.info.label} {state}. Resume it first.")

    def protect_baseline(self, decision: Decision, run_name: str | None) -> str | None:
        """Rename a run that would replace a baseline which it failed against or only partly covers.

        Otherwise a retry would be compared with the failed run and pass, or later runs would be
        compared on only a few cases.
        """
        report, run = decision.report, decision.run
        if run_name is None:
            return None
        is_baseline = run_name == self._baseline_name
        if is_baseline and not report:
            run.rename(f"{run_name} ({report.outcome})")
        elif _is_part_of(run, self.rules.baseline if is_baseline else _namesake(run, run_name)):
            run.rename(f"{run_name} (part)")
        else:
            if is_baseline:
                run.rename(run_name)
            return None
        return f"The run is named {run.info.name!r}, so that it is no baseline."

    def write(self, decision: Decision) -> None:
        """Write the reports, and the job's summary if there is one."""
        if self.reports or "GITHUB_STEP_SUMMARY" in os.environ:
            from tallymark.reports.files import write_reports

            write_reports(decision, self.reports)


def _namesake(run: StoredRun, name: str) -> StoredRun | None:
    """Return the most recent earlier run with this name, if there is one."""
    return run.store.find(name, before=run) if run.store.lasting else None


def _is_part_of(run: StoredRun, other: StoredRun | None) -> bool:
    if other is None:
        return False
    ours, theirs = run.info.spec.dataset, other.info.spec.dataset
    is_chosen = ours.selection not in (None, theirs.selection) and ours.key == theirs.key
    return is_chosen and ours.size < theirs.size
