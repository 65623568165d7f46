"""The box of observations in which a shield is trained and trusted."""

import numpy as np

from shield.arrays import Array
from shield.sim.seeds import Rng
from shield.spaces import Observations


def wrap(values: Array, start: Array | float, period: Array | float) -> Array:
    """The same angles, within [start, start + period)."""
    return start + np.mod(values - start, period)


class Region:
    def __init__(self, observations: Observations, whole_from: int | None = None) -> None:
        """The columns from `whole_from` on are discrete actions in flight."""
        self.observations = observations
        self._whole = np.arange(len(observations.names) if whole_from is None else whole_from, len(observations.names))
        self.discrete = observations.kind == "discrete"
        self.low, self.high = observations.bounds()
        self.periodic = np.flatnonzero(observations.periodic)
        self._domain = observations.domain()

    def contains(self, points: Array) -> Array:
        """Judged in float32, as the file judges. NaN is outside."""
        with np.errstate(over="ignore"):
            columns = points.T.astype(np.float32, order="C")
        low, high = self._domain
        inside = (columns >= low[:, None]) & (columns <= high[:, None])
        return np.logical_and.reduce(inside & (columns == np.floor(columns)) if self.discrete else inside)

    def nearest(self, points: Array) -> Array:
        """The nearest points of the region, with angles wrapped. A NaN becomes the low bound."""
        return np.fmin(np.fmax(self.wrapped(points), self.low), self.high)

    def rounded(self, points: Array) -> Array:
        if len(self._whole):
            points = points.copy()
            points[:, self._whole] = points[:, self._whole].round()
        return points

    def wrapped(self, points: Array) -> Array:
        points = self.rounded(points)
        if not len(self.periodic):
            return points
        points, columns = points.copy(), self.periodic
        with np.errstate(invalid="ignore"):
            points[:, columns] = wrap(points[:, columns], self.low[columns], (self.high - self.low)[columns])
        return points

    def sample(self, count: int, rng: Rng) -> Array:
        if self.discrete:
            return rng.integers(int(self.low[0]), int(self.high[0]) + 1, (count, 1)).astype(float)
        return self.rounded(rng.uniform(self.low, self.high, (count, len(self.low))))

    def describe(self, point: Array) -> str:
        return ", ".join(f"{name}={x:.6g}" for name, x in zip(self.observations.names, point, strict=True))
