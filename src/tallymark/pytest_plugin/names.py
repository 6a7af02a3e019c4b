"""The names and keys that the plugin's hooks share with the rest of it."""

from typing import Any

import pytest

MARKER = "tallymark_cases"
FIXTURES = frozenset({"evaluate_one", "aevaluate_one"})
EVALUATOR = pytest.StashKey[Any]()
RUN_ID = pytest.StashKey[str]()
RERUN = pytest.StashKey[int]()
"""Set on a test that is being run again, to the number of that trial."""
STOPPED = "pytest stopped before its last test"

_GATE_OPTIONS = ("tallymark_fail_under", "tallymark_baseline", "tallymark_max_error_rate")


def is_gated(config: pytest.Config) -> bool:
    """Tell whether the gate, and not each test, decides about the cases."""
    return any(config.getoption(name) is not None for name in _GATE_OPTIONS)
