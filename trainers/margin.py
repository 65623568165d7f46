"""The margin that learners see: free of units, and at most 1 however the constraints were written."""

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Ending, Outcome, Plant
from shield.trainers.backup import CEILING, FLOOR, Arrival
from shield.trainers.survey import Survey

# Unsafe margins drop by this much. The safe set stays the same, but a state that only just fails
# can no longer be taken for a safe one by a small error.
_FAILURE_DROP = 0.1


class ScaledMargin:
    def __init__(self, plant: Plant, survey: Survey) -> None:
        self._plant = plant
        low, high = plant.allowed_box()
        self._unit = np.maximum((high - low) / 2, 1e-30)
        self._low = np.where(survey.low_walls, low, -np.inf)[:, None]
        self._high = np.where(survey.high_walls, high, np.inf)[:, None]
        self._scales = np.array(survey.margin_scales)[:, None]

    def distance(self, observations: Array) -> Array:
        """To the nearest wall or the margin function's zero, [B]. It is 1 in the middle of a range."""
        if self._plant.region.discrete:
            return np.full(len(observations), CEILING)
        columns = self._plant.constraints.columns(observations)
        with np.errstate(invalid="ignore", over="ignore"):
            to_walls = np.minimum(columns - self._low, self._high - columns) / self._unit[:, None]
            by_function = self._plant.constraints.function_margins(observations) / self._scales
        nearest = np.minimum(to_walls.min(axis=0), by_function.min(axis=0, initial=CEILING))
        # fmax turns NaN into the floor.
        return np.fmax(nearest, FLOOR)

    def arrival(self, outcome: Outcome) -> tuple[Array, Arrival]:
        """Where to read the estimates after each step, and what the backup needs."""
        margin = self.distance(outcome.observation)
        inside = self._plant.region.nearest(outcome.observation)
        unsafe = (outcome.ending == Ending.FAILURE) | (outcome.ending == Ending.LEFT_REGION)
        safe = outcome.ending == Ending.SAFE
        margin[unsafe] = np.minimum(margin[unsafe], 0) - _FAILURE_DROP
        margin[safe] = CEILING
        overshoot = np.zeros(len(margin))
        outside = np.abs(outcome.observation[unsafe] - inside[unsafe])
        overshoot[unsafe] = np.fmin(np.fmin(outside, self._unit) @ (1 / self._unit), 1)
        # Past a failure, only a placeable plant is ever tried, so only there can its depth be learned.
        return inside, Arrival(margin, overshoot, safe | (unsafe & (not self._plant.system.placeable)))
