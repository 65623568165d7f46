"""Exact (Clopper-Pearson) bounds on a failure rate."""

import math
from bisect import bisect_right

import numpy as np


def upper_bound(failures: int, episodes: int, risk: float) -> float:
    """The rate at which so few failures have probability `risk`. The true rate is higher only that often."""
    if failures >= episodes:
        return 1.0
    counts = np.arange(failures + 1)
    log_ways = np.concatenate([[0.0], np.cumsum(np.log((episodes - counts[:-1]) / counts[1:]))])
    low, high = 0.0, 1.0
    for _ in range(50):
        rate = (low + high) / 2
        chance = np.exp(log_ways + counts * math.log(rate) + (episodes - counts) * math.log1p(-rate)).sum()
        low, high = (rate, high) if chance > risk else (low, rate)
    return high


def lower_bound(failures: int, episodes: int, risk: float) -> float:
    return 1.0 - upper_bound(episodes - failures, episodes, risk)


def failures_allowed(rate: float, episodes: int, risk: float) -> int:
    """The most failures that still bound the failure rate by `rate`; -1 if even none is not enough."""
    counts = range(int(rate * episodes) + 1)
    return bisect_right(counts, rate, key=lambda failures: upper_bound(failures, episodes, risk)) - 1


def episodes_needed(rate: float, risk: float) -> int:
    """The fewest episodes, none failing, that bound the failure rate by `rate`."""
    return math.ceil(math.log(risk) / math.log1p(-rate))
