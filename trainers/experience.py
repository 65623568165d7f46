"""What the deep learner is taught with. One `Experience` serves one round of training."""

from typing import NamedTuple, Protocol

import numpy as np

from shield.arrays import Array

# The threshold of the shield that runs in training: about where calibration ends up.
TRAINING_THRESHOLD = 0.05
LAMBDA = 0.9
_FOCUS_WIDTH = 0.1
# Random points of the region are taught as unsafe, so lightly that any real experience outweighs them.
DOUBTS = 1024
DOUBT_WEIGHT = 0.01


class Lesson(NamedTuple):
    observations: Array
    """[B, n]"""
    targets: Array
    """[B, actions, 2]"""
    weights: Array
    """[B, actions]; 0 for an action that was not tried."""
    actions: Array = np.empty(0)
    """[B, actions, m], if they are continuous."""


class Experience(Protocol):
    def lesson(self, gamma: float) -> Lesson:
        """Fresh targets, from the critic as it now is."""


def importance(*values: Array, spread: float = 0.0) -> Array:
    """[B]: 1 if any of the values [B, k] is at the threshold, where errors decide; less further off.

    The threshold may turn out up to `spread` higher than in training.
    """
    nearest = abs(np.concatenate(values, axis=1) - (TRAINING_THRESHOLD + spread / 2)).min(axis=1)
    nearest = np.maximum(nearest - spread / 2, 0)
    return _FOCUS_WIDTH / (_FOCUS_WIDTH + nearest)
