"""What the deep learner is taught with. One `Experience` serves one round of training."""

from typing import NamedTuple, Protocol

import numpy as np

from shield.arrays import Array
from shield.trainers.critic import Estimator

LAMBDA = 0.9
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
    def lesson(self, critic: Estimator, gamma: float) -> Lesson:
        """Fresh targets, from the critic as it now is."""
