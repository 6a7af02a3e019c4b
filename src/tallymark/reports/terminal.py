"""A whole decision as the text that ends a command, or a pytest session."""

from collections.abc import Iterator

from tallymark.analysis.decision import Decision
from tallymark.analysis.repeats import Trials
from tallymark.core.errors import UsageError
from tallymark.core.values import count, percent
from tallymark.reports import text
from tallymark.reports.comparison_text import comparison_text, regression_text
from tallymark.store.runs import StoredRun

_FLAKY_SHOWN = 5


def blocks(decision: Decision, limit: int, scorer: str | None = None) -> Iterator[str]:
    """Yield up to `limit` cases to fix, regressions first; then the rates and the comparison."""
    run, comparison, shown = decision.run, decision.comparison, set()
    if comparison:
        for change in comparison.regressed[:limit]:
            shown.add(change.id)
            yield regression_text(comparison, change)
    worst = [c for c in run.worst(limit, scorer) if c.id not in shown][: limit - len(shown)]
    yield from map(text.case_text, worst)
    unpassed = run.totals.trials - run.totals.cases.passed
    if worst and scorer is None and (rest := unpassed - len(worst) - len(shown)) > 0:
        yield f"{rest} more did not pass; `tallymark eval show --show {unpassed}` shows them all."
    yield text.summary(run)
    if run.info.spec.repeats > 1:
        yield repeats_text(run)
    if comparison:
        yield comparison_text(comparison)


def repeats_text(run: StoredRun) -> str:
    """Return how reliably the cases pass, and the flakiest of them."""
    trials, k, lines = Trials(run), run.info.spec.repeats, []
    for name in run.info.spec.scorer_names:
        try:
            rates = (percent(rate(name, k)) for rate in (trials.pass_at_k, trials.pass_hat_k))
            lines.append("{0}: pass@{1}={2} pass^{1}={3}".format(name, k, *rates))
        except UsageError:
            lines.append(f"{name}: no pass@{k}, as some trials have no verdict")
    flaky = trials.flaky()
    examples = [
        f"{text.one_line(c.id)} ({c.scorer} {c.passed}/{c.trials})" for c in flaky[:_FLAKY_SHOWN]
    ]
    listed = f": {', '.join(examples)}{', …' if flaky[_FLAKY_SHOWN:] else ''}" if flaky else ""
    return "\n".join([*lines, count(len({case.id for case in flaky}), "flaky case") + listed])
