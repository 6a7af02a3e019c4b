"""Pairs the tool calls that were expected with those that were made."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.values import fresh, quoted
from tallymark.scorers.expected import same_data

Call = dict[str, Any]
ArgumentRule = str | Callable[[Any, Any], bool]
Arguments = ArgumentRule | Mapping[str, ArgumentRule]


def _has_at_least(actual: Any, expected: Any) -> bool:
    if isinstance(actual, dict) and isinstance(expected, dict):
        return all(k in actual and _has_at_least(actual[k], v) for k, v in expected.items())
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(_has_at_least, actual, expected))
    return same_data(actual, expected)


_RULES: dict[str, Callable[[Any, Any], bool]] = {
    "exact": same_data,
    "superset": _has_at_least,
    "subset": lambda actual, expected: _has_at_least(expected, actual),
    "ignore": lambda actual, expected: True,
}


def check_rules(args: Arguments) -> None:
    """Refuse a way of matching arguments that does not exist."""
    for rule in args.values() if isinstance(args, Mapping) else [args]:
        if not callable(rule) and not (isinstance(rule, str) and rule in _RULES):
            raise UsageError(
                f"args must be one of {', '.join(_RULES)}, a function of the actual and the "
                f"expected arguments, or a dict of those by tool; not {rule!r}."
            )


def fits(actual: Call, expected: Call, args: Arguments) -> bool:
    """Tell whether a call is the expected one. One expected by name alone takes any arguments."""
    if actual["name"] != expected["name"] or ("error" in actual and "error" not in expected):
        return False
    rule = args.get(actual["name"], "exact") if isinstance(args, Mapping) else args
    if "arguments" not in expected:
        return True
    if "arguments" not in actual and expected["arguments"]:
        return rule == "ignore"
    given, wanted = actual.get("arguments", {}), expected["arguments"]
    if isinstance(rule, str):
        return _RULES[rule](given, wanted)
    return bool(rule(fresh(given), fresh(wanted)))


def unmatched(
    actual: Sequence[Call], expected: Sequence[Call], args: Arguments
) -> tuple[list[Call], list[Call]]:
    """Pair as many calls as can be, one to one, and return the missing ones and the extra ones."""
    by_name: dict[str, list[int]] = {}
    for place, call in enumerate(actual):
        by_name.setdefault(call["name"], []).append(place)
    free = {name: OrderedDict.fromkeys(places) for name, places in by_name.items()}
    owners: dict[int, int] = {}
    seen: set[int] = set()  # a call that led nowhere still does, until the pairs change

    def claim(wanted: int) -> bool:
        # Taking the first that fits could use up the only call that fits another, so this looks
        # for a chain of expected calls that can each move over.
        queue: deque[tuple[int, tuple[tuple[int, int], ...]]] = deque([(wanted, ())])
        while queue:
            seeker, moves = queue.popleft()
            name = expected[seeker]["name"]
            for place in chain(free.get(name, ()), by_name.get(name, ())):
                if place not in seen and fits(actual[place], expected[seeker], args):
                    seen.add(place)
                    if place not in owners:
                        del free[name][place]
                        owners.update((*moves, (place, seeker)))
                        seen.clear()
                        return True
                    queue.append((owners[place], (*moves, (place, seeker))))
        return False

    missing = [call for place, call in enumerate(expected) if not claim(place)]
    return missing, [call for place, call in enumerate(actual) if place not in owners]


def in_expected_order(actual: Sequence[Call], expected: Sequence[Call]) -> list[Call]:
    """Return the calls, with those of one message put in the order in which they are expected."""
    ordered, due = list[Call](), 0
    for start, end in pairwise(message_starts(actual)):
        left = list(actual[start:end])
        while due < len(expected):
            call = next((call for call in left if call["name"] == expected[due]["name"]), None)
            if call is None:
                break
            left.remove(call)
            ordered.append(call)
            due += 1
        ordered += left
    return ordered


def message_starts(calls: Sequence[Call]) -> list[int]:
    """Return the place of each message's first call, and the place after the last call."""
    return [*(n for n, call in enumerate(calls) if not (n and "with_previous" in call)), len(calls)]


def describe(missing: Sequence[Call], extra: Sequence[Call]) -> str:
    """Name the calls that are wrong; where one has the right name, name the wrong argument."""
    faults, left = [], list(extra)
    for call in missing[:5]:
        twin = next((other for other in left if other["name"] == call["name"]), None)
        if twin is None:
            faults.append(f"{call['name']} was not called")
        else:
            left.remove(twin)
            faults.append(f"{call['name']} {_difference(twin, call)}")
    faults += [f"{call['name']} was not expected" for call in left[:5]]
    more = "; and more" if len(missing) > 5 or len(left) > 5 else ""
    return "; ".join(faults) + more


def _difference(made: Call, wanted: Call) -> str:
    if "error" in made:
        return f"failed ({quoted(made['error'])})"
    actual, expected = made.get("arguments"), wanted.get("arguments")
    if actual is None:
        return "was reported without its arguments"
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in {**expected, **actual}:
            if key not in actual:
                return f"lacks the argument {key}"
            if key not in expected:
                return f"has the unexpected argument {key}"
            if not same_data(actual[key], expected[key]):
                return f"has {key}={quoted(actual[key])}, not {quoted(expected[key])}"
    return f"has the arguments {quoted(actual)}, not {quoted(expected)}"
