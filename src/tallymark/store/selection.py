"""Some of a run's trials, those that went wrong first."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tallymark.core.records import CaseResult, Outcome
from tallymark.core.totals import SCORE_BINS
from tallymark.core.values import as_text, encode
from tallymark.store.database import storable
from tallymark.store.runs import StoredRun, decode_result, with_verdicts_of

ORDER: tuple[Outcome, ...] = ("failed", "errored", "skipped", "passed")

_LAST = 2**62
_VERDICTS_WITH_RECORDS = """(SELECT v.*,
    (SELECT record FROM cases c WHERE c.run = v.run AND c.trial = v.trial) AS record
    FROM verdicts v)"""


class Selection(Struct, frozen=True):
    """Which trials. With a `scorer`, an outcome is that scorer's, and not the whole trial's."""

    text: str = ""
    tag: str = ""
    scorer: str = ""
    outcome: Outcome | None = None
    tenth: int | None = None
    """The part of the scale, from 0, that the scorer's score is in."""

    def outcome_of(self, result: CaseResult) -> Outcome:
        """Return the outcome that a trial is sorted by."""
        return result.scores[self.scorer].outcome if self.scorer else result.outcome

    def select(
        self, run: StoredRun, after: CaseResult | None = None, *, backwards: bool = False
    ) -> Iterator[CaseResult]:
        """Stream the trials, or those on one side of another: by outcome, then in dataset order."""
        outcomes = list(ORDER[::-1] if backwards else ORDER)
        starts = dict.fromkeys(outcomes, _LAST if backwards else -1)
        if after is not None:
            outcomes = outcomes[outcomes.index(self.outcome_of(after)) :]
            starts[outcomes[0]] = run.trial_of(after)
        for outcome in outcomes:
            if self.outcome in (None, outcome) and self._can_have(run, outcome):
                candidates = self._candidates(run, outcome, starts[outcome], backwards)
                yield from filter(self._matches, candidates)

    def _can_have(self, run: StoredRun, outcome: Outcome) -> bool:
        if not self.scorer:
            return outcome != "skipped"
        return not run.has_totals or getattr(run.totals.scorers[self.scorer], outcome) > 0

    def _candidates(
        self, run: StoredRun, outcome: Outcome, start: int, backwards: bool
    ) -> Iterator[CaseResult]:
        """SQL finds the texts anywhere in a record, so `_matches` has the last word."""
        database = run.store.database
        values: list[Any] = [run.pk]
        if self.scorer:
            position = run.info.spec.scorer_names.index(self.scorer)
            if outcome == "passed" and self.tenth in (None, SCORE_BINS - 1):
                sql = f"{with_verdicts_of(position)} t WHERE"
            else:  # the rows of verdicts have them all, and are quicker to search
                sql = f"{_VERDICTS_WITH_RECORDS} t WHERE t.scorer = {position} AND"
            sql += f" t.run = ? AND t.outcome = '{outcome}'"
            if self.tenth is not None:
                sql += f" AND t.score * {SCORE_BINS} >= ? AND t.score * {SCORE_BINS} < ?"
                values += [self.tenth, self.tenth + 1 + (self.tenth == SCORE_BINS - 1)]
        else:
            sql = f"cases t WHERE t.run = ? AND t.outcome = '{outcome}'"
            sql += " AND t.outcome <> 'passed'" * (outcome != "passed")  # as the index has it
        words = [(self.tag, "LIKE")] if self.tag else []  # its case counts, which is faster
        for word, like in words + [(word, database.like) for word in self.text.split()]:
            sql += f" AND record {like} ? ESCAPE '!'"
            values.append(_pattern(word))
        past, order = ("<", "DESC") if backwards else (">", "ASC")
        sql = f"SELECT t.trial, record FROM {sql} AND t.trial {past} ? ORDER BY t.trial {order}"
        size = 64
        while True:
            rows = database.query(f"{sql} LIMIT {size}", *values, start)
            yield from (decode_result(record) for _, record in rows)
            if len(rows) < size:
                return
            start, size = rows[-1][0], min(2 * size, 1024)

    def _matches(self, result: CaseResult) -> bool:
        if self.tag and self.tag not in result.tags:
            return False
        if not self.text:
            return True
        reasons = [verdict.reason for verdict in result.scores.values()]
        values = [result.id, result.input, result.expected, result.output, result.error, *reasons]
        text = "\n".join(map(as_text, values)).lower()
        return all(word in text for word in self.text.lower().split())


def _pattern(word: str) -> str:
    """Databases fold the case of ASCII only, so any other letter that has cases is a wildcard."""
    pieces = (
        "%" if char in '"\\' else "_" if not char.isascii() and char.lower() != char.upper()
        else f"!{char}" if char in "%_!"
        else encode(char).decode()[1:-1]
        for char in storable(word)[:200]
    )  # fmt: skip
    return f"%{''.join(pieces)}%"
