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
        low, high = (rate, high) if binomial_tail(n - seen, n, 1 - rate) > RISK else (low, rate)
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


def binomial_tail(k: int, n: int, chance: float) -> float:
    """Return the chance of `k` or more in `n`. For a `k` that is not above the mean, it gives 1."""
    if k <= n * chance:
        return 1.0
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    term, tail = math.exp(ways + k * math.log(chance) + (n - k) * math.log1p(-chance)), 0.0
    while k <= n and term > 1e-17 * tail:
        tail += term
        term, k = term * (n - k) / (k + 1) * chance / (1 - chance), k + 1
    return tail


def sign_test(down: int, up: int) -> float:
    """Return the exact two-sided p-value for `down` changes against `up` (McNemar's test)."""
    return min(1.0, 2 * binomial_tail(max(down, up), down + up, 0.5))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number, so that any false finding has the chance asked for."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted
