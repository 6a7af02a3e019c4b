"""Simulated agents, and how often the gate fails them against a baseline with default settings."""

import random
from collections import Counter
from dataclasses import dataclass

from tallymark import Scorer, evaluate, gate


class Reads(Scorer):
    """Gives the score that the agent has drawn for it."""

    inline = True

    def __init__(self, number):
        self.number, self.name = number, f"scorer_{number}"

    def check(self, sample):
        return sample.output[self.number]


@dataclass
class Suite:
    """Cases, each with its chance of passing before and after a change."""

    before: list[float]
    after: list[float]
    scorers: int = 1
    graded: bool | str = False
    """`True` for scores of any value, and "steps" for those of a judge with five levels."""
    group: int = 1
    """How many cases in a row share their luck, in each of their trials."""
    tags: list[str] | None = None
    repeats: int = 1
    is_rolling: bool = False
    """Whether the baseline had a baseline too, and so has reruns of its own."""

    def run(self, chances, seed, **options):
        calls = Counter()

        async def agent(case):
            calls[case] += 1
            luck = random.Random(f"{seed} {case // self.group} {calls[case]}")
            return [self._score(luck.random(), chances[case]) for _ in range(self.scorers)]

        cases = [{"input": case} for case in range(len(chances))]
        for case in cases:
            case |= {"group": case["input"] // self.group} if self.group > 1 else {}
            case |= {"tags": self.tags[case["input"] % len(self.tags)]} if self.tags else {}
        scorers = [Reads(number) for number in range(self.scorers)]
        return evaluate(agent, cases, scorers, repeats=self.repeats, persist=False, **options)

    def _score(self, luck, chance):
        if not self.graded:
            return luck < chance
        if self.graded == "steps":  # one usual level, and a step up or down by bad or good luck
            return 0.75 if abs(2 * luck - 1) < chance else 1.0 if luck < 0.5 else 0.5
        return 1 - luck / chance / 2 if luck < chance else 0.49 * (1 - luck) / (1 - chance)

    def gate(self, seed):
        """Return whether the gate fails, and its extra calls as a share of one run's."""
        first = self.run(self.before, f"{seed} first") if self.is_rolling else None
        baseline = self.run(self.before, f"{seed} before", baseline=first)
        results = self.run(self.after, f"{seed} after", baseline=baseline)
        report = gate(results, baseline=baseline)
        assert report.outcome != "invalid", report
        return not report, results.rerun_count / len(results.cases)


def chances(kind, size, seed):
    """Return each case's chance of passing: one for all, or a mix of solid and flaky cases."""
    rng = random.Random(seed)
    if kind == "mix":
        return rng.choices([1, 0, 0.5], [6, 1, 3], k=size)
    if kind == "wide mix":  # with some cases that seldom pass, which look broken for longest
        return [rng.choice([1, 1, 1, 1, 0, rng.random(), rng.random() ** 3]) for _ in range(size)]
    return [kind] * size


def unchanged(kind, size, seed, **shape):
    same = chances(kind, size, seed)
    return Suite(same, same, **shape)


def one_lost(size, seed=None, **shape):
    before = [float(case % 10 != 9) for case in range(size)]
    return Suite(before, [0.0, *before[1:]], **shape)


def five_broken(seed):
    rng = random.Random(seed)
    before = [rng.uniform(0.2, 0.8) for _ in range(30)] + [1.0] * 70
    return Suite(before, before[:95] + [0.0] * 5)


def ten_points_down(seed=None):
    return Suite([0.9] * 200, [0.8] * 200)


def one_tag_lost(seed=None, **shape):
    tags = ["refund"] * 20 + ["other"] * 80
    return Suite(
        [1] * 20 + [0] * 20 + [0.9] * 60, [0] * 20 + [1] * 20 + [0.9] * 60, tags=tags, **shape
    )
