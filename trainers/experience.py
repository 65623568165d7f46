"""What the deep learner is taught with. One `Experience` serves one round of training."""

from typing import NamedTuple, Protocol

import numpy as np

from shield.arrays import Array

# The threshold of the shield that runs in training: about where calibration ends up.
TRAINING_THRESHOLD = 0.05
LAMBDA = 0.9
_FOCUS_WIDTH = 0.1


class Lesson(NamedTuple):
    observations: Array
    """[B, n]"""
    targets: Array
    """[B, actions, 2]"""
    weights: Array
    """[B, actions]; 0 for an action that was not tried."""


class Experience(Protocol):
    def lesson(self, gamma: float) -> Lesson:
        """Fresh targets, from the critic as it now is."""


def importance(*values: Array) -> Array:
    """[B]: 1 if any of the values [B, k] is at the threshold, where errors decide; less further off."""
    nearest = abs(np.concatenate(values, axis=1) - TRAINING_THRESHOLD).min(axis=1)
    return _FOCUS_WIDTH / (_FOCUS_WIDTH + nearest)
