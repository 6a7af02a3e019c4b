"""A command's gate: from its options, to the printed verdict and the reports."""

import os
from typing import Any

from tallymark.analysis.decision import Decision, Rules, apply_rules
from tallymark.cli.output import say
from tallymark.reports.text import printable
from tallymark.results.run import run_or_export
from tallymark.store.runs import StoredRun

_FORMATS = ("json", "xml", "md", "html", "csv")


class Gate:
    """Made before anything else is done, so that a bad option costs nothing."""

    def __init__(self, given: dict[str, Any], dataset: str | None = None) -> None:
        """Take the options of `options.gate` out of those `given`."""
        baseline = given.pop("baseline")
        self._reports = []
        for format in _FORMATS:
            if path := given.pop(format):
                from tallymark.reports.files import prepare_report

                self._reports.append(
                    prepare_report(path, format, baseline=baseline, dataset=dataset)
                )
        self.show: int = given.pop("show")
        self.rules = Rules(
            fail_under=given.pop("fail_under", None),
            max_error_rate=given.pop("max_error_rate"),
            baseline=None if baseline is None else run_or_export(baseline, given["db"]),
            tolerance=given.pop("tolerance"),
            allow_changes=given.pop("allow_changes"),
        )

    @property
    def is_asked_for(self) -> bool:
        """Whether any option needs a verdict."""
        return bool(self.rules.fail_under or self.rules.baseline or self._reports)

    def decide(self, run: StoredRun) -> Decision:
        """Hold a run to the rules."""
        return apply_rules(run, self.rules)

    def conclude(self, decision: Decision) -> int:
        """Print the verdict, write the reports, and return the exit code."""
        say(f"\n{printable(str(decision.report))}")
        if self._reports or "GITHUB_STEP_SUMMARY" in os.environ:
            from tallymark.reports.files import write_reports

            write_reports(decision, self._reports)
        return decision.report.exit_code
