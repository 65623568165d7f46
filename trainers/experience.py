"""What the deep learner is taught with. One `Experience` serves one round of training."""

from typing import NamedTuple, Protocol

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.critic import Estimator

LAMBDA = 0.9
# Random points of the region are taught as unsafe, so lightly that any real experience outweighs them.
DOUBTS = 1024
DOUBT_WEIGHT = 0.01
_NOISE_FACTOR = 2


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


def misread(plant: Plant, observations: Array, rng: Rng) -> Array:
    """A state's value is taught at a reading of it. As optimism costs more, a reading is then valued like the worse
    states that could have caused it. The noise is stretched, because a hostile controller waits for its tails.
    """
    if not plant.noise.any():
        return observations
    return plant.region.nearest(observations + _NOISE_FACTOR * (plant.read(observations, rng) - observations))
