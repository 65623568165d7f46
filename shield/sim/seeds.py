"""Separate random streams, so that no episode serves two purposes."""

from enum import IntEnum

import numpy as np

Rng = np.random.Generator


class Purpose(IntEnum):
    SURVEY = 1
    TRAIN = 2
    TUNE = 3
    CONFIRM = 4
    DESCRIBE = 5
    EVALUATE = 6
    BARRIER = 7


def stream(seed: int, purpose: Purpose, *position: int) -> Rng:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))
