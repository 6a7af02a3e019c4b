"""Pairs of texts, of which the second is the first with a third of its words changed."""

import random

COMMON = """the of and to a in is that it for on with as was at by from this have not are be or
order parcel refund customer address delivery shop price week today late early small large new old
send receive return change cancel open close pay ask answer help wait check find keep bring take
morning evening door street city bicycle helmet wheel light saddle frame brake chain tyre pump"""
WORDS = COMMON.split()


def pairs(size, lengths):
    rng = random.Random(size)
    for _ in range(size):
        words = rng.choices(WORDS, k=rng.choice(lengths))
        changed = [word if rng.random() > 1 / 3 else rng.choice(WORDS) for word in words]
        yield tuple(sentences(side) for side in (words, changed))


def sentences(words):
    starts = range(0, len(words), 15)
    return " ".join(" ".join(words[start : start + 15]).capitalize() + "." for start in starts)
