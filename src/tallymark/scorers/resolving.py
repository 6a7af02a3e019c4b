"""Makes scorers of whatever a run is given: names, references, classes and functions."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.references import load_object
from tallymark.core.run import PUBLISHED, published
from tallymark.scorers.base import CodeScorer, Scorer, adapted
from tallymark.scorers.registry import build, lookup

_RESERVED = ("overall", "cases")


def resolve(scorer: Any) -> Scorer:
    """Make a scorer of a name, a class, a function or a scorer."""
    name = scorer.strip() if isinstance(scorer, str) else None
    if name is not None and name.startswith(PUBLISHED):
        return Scorer.from_platform(*published(name))
    if name is not None:
        scorer, name = (load_object(name), None) if ":" in name else (lookup(name), name)
    if isinstance(scorer, type) and issubclass(scorer, Scorer):
        scorer = build(scorer)
    if not isinstance(scorer, Scorer):
        if isinstance(scorer, type) or not callable(scorer):
            raise UsageError(f"A scorer is a name, a Scorer or a function, not {scorer!r}.")
        return CodeScorer(scorer, name)
    scorer = adapted(scorer, "score", "ascore")
    if type(scorer).check is Scorer.check:
        raise UsageError(f"{type(scorer).__name__} must define check(self, sample).")
    return scorer  # type: ignore[no-any-return]


def resolve_all(scorers: Any) -> list[Scorer]:
    """Resolve what `evaluate()` takes as its scorers."""
    if scorers is None:
        scorers = ["exact_match"]
    elif isinstance(scorers, str) or not isinstance(scorers, Iterable):
        scorers = [scorers]
    resolved = [resolve(scorer) for scorer in scorers]
    if not resolved:
        raise UsageError('Give at least one scorer, such as scorers=["exact_match"].')
    names = [scorer.name for scorer in resolved]
    for name in names:
        if not isinstance(name, str) or not name.isprintable() or name in ("", *_RESERVED):
            raise UsageError(f"A scorer cannot be named {name!r}. Choose another name.")
        if names.count(name) > 1:
            raise UsageError(f"Two scorers are named {name!r}. Give one of them another name=.")
    return resolved
