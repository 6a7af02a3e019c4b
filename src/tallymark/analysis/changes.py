"""Tests of the change in a measure between two runs of the same cases."""

import math
from collections.abc import Sequence
from operator import mul
from typing import Self

from msgspec import Struct

from tallymark.analysis.statistics import Interval, sign_test, t_critical, t_two_sided

_Z_POWER = 0.8416212335729143


class Changes(Struct):
    """The changes of some cases from one run to another, as sums over their clusters."""

    size: int = 0
    total: float = 0.0
    moves: int = 0
    """How many clusters changed."""
    _clusters: int = 0
    _falls: int = 0
    _least: float = math.inf
    _most: float = 0.0
    _total_by_total: float = 0.0
    _total_by_size: float = 0.0
    _size_by_size: float = 0.0

    def add(self, total: float, size: int = 1, times: int = 1) -> None:
        """Add clusters of `size` cases each, whose changes add up to `total`."""
        self.size += size * times
        self._clusters += times
        self._size_by_size += size * size * times
        if (amount := abs(total)) > 1e-12:
            self.total += total * times
            self.moves += times
            self._falls += times * (total < 0)
            self._least, self._most = min(self._least, amount), max(self._most, amount)
            self._total_by_total += total * total * times
            self._total_by_size += total * size * times

    def add_each(self, changes: Sequence[float]) -> None:
        """Do what `add` does for many cases, each a cluster of its own, at a tenth of the cost."""
        moved = [change for change in changes if abs(change) > 1e-12]
        self.add(0.0, 1, len(changes))
        self.total += (total := sum(moved))
        self.moves += len(moved)
        self._falls += sum(change < 0 for change in moved)
        amounts = list(map(abs, moved))
        self._least, self._most = min([self._least, *amounts]), max([self._most, *amounts])
        self._total_by_total += sum(map(mul, moved, moved))
        self._total_by_size += total

    @property
    def mean(self) -> float:
        """The mean change of a case."""
        return self.total / self.size

    @property
    def p_value(self) -> float:
        """The two-sided p-value: McNemar's if all changes have one size, else a t-test's."""
        if self._clusters < 2 or self._most - self._least < 1e-12:
            return sign_test(self._falls, self.moves - self._falls)
        error = self._standard_error()
        p_value = t_two_sided(self.mean / error, self._clusters - 1) if error else 0.0
        return max(p_value, sign_test(0, self.moves))  # the least that so few changes can give

    def interval(self, pass_fail: bool) -> Interval:
        """Return the interval of the mean change."""
        n, clusters, mean = self.size, self._clusters, self.mean
        if clusters < 2:
            return -1.0, 1.0
        centre, half = mean, t_critical(clusters - 1) * self._standard_error()
        if pass_fail or self.moves < clusters:
            # One cluster more that rose, and one that fell (Bonett and Price), so that few changes,
            # or none, do not give too narrow an interval.
            size = n / clusters
            step = size if pass_fail else self._most or size
            centre = mean * n / (n + 2 * size)
            squares = self._squares(centre) + 2 * (step * step + (centre * size) ** 2)
            half = t_critical(clusters + 1) * math.sqrt(squares) / (n + 2 * size)
        return max(min(centre - half, mean), -1.0), min(max(centre + half, mean), 1.0)

    def cases_to_settle(self, alpha: float) -> int | None:
        """Return about how many cases show a real change of this size four times in five."""
        if self._clusters < 2 or abs(self.mean) < 1e-12:
            return None
        distance = t_critical(10**9, alpha) + _Z_POWER
        # However alike the changes are, it takes this many of them to beat chance.
        changes = math.ceil(math.log2(2 / alpha)) / self.moves
        needed = self.size * max((distance * self._standard_error() / self.mean) ** 2, changes, 1.1)
        step: int = 10 ** max(int(math.log10(needed)) - 1, 0)
        return math.ceil(needed / step) * step

    def _squares(self, mean: float) -> float:
        cross = mean * (mean * self._size_by_size - 2 * self._total_by_size)
        return max(0.0, self._total_by_total + cross)

    def _standard_error(self) -> float:
        return (
            math.sqrt(self._squares(self.mean) * self._clusters / (self._clusters - 1)) / self.size
        )


class Shuffles(Struct):
    """A drop in some clusters' means, and how it would vary if each cluster's trials were shuffled.

    Where one side has more trials than the other, the changes are skewed even for one agent,
    and a sign test or a t-test raises false alarms. This is the permutation test for that case.
    """

    size: int = 0
    total: float = 0.0
    variance: float = 0.0
    third_moment: float = 0.0
    highest: float = 0.0
    lowest: float = 0.0
    """The logarithms of the chances of the largest possible drop, and of the largest gain."""

    @classmethod
    def of(cls, before: Sequence[float], after: Sequence[float], size: int) -> Self:
        """Take the values of one cluster of `size` cases, in each of its trials."""
        values, m, k = sorted((*before, *after)), len(before), len(after)
        if values[0] == values[-1]:
            return cls(size)
        n, mean = m + k, math.fsum(values) / (m + k)
        variance = math.fsum((value - mean) ** 2 for value in values) / (n - 1) * n / (m * k)
        cubes = math.fsum((value - mean) ** 3 for value in values)
        third = cubes * n * n * (k - m) / ((m * k) ** 2 * (n - 1) * (n - 2)) if n > 2 else 0.0

        def chance_of(chosen: Sequence[float], edge: float) -> float:
            ways = math.comb(values.count(edge), chosen.count(edge))
            return math.log(ways) - math.log(math.comb(n, m))

        extremes = chance_of(values[k:], values[k]), chance_of(values[:m], values[m - 1])
        return cls(size, math.fsum(before) / m - math.fsum(after) / k, variance, third, *extremes)

    def add(self, other: "Shuffles", times: int) -> None:
        """Add other clusters."""
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + times * getattr(other, name))

    def chance(self, sign: int, step: float) -> float:
        """Return the one-sided p-value of the drop, or of a gain if `sign` is -1.

        It is read from a gamma curve with the same three moments (Wilson and Hilferty). `step` is
        the least by which the drop can differ.
        """
        if self.variance < 1e-18 or (z := (sign * self.total - step / 2) / self.variance**0.5) <= 0:
            return 1.0
        if abs(skew := sign * self.third_moment / self.variance**1.5) > 1e-6:
            z = 6 / skew * (max(0.0, 1 + skew * z / 2) ** (1 / 3) - 1) + skew / 6
        return max(
            math.erfc(z / math.sqrt(2)) / 2, math.exp(self.highest if sign > 0 else self.lowest)
        )
