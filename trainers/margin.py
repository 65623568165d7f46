"""The margin that learners see: free of units, and within ±1 however the constraints were written."""

from collections.abc import Callable

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Ending, Outcome, Plant
from shield.trainers.backup import CEILING, FLOOR, Arrival
from shield.trainers.critic import Allows
from shield.trainers.survey import Survey

_KNEE = 0.2


def magnify(distance: Array) -> Array:
    """Keeps -1, 0 and 1, and is six times as steep at 0, where a learner's errors decide.

    Being monotone, it changes no safe set.
    """
    return distance * (1 + _KNEE) / (np.abs(distance) + _KNEE)


class ScaledMargin:
    def __init__(self, plant: Plant, survey: Survey) -> None:
        self._plant = plant
        low, high = self.box = plant.allowed_box()
        self._unit = np.maximum((high - low) / 2, 1e-30)
        self._low = np.where(survey.low_walls, low, -np.inf)[:, None]
        self._high = np.where(survey.high_walls, high, np.inf)[:, None]
        self._scales = np.array(survey.margin_scales)[:, None]
        self._sensed_scales = np.array(survey.sensed_scales)
        self.allows: Allows = None
        """With a barrier, the value is that of a fallback which keeps to what the barrier allows."""
        self.doubt: Callable[[Array], Array] | None = None
        """Observations [B, n] -> what a step costs there, for being far from any log, [B]."""
        self.learned_distance: Callable[[Array], Array] | None = None
        """Observations [B, n] -> [B, 1]. If set, it stands in for the margin function."""

    def distance(self, observations: Array) -> Array:
        """To the nearest wall or the margin function's zero, [B]. It is 1 in the middle of a range."""
        plant = self._plant
        if plant.region.discrete:
            return np.full(len(observations), CEILING)
        columns = plant.constraints.columns(observations)
        with np.errstate(invalid="ignore", over="ignore"):
            to_walls = np.minimum(columns - self._low, self._high - columns) / self._unit[:, None]
            if self.learned_distance is None:
                others = plant.constraints.function_margins(observations) / self._scales
            else:
                others = self.learned_distance(plant.region.nearest(observations)).T
        # fmax turns NaN into the floor.
        return np.fmax(np.minimum(to_walls.min(axis=0), others.min(axis=0, initial=CEILING)), FLOOR)

    def after(self, outcome: Outcome) -> Array:
        """The margin that each step led to, [B]."""
        distance = self.distance(outcome.observation)
        if len(self._sensed_scales):
            distance = np.fmax(np.minimum(distance, (outcome.sensed / self._sensed_scales).min(axis=1)), FLOOR)
        return magnify(distance)

    def arrival(self, outcome: Outcome) -> tuple[Array, Arrival]:
        """Where to read the estimates after each step, and what the backup needs."""
        margin = self.after(outcome)
        inside = self._plant.region.nearest(outcome.observation)
        unsafe = outcome.unsafe()
        safe = outcome.ending == Ending.SAFE
        # A failure that the distance did not see coming is as bad as the distance was hopeful.
        margin[unsafe] = -np.abs(margin[unsafe])
        margin[safe] = CEILING
        overshoot = np.zeros(len(margin))
        outside = np.fmin(np.abs(outcome.observation[unsafe] - inside[unsafe]), self._unit)
        overshoot[unsafe] = magnify(outside @ (1 / self._unit))
        if self.doubt is not None:
            overshoot += self.doubt(inside)
        # Past a failure, only a placeable plant is ever tried, so only there can its depth be learned.
        return inside, Arrival(margin, overshoot, safe | (unsafe & (not self._plant.system.placeable)))
