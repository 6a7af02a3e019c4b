"""A gate as the command line and pytest set it up: before the run, so that a slip costs nothing."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tallymark.analysis.decision import Decision
from tallymark.analysis.thresholds import threshold_texts
from tallymark.analysis.trust import Rules
from tallymark.core.errors import UsageError
from tallymark.core.location import Location
from tallymark.runs.baselines import with_baseline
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
        self.rules, self.baseline, self._db = Rules(**rules), baseline, db

    def find_baseline(self, current: StoredRun | None = None) -> None:
        """Add the baseline to the rules, for a run that is about to start or a `current` one."""
        self.rules = with_baseline(self.rules, self.baseline, self._db, current)

    def write(self, decision: Decision) -> None:
        """Write the reports, and the job's summary if there is one."""
        if self.reports or "GITHUB_STEP_SUMMARY" in os.environ:
            from tallymark.reports.files import write_reports

            write_reports(decision, self.reports)
