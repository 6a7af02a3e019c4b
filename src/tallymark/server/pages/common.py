"""What several pages have in common: reading parameters and forms, and contrasting texts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.totals import SCORE_BINS
from tallymark.core.values import decode, shorten, too_deep
from tallymark.reports.diff import Piece, short_diff, word_diff
from tallymark.reports.text import visible
from tallymark.runs.lookup import scorer_of
from tallymark.server.site import ProjectAccess, as_whole
from tallymark.store.runs import StoredRun
from tallymark.store.selection import ORDER, Selection

PAGE = 50
RECENT = 2000
"""How many runs, from the newest, are looked through for trends, benchmarks and links."""

_MOST_SEARCHED = 200


def selection_of(access: ProjectAccess, run: StoredRun) -> tuple[Selection, dict[str, str]]:
    """Return the trials that a request is about, and the parameters that say so."""
    query = access.request.query_params
    kept = {n: query.get(n, "") for n in ("q", "tag", "scorer", "outcome", "tenth")}
    scorer = kept["scorer"] and scorer_of(run, kept["scorer"])
    if not scorer:
        kept |= {"tenth": "", "outcome": kept["outcome"].replace("skipped", "")}
    if kept["outcome"] not in ("", *ORDER):
        raise UsageError(f"An outcome is one of: {', '.join(ORDER)}.")
    if len(kept["q"]) > _MOST_SEARCHED:
        raise UsageError(f"Search for at most {_MOST_SEARCHED} characters.")
    tenth = as_whole("tenth", kept["tenth"])
    tenth = tenth and min(tenth, SCORE_BINS - 1)
    outcome: Any = kept["outcome"] or None
    return Selection(kept["q"].strip(), kept["tag"], scorer, outcome, tenth), kept


def contrast(
    right: Any, output: Any, is_wrong: bool, text_of: Callable[[Any], str], limit: int | None = None
) -> tuple[list[Piece], list[Piece]]:
    """Return what was wanted and the output; for a wrong one, with their differences marked."""
    texts = "" if right is None else text_of(right), text_of(visible(output))
    is_choice = isinstance(right, list) and not isinstance(output, list)
    if is_wrong and right is not None and not is_choice:
        return word_diff(*texts) if limit is None else short_diff(*texts, limit)
    left, output = ([(shorten(text, limit or len(text)), False)] for text in texts)
    return left, output


def typed_value(text: str, like: Any) -> Any:
    """Read what was typed: as JSON if it stands beside a value that is not text, else as text."""
    with suppress(ValueError, RecursionError):
        if like is not None and not isinstance(like, str) and not too_deep(value := decode(text)):
            return value
    return text.strip() or None
