"""A command's gate: from its options, to the printed verdict and the reports."""

from typing import Any

from tallymark.analysis.decision import Decision, apply_rules
from tallymark.cli.output import say
from tallymark.reports.text import printable
from tallymark.runs.baselines import record_if_in_line
from tallymark.runs.gating import Gating
from tallymark.store.runs import StoredRun

FORMATS = ("json", "xml", "md", "html", "csv")
_RULES = ("fail_under", "max_error_rate", "max_skip_rate", "baseline", "tolerance", "allow_changes")


class Gate(Gating):
    """A gate that prints its verdict."""

    def __init__(self, given: dict[str, Any], **inputs: str) -> None:
        """Take the options of `options.gate` out of those `given`."""
        reports = [(path, format) for format in FORMATS if (path := given.pop(format))]
        rules = {name: given.pop(name, None) for name in _RULES}
        super().__init__(reports, inputs, given["db"], clear=not given.get("dry_run"), **rules)
        self.show: int = given.pop("show")

    @property
    def is_asked_for(self) -> bool:
        """Whether any option needs a verdict."""
        return bool(self.rules.fail_under or self.baseline or self.reports)

    def decide(self, run: StoredRun) -> Decision:
        """Hold a run that was made earlier to the rules."""
        self.find_baseline(run)
        record_if_in_line(decision := apply_rules(run, self.rules), self.rules)
        return decision

    def conclude(self, decision: Decision) -> int:
        """Print the verdict, write the reports, and return the exit code."""
        say(f"\n{printable(str(decision.report))}")
        self.write(decision)
        return decision.report.exit_code
