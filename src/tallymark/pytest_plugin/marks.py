"""The decorators that give a test its cases."""

from typing import Any

from tallymark.core.kinds import DatasetLike


def case(*, input: Any, expected: Any = None, name: str | None = None, **fields: Any) -> Any:
    """Give a pytest test a case for `evaluate_one`. With several, the test runs once for each.

    Args:
        input: What the agent is given.
        expected: The right answer.
        name: The case's name in the test's id.
        **fields: Any other fields, for the scorers.

    Returns:
        A mark to decorate the test with.
    """
    item = {"input": input, "expected": expected, **({"id": name} if name else {}), **fields}
    return _mark(item=item)


def pytest_dataset(path: DatasetLike, *, ids_from: str = "input", **options: Any) -> Any:
    """Run a pytest test once for each case of a dataset.

    Args:
        path: Any dataset. A relative path starts from the test's folder, else from the rootdir.
        ids_from: The field that names each test, for cases with no id.
        **options: Keywords for `Dataset.load`.

    Returns:
        A mark to decorate the test with.
    """
    return _mark(dataset=path, ids_from=ids_from, options=options)


def _mark(**arguments: Any) -> Any:
    import pytest  # `from tallymark import *` must work without it

    return pytest.mark.tallymark_cases.with_args(**arguments)
