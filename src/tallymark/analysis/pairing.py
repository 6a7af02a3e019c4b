"""Streams the verdicts of runs from the store, and pairs their cases by identity.

Only what a comparison needs is decoded, into records that can be hashed. Cases with the same
verdicts can then be counted together, which is what makes a large comparison quick.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, zip_longest
from operator import attrgetter
from typing import Any, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from tallymark.core.run import COLLECTED
from tallymark.core.values import decode as decode_json
from tallymark.core.values import encode
from tallymark.store.runs import StoredRun

SETTINGS_KEY = "scorer_settings"
"""In a verdict's details, a hash of its scorer's settings, where each case has its own."""

Row = Any
"""A case's `id`, `index`, `tags`, `fields` (its group alone), `scores`, `reruns` and `digest`."""
Digester = Callable[[Any], str | None]


class Verdict(Struct, frozen=True, gc=False):
    """One scorer's result on one trial."""

    score: float | None = None
    passed: bool = False
    errored: bool = False


class _Details(Struct, frozen=True, gc=False):
    settings: str | None = msgspec.field(default=None, name=SETTINGS_KEY)


class _VerdictOfATest(Verdict, frozen=True, gc=False):
    details: _Details | None = None


class _Group(TypedDict, total=False):
    group: Any


def rows_of(
    run: StoredRun, scorers: Sequence[str], digest: Digester | None = None
) -> Iterator[Row]:
    """Yield a row for each case of a run, in dataset order. `verdicts_in` reads its scores."""
    decode = _decoder(run, scorers, digest is not None)
    rows: Iterator[Row] = chain.from_iterable(decode("\n".join(page)) for page in run.records())
    if digest is not None:
        rows = _digested(rows, digest)
    return rows if run.info.spec.repeats == 1 else _with_repeats_joined(rows)


def verdicts_in(scores: Any) -> list[tuple[Verdict, ...]]:
    """Return the verdicts in a row's `scores`: for each scorer, those of every trial."""
    trials = scores if type(scores) is tuple else (scores,)
    return list(zip(*map(astuple, trials), strict=True))


def settings_of(verdict: Verdict) -> str | None:
    """Return the hash of the settings that a test gave a scorer, if the verdict is a test's."""
    details = getattr(verdict, "details", None)
    return details.settings if details else None


def has_error(scores: Any) -> bool:
    """Tell whether any scorer erred on one trial."""
    return any(verdict.errored for verdict in astuple(scores))


def paired(old: Iterator[Row], new: Iterator[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """Yield each case's row in both runs. One that a run lacks is `None`, and comes last.

    A row is held only until its partner comes, so runs in much the same order take little memory.
    """
    earlier: dict[str, Row] = {}
    later: dict[str, Row] = {}
    for then, now in zip_longest(old, new):
        if then is not None and now is not None and then.id == now.id:
            yield then, now
            continue
        if then is not None and then.id in later:
            yield then, later.pop(then.id)
        elif then is not None:
            earlier[then.id] = then
        if now is not None and now.id in earlier:
            yield earlier.pop(now.id), now
        elif now is not None:
            later[now.id] = now
    yield from ((then, None) for then in earlier.values())
    yield from ((None, now) for now in later.values())


def _decoder(run: StoredRun, scorers: Sequence[str], has_texts: bool) -> Callable[[str], list[Row]]:
    verdict = _VerdictOfATest if run.info.spec.kind == COLLECTED else Verdict
    names = {f"scorer_{number}": name for number, name in enumerate(scorers)}
    if any(re.search(r'["\\]', name) for name in scorers):  # msgspec can name no field so
        decode = _decoder(run, list(names), has_texts)
        return lambda page: decode("\n".join(_renamed(line, names) for line in page.split("\n")))
    columns = [(field, verdict, verdict()) for field in names]
    scores: Any = msgspec.defstruct("Scores", columns, rename=names, frozen=True, gc=False)
    rerun: Any = msgspec.defstruct("Rerun", [("scores", scores, scores())], frozen=True, gc=False)
    fields: list[Any] = [("id", str), ("index", int), ("scores", scores, scores())]
    fields += [("tags", tuple[str, ...], ()), ("reruns", tuple[rerun, ...], ())]
    fields += [("fields", dict[str, Any] if has_texts else _Group, None), ("digest", Any, None)]
    fields += [(name, Any, None) for name in ("input", "expected", "error") if has_texts]
    return msgspec.json.Decoder(msgspec.defstruct("Row", fields, gc=False)).decode_lines


def _renamed(record: str, names: dict[str, str]) -> str:
    result = decode_json(record or "{}")
    for one in (result, *result.get("reruns", ())) if result else ():
        one["scores"] = {plain: one["scores"][name] for plain, name in names.items()}
    return encode(result).decode() if result else ""


def _digested(rows: Iterator[Row], digest: Digester) -> Iterator[Row]:
    """Put a hash in place of each row's texts."""
    for row in rows:
        fields = row.fields = row.fields or {}
        row.digest, row.input, row.expected = digest(row), None, None
        row.fields = {"group": fields["group"]} if "group" in fields else None
        yield row


def _with_repeats_joined(rows: Iterator[Row]) -> Iterator[Row]:
    for _, trials in groupby(rows, attrgetter("id")):
        first, *others = trials
        first.scores = (first.scores, *(trial.scores for trial in others))
        for trial in others:
            first.reruns += trial.reruns
            first.digest = first.digest or trial.digest
        yield first
