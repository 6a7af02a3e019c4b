"""Makes a test of each case that the decorators give."""

import os
from collections import Counter

import pytest

from tallymark.core.errors import EvalError
from tallymark.core.records import Case
from tallymark.core.values import as_text
from tallymark.datasets.dataset import Dataset, as_dataset
from tallymark.pytest_plugin.names import FIXTURES

_ID_LENGTH = 50


def parametrize(metafunc: pytest.Metafunc, marks: list[pytest.Mark]) -> None:
    """Make one test for each of the cases that the marks give."""
    name = metafunc.definition.name
    if FIXTURES.isdisjoint(metafunc.fixturenames):
        pytest.fail(f"{name} has cases, so it must take evaluate_one and call it.", pytrace=False)
    if len(marks) == 1 and "item" in marks[0].kwargs:
        return
    try:
        found = [pair for mark in reversed(marks) for pair in _cases(mark, metafunc)]
    except EvalError as error:
        raise pytest.fail.Exception(f"{name}: {error}", pytrace=False) from None
    if not found:
        pytest.fail(f"The dataset of {name} has no cases.", pytrace=False)
    # A case's name must not depend on its place, or a baseline would pair the wrong ones.
    times = Counter(label for label, _ in found)
    ids = [label if times[label] == 1 else f"{label}-{one.id}" for label, one in found]
    metafunc.parametrize("eval_case", [one.to_item() for _, one in found], indirect=True, ids=ids)


def _cases(mark: pytest.Mark, metafunc: pytest.Metafunc) -> list[tuple[str, Case]]:
    given = mark.kwargs.get("dataset", [mark.kwargs.get("item")])
    if isinstance(given, str | os.PathLike):
        places = (metafunc.definition.path.parent, metafunc.config.rootpath)
        path = next((place / given for place in places if (place / given).exists()), given)
        given = Dataset.load(path, **mark.kwargs["options"])
    field = mark.kwargs.get("ids_from", "input")
    return [(_label(one, field), one) for one in as_dataset(given).cases()]


def _label(one: Case, field: str) -> str:
    if field == "input" and "id" in one.fields:
        return one.id
    text = " ".join(as_text(one.to_item().get(field)).split())
    return text if 0 < len(text) <= _ID_LENGTH else f"{text[: _ID_LENGTH - 9]}-{one.id[:8]}"
