"""The decorators that give a test its cases."""

from typing import Any


def case(*, input: Any, expected: Any = None, name: str | None = None, **fields: Any) -> Any:
    """Give a test a case. With several of these, the test runs once for each."""
    item = {"input": input, "expected": expected, **({"id": name} if name else {}), **fields}
    return _mark(item=item)


def pytest_dataset(path: Any, *, ids_from: str = "input", **options: Any) -> Any:
    """Run a test once for each case of a dataset. `path` may be a `Dataset` or a list too.

    `options` are those of `Dataset.load`. A relative path starts from the test file's folder if
    the file is there, else from the rootdir.
    """
    return _mark(dataset=path, ids_from=ids_from, options=options)


def _mark(**arguments: Any) -> Any:
    import pytest  # `from tallymark import *` must work without it

    return pytest.mark.tallymark_cases.with_args(**arguments)
