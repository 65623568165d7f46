"""Gymnasium's own lander, which can be put in any state, and made into the world of Fisac et al. (2019)."""

import numpy as np
from gymnasium.envs.box2d.lunar_lander import LunarLander

from shield.sim.lander import in_metres


class _Calm:
    """In place of the environment's generator: level ground, and no noise in the engines."""

    def uniform(self, low, high, size=None):
        return 0.0 if size is None else np.full(size, high / 2)


class PlacedLander(LunarLander):
    def __init__(self, calm):
        super().__init__()
        self.calm = calm

    def place(self, observation, seed):
        """Begin an episode at `observation`, with the legs stretched out."""
        self.np_random = _Calm() if self.calm else np.random.default_rng(seed)
        self.reset()
        x, y, x_dot, y_dot, theta, spin = in_metres(np.array([observation]))[:, 0].tolist()
        hull = self.lander
        hull.position, hull.angle, hull.linearVelocity, hull.angularVelocity = (x, y), theta, (x_dot, y_dot), spin
        for side, leg in zip((-1, 1), self.legs, strict=True):
            leg.position, leg.angle = (x, y), theta - 0.4 * side
            leg.position = leg.GetWorldPoint((-side * 20 / 30, -18 / 30))
            leg.linearVelocity, leg.angularVelocity = hull.GetLinearVelocityFromWorldPoint(leg.worldCenter), spin
