"""Intervals and tests, in closed form. Every interval is two-sided, at 95%."""

import math
from collections.abc import Sequence
from functools import lru_cache

from tallymark.core.totals import Tally

Interval = tuple[float, float]

ALPHA = 0.05
RISK = 0.01
"""The chance of being wrong that stopping early accepts."""
Z = 1.959963984540054

Z_ONE_SIDED = 1.6448536269514722

_Z_POWER = 0.8416212335729143
_SERIES_UP_TO = 2000


def rate_interval(rate: float, n: float) -> Interval:
    """Return Agresti and Coull's interval for a rate seen in `n` independent trials.

    Wilson's is narrower near 0 and 1, where it misses too often on a few dozen cases.
    """
    size = n + Z * Z
    centre = (rate * n + Z * Z / 2) / size
    half = Z * math.sqrt(centre * (1 - centre) / size)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def rate_at_most(seen: int, n: int) -> float:
    """Return the rate that `seen` in `n` trials rules out, with `RISK` (Clopper and Pearson)."""
    low, high = seen / n, 1.0
    for _ in range(40 if seen < n else 0):
        rate = (low + high) / 2
        ways = math.lgamma(n + 1) - math.lgamma(seen + 1) - math.lgamma(n - seen + 1)
        term, tail = math.exp(ways + seen * math.log(rate) + (n - seen) * math.log1p(-rate)), 0.0
        for k in range(seen, -1, -1):
            tail += term
            term *= k / (n - k + 1) * (1 - rate) / rate
        low, high = (rate, high) if tail > RISK else (low, rate)
    return high


def effective_size(tally: Tally) -> float:
    """Return how many independent verdicts would say as much as these clustered ones.

    The spread between clusters gives it (Kish's design effect). It lies between the number of
    verdicts and the size that holds if the verdicts of a cluster always agree.
    """
    n = tally.passed + tally.failed
    if not tally.clusters:
        return n
    alone, alone_passed = n - tally.sum_n, tally.passed - tally.sum_p
    clusters, rate = tally.clusters + alone, tally.passed / n
    sum_nn = tally.sum_nn + alone
    least = n * n / sum_nn
    if clusters < 2 or rate in (0, 1):
        return least
    squares = (
        tally.sum_pp + alone_passed - 2 * rate * (tally.sum_np + alone_passed) + rate**2 * sum_nn
    )
    variance = max(squares, 1e-12) / (n * n) * clusters / (clusters - 1)
    # The spread is itself an estimate, from few clusters at times (Korn and Graubard).
    size = min(n, rate * (1 - rate) / variance) * (Z / t_critical(clusters - 1)) ** 2
    return max(least, size)


def t_two_sided(t: float, df: int) -> float:
    """Return the chance that Student's t is at least this far from zero."""
    t = abs(t)
    if df > _SERIES_UP_TO:
        return math.erfc(t * (1 - 1 / (4 * df)) / math.sqrt(2 + t * t / df))
    angle = math.atan(t / math.sqrt(df))
    cos, odd = math.cos(angle), df % 2
    term, series = cos**odd, 0.0
    for k in range(odd, df - 1, 2):
        series += term
        term *= cos * cos * (k + 1) / (k + 2)
    inside = math.sin(angle) * series
    return max(0.0, 1 - (2 / math.pi * (angle + inside) if odd else inside))


@lru_cache(maxsize=1024)
def t_critical(df: int, alpha: float = ALPHA) -> float:
    """Return the t that is exceeded, on either side, with chance `alpha`."""
    low, high = 0.0, 1 / alpha
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if t_two_sided(middle, df) > alpha else (low, middle)
    return high


def sign_test(down: int, up: int) -> float:
    """Return the exact two-sided p-value for `down` changes against `up` (McNemar's test)."""
    n, k = down + up, min(down, up)
    term = math.exp(
        math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) - n * math.log(2)
    )
    tail = 0.0
    for i in range(k, -1, -1):
        tail += term
        term *= i / (n - i + 1)
    return min(1.0, 2 * tail)


def paired_change(
    sums: Sequence[float], sizes: Sequence[int], pass_fail: bool
) -> tuple[float, Interval, float]:
    """Return the mean change per case, its interval and its p-value.

    Each cluster of cases gives the sum of its cases' changes, and how many they are.
    """
    n, clusters = sum(sizes), len(sums)
    mean = math.fsum(sums) / n
    moved = [change for change in sums if abs(change) > 1e-12]
    if clusters < 2:
        return mean, (-1.0, 1.0), 1.0
    error = _standard_error(sums, sizes, mean)

    if not moved or max(map(abs, moved)) - min(map(abs, moved)) < 1e-12:
        down = sum(change < 0 for change in moved)
        p_value = sign_test(down, len(moved) - down)
    else:
        p_value = t_two_sided(mean / error, clusters - 1) if error else 0.0
        p_value = max(p_value, sign_test(0, len(moved)))  # the least that so few changes can give

    centre, half = mean, t_critical(clusters - 1) * error
    if pass_fail or len(moved) < clusters:
        # One cluster more that rose, and one that fell (Bonett and Price), so that few changes,
        # or none, do not give too narrow an interval.
        size = n / clusters
        step = size if pass_fail else max(map(abs, moved), default=size)
        centre = mean * n / (n + 2 * size)
        squares = math.fsum((t - centre * s) ** 2 for t, s in zip(sums, sizes, strict=True))
        squares += 2 * (step * step + (centre * size) ** 2)
        half = t_critical(clusters + 1) * math.sqrt(squares) / (n + 2 * size)
    low, high = min(centre - half, mean), max(centre + half, mean)
    return mean, (max(low, -1.0), min(high, 1.0)), p_value


def cases_to_settle(sums: Sequence[float], sizes: Sequence[int], alpha: float) -> int | None:
    """Return about how many cases show a change of this size four times in five, if it is real."""
    n = sum(sizes)
    if len(sums) < 2 or abs(mean := math.fsum(sums) / n) < 1e-12:
        return None
    distance = t_critical(10**9, alpha) + _Z_POWER
    # However alike the changes are, it takes this many of them to beat chance.
    changes = math.ceil(math.log2(2 / alpha)) / sum(abs(change) > 1e-12 for change in sums)
    needed = n * max((distance * _standard_error(sums, sizes, mean) / mean) ** 2, changes, 1.1)
    step: int = 10 ** max(int(math.log10(needed)) - 1, 0)
    return math.ceil(needed / step) * step


def _standard_error(sums: Sequence[float], sizes: Sequence[int], mean: float) -> float:
    squares = math.fsum((total - mean * size) ** 2 for total, size in zip(sums, sizes, strict=True))
    return math.sqrt(squares * len(sums) / (len(sums) - 1)) / sum(sizes)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number, so that any false finding has the chance asked for."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted
