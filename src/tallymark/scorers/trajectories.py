"""Scorers of the tools that an agent called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any, ClassVar

import msgspec
from rapidfuzz.distance import LCSseq

from tallymark.core.errors import UsageError
from tallymark.core.records import ScorerResult
from tallymark.core.settings import non_negative, proportion, text_list
from tallymark.core.values import count, shorten
from tallymark.messages.chat import read_calls
from tallymark.scorers.base import Scorer
from tallymark.scorers.results import PASS, fail
from tallymark.scorers.sample import Sample
from tallymark.scorers.tool_matching import (
    Arguments,
    Call,
    check_rules,
    describe,
    in_expected_order,
    message_starts,
    unmatched,
)

_MODES = ("strict", "unordered", "subset", "superset")


@dataclass(frozen=True, kw_only=True)
class _Trajectory(Scorer):
    """Tools whose names fit a pattern in `ignore` are left out on both sides."""

    ignore: Sequence[str] = ()
    requires: ClassVar[tuple[str, ...]] = ("expected_trajectory", "tool_calls")
    _reads_output = False

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)
        object.__setattr__(self, "ignore", _tool_names("ignore", self.ignore))
        check_rules(getattr(self, "args", "exact"))

    def precheck(self, sample: Sample) -> None:
        self._calls(sample, "expected_tool_calls")

    def _calls(self, sample: Sample, field: str) -> list[Call]:
        calls = read_calls(sample.get(field, []), expected=field.startswith("expected"))
        kept: list[Call] = []
        for start, end in pairwise(message_starts(calls)):
            message = [c for c in calls[start:end] if not _matches(c["name"], self.ignore)]
            for first in message[:1]:
                first.pop("with_previous", None)
            kept += message
        return kept

    def _sides(self, sample: Sample) -> tuple[list[Call], list[Call]]:
        """Return the calls that the agent made, and those that were expected."""
        return self._calls(sample, "tool_calls"), self._calls(sample, "expected_tool_calls")

    def _by_name(self, sample: Sample) -> tuple[list[Call], list[Call]]:
        """Return `_sides`, where the case's list of names comes before its list of whole calls."""
        return self._calls(sample, "tool_calls"), self._calls(sample, "expected_trajectory")

    def _share(self, found: int, wanted: int, actual: Sequence[Call], reason: str) -> ScorerResult:
        if not wanted:
            return fail(f"no call was expected, but it called {_path(actual)}") if actual else PASS
        return ScorerResult(found / wanted, reason=reason or None)


@dataclass(frozen=True)
class ToolUsageAccuracy(_Trajectory):
    """The share of the expected tools that were called at all.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
    """

    threshold: float = 1.0
    name: str = "tool_usage_accuracy"
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._by_name(sample)
        wanted, called = dict.fromkeys(_names(expected)), set(_names(_succeeded(actual)))
        unused = [name for name in wanted if name not in called]
        reason = _also_called([call for call in actual if call["name"] not in wanted])
        if unused:
            reason = f"never called {', '.join(unused)}; it called {_path(actual)}"
        return self._share(len(wanted) - len(unused), len(wanted), actual, reason)


@dataclass(frozen=True)
class PathCorrectness(_Trajectory):
    """The share of the expected calls that were made in their order, whatever came between.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
    """

    threshold: float = 1.0
    name: str = "path_correctness"
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._by_name(sample)
        wanted, made = _names(expected), _names(in_expected_order(_succeeded(actual), expected))
        lost = [wanted[op.src_pos] for op in LCSseq.editops(wanted, made) if op.tag == "delete"]
        reason = _also_called(unmatched(actual, expected, "ignore")[1])
        if lost:
            reason = f"missing or out of order: {', '.join(lost[:5])}; it called {_path(actual)}"
        return self._share(len(expected) - len(lost), len(expected), actual, reason)


@dataclass(frozen=True)
class ToolCallCorrectness(_Trajectory):
    """The share of the expected calls that were made with their arguments, in any order.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
        args: How arguments are compared: `exact`, `superset`, `subset`, `ignore`, a function of the
            actual and the expected ones, or a dict of those by tool.
        name: Its name in results and in thresholds.
    """

    threshold: float = 1.0
    _: KW_ONLY
    args: Arguments = "exact"
    name: str = "tool_call_correctness"
    requires = ("expected_tool_calls", "tool_calls")

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._sides(sample)
        missing, extra = unmatched(actual, expected, self.args)
        reason = describe(missing, extra) if missing else _also_called(extra)
        return self._share(len(expected) - len(missing), len(expected), actual, reason)


@dataclass(frozen=True)
class TrajectoryMatch(_Trajectory):
    """Passes if the agent's tool calls are the expected ones.

    Args:
        mode: `strict`: in their order. `unordered`: in any. `subset`: no others, though some may be
            left out. `superset`: all of them, and others are allowed.
        args: How arguments are compared: `exact`, `superset`, `subset`, `ignore`, a function of the
            actual and the expected ones, or a dict of those by tool.
        name: Its name in results and in thresholds.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
    """

    mode: str = "strict"
    args: Arguments = "exact"
    name: str = "trajectory_match"
    requires = ("expected_tool_calls", "tool_calls")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in _MODES:
            raise UsageError(f"mode must be one of {', '.join(_MODES)}, not {self.mode!r}.")

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._sides(sample)
        missing, extra = unmatched(actual, expected, self.args)
        called = {call["name"] for call in extra}
        if self.mode == "subset":
            missing = [call for call in missing if call["name"] in called]
        if (missing and self.mode != "subset") or (extra and self.mode != "superset"):
            return fail(describe(missing, extra), {"missing": missing, "unexpected": extra})
        if self.mode == "strict":
            cuts = sorted(set(message_starts(actual)) & set(message_starts(expected)))
            for start, end in pairwise(cuts):
                wanted, made = unmatched(actual[start:end], expected[start:end], self.args)
                if wanted:
                    return fail(f"out of order at call {start + 1}: {describe(wanted, made)}")
        return ScorerResult(1.0, True, _also_called(extra) or None)


@dataclass(frozen=True)
class StepEfficiency(_Trajectory):
    """The expected number of steps over the number taken. Leaving a call out is no saving.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
    """

    threshold: float = 0.5
    name: str = "step_efficiency"
    requires = ("expected_steps|expected_trajectory", "actual_steps|tool_calls")
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._by_name(sample)
        taken = non_negative("actual_steps", float(sample.get("actual_steps", len(actual))))
        needed = non_negative("expected_steps", float(sample.get("expected_steps", len(expected))))
        if sample.get("tool_calls") is not None:
            missing, extra = unmatched(actual, expected, "ignore")
            if missing:
                return fail(describe(missing, [call for call in extra if "error" in call]))
        score = min(needed / taken, 1.0) if taken else float(not needed)
        return ScorerResult(score, reason=f"took {count(int(taken), 'step')}; {needed:g} expected")


@dataclass(frozen=True)
class CycleEfficiency(_Trajectory):
    """1 less the share of calls that repeat an earlier one, more often than is expected.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        ignore: Tools to leave out on both sides. `*` is a wildcard.
    """

    threshold: float = 0.5
    name: str = "cycle_efficiency"
    requires = ("tool_calls",)
    reads = ("expected_tool_calls",)
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        actual, expected = self._sides(sample)
        repeats = _repeats(actual) - _repeats(expected)
        if not repeats:
            return PASS
        repeated, n = ", ".join(repeats), repeats.total()
        reason = f"{n} of {count(len(actual), 'call')} repeat an earlier one: {repeated}"
        return ScorerResult(1 - n / len(actual), reason=shorten(reason, 300))


@dataclass(frozen=True)
class ForbiddenTools(Scorer):
    """Fails a call to any of `tools` or of the case's `forbidden_tools`. `*` is a wildcard.

    Args:
        tools: The tools that no case may call.
        name: Its name in results and in thresholds.
    """

    tools: Sequence[str] = ()
    _: KW_ONLY
    name: str = "forbidden_tools"
    reads = ("forbidden_tools",)
    _reads_output = False
    inline = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tools", _tool_names("tools", self.tools))

    @property
    def requires(self) -> tuple[str, ...]:
        return ("tool_calls",) if self.tools else ("forbidden_tools", "tool_calls")

    def check(self, sample: Sample) -> ScorerResult:
        patterns = (*self.tools, *_tool_names("forbidden_tools", sample.get("forbidden_tools", ())))
        called = dict.fromkeys(call["name"] for call in read_calls(sample.get("tool_calls")))
        forbidden = [name for name in called if _matches(name, patterns)]
        return fail(f"called {', '.join(forbidden)}") if forbidden else PASS


def _tool_names(setting: str, value: Any) -> tuple[str, ...]:
    """No tool has a comma in its name, so "a, b" is two."""
    return tuple(" ".join(text_list(setting, value)).replace(",", " ").split())


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _repeats(calls: list[Call]) -> Counter[str]:
    """Count the repeated calls by name.

    Without arguments to go by, a repeat is a name twice in a row, or a step from one tool to
    another that was taken before.
    """
    seen: set[Any] = set()
    repeats: Counter[str] = Counter()
    for before, call in pairwise([{"name": None}, *calls]):
        name, key = call["name"], (before["name"], call["name"])
        if "arguments" in call:
            key = (name, msgspec.json.encode(call["arguments"], order="sorted"))
        if key in seen or key == (name, name):
            repeats[name] += 1
        seen.add(key)
    return repeats


def _names(calls: Sequence[Call]) -> list[str]:
    return [call["name"] for call in calls]


def _succeeded(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if "error" not in call]


def _also_called(extra: Sequence[Call]) -> str:
    return f"it also called {_path(extra, ', ')}" if extra else ""


def _path(calls: Sequence[Call], joiner: str = " -> ") -> str:
    called = (call["name"] + " (failed)" * ("error" in call) for call in calls)
    return shorten(joiner.join(called), 300) or "nothing"
