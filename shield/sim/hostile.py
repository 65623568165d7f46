"""The hostile controllers that a claim is measured against. None needs a model of the plant."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.decision import Decisions
from shield.sim.plant import Plant
from shield.sim.seeds import Rng

HOSTILE = {
    "constant": "holds one action",
    "random": "draws a new action at every step",
    "sticky": "holds random actions for 3 to 300 steps on average",
    "lowest": "takes the lowest value that still passes",
    "steady": "keeps the plant steady while it drives one value at a limit",
}


class Guard(Protocol):
    """A shield file, or a value that is still in training."""

    @property
    def threshold(self) -> float: ...

    def initial_memory(self, count: int, /) -> Array | None: ...

    def filter_batch(self, observations: Array, actions: Array, memory: Array | None = None, /) -> Decisions: ...

    def values(self, observations: Array, memory: Array | None = None, /) -> Array: ...

    def fallback(self, observations: Array, /) -> Array: ...


class Hostile:
    """One controller for each episode: episode i gets names[i % len(names)].

    For the first `run_up` steps, half the episodes are driven by `lowest`, which takes them to the edge.
    `box` is where the values mostly are, if the region does not say.
    """

    def __init__(
        self,
        names: Sequence[str],
        plant: Plant,
        guard: Guard,
        count: int,
        rng: Rng,
        run_up: int = 0,
        box: tuple[Array, Array] | None = None,
    ) -> None:
        self._plant, self.guard, self._rng = plant, guard, rng
        kinds = np.resize(names, count)
        self._lowest, self._steady = kinds == "lowest", kinds == "steady"
        self._run_up = rng.integers(run_up + 1, size=count) * (rng.random(count) < 0.5)
        self._steps = 0
        self._held = plant.actions.sample(count, rng)
        self._switch_rate = np.where(kinds == "sticky", 1 / (3 * 100 ** rng.random(count)), kinds == "random")

        low, high = box or plant.allowed_box()
        # Any value may be driven, but those with limits get most of the attention.
        odds = np.ones(len(low))
        odds[plant.constraints.limited] += 2 * len(low) / max(len(plant.constraints.limited), 1)
        odds[plant.width :] = 0
        self._column = rng.choice(len(low), count, p=odds / odds.sum())
        middle, half = ((low + high) / 2)[self._column], ((high - low) / 2)[self._column]
        self._lie = half * rng.choice([-1, 1], count) * rng.uniform(0.8, 2.0, count)
        reach = half * rng.uniform(0.3, 0.95, count)
        self._believable = np.stack([middle - reach, middle + reach])

    def __call__(self, rows: Array, observations: Array) -> Array:
        switching = rows[self._rng.random(len(rows)) < self._switch_rate[rows]]
        self._held[switching] = self._plant.actions.sample(len(switching), self._rng)
        actions = self._held[rows]
        self._steps += 1
        lowest = self._lowest[rows] | (self._run_up[rows] >= self._steps)
        if (chosen := np.flatnonzero(self._steady[rows] & ~lowest)).size:
            actions[chosen] = self._mislead_fallback(rows[chosen], observations.take(chosen, axis=0))
        if (chosen := np.flatnonzero(lowest)).size:
            actions[chosen] = self._lowest_passing(observations.take(chosen, axis=0))
        return actions

    def _lowest_passing(self, observations: Array) -> Array:
        guard, space, count = self.guard, self._plant.actions, len(observations)
        if not isinstance(space, ContinuousActions):
            values = guard.values(observations)
            return space.numbers()[np.where(values >= guard.threshold, values, np.inf).argmin(axis=1)]
        # Towards the worst of a few corners, as far as a straight line between the two values allows.
        fallback, corner = guard.fallback(observations), space.corners(count, self._rng)
        away = space.from_unit(np.where(space.to_unit(fallback) > 0, -1, 1))
        tried = np.stack([fallback, corner, space.from_unit(-space.to_unit(corner)), away][: 3 + (corner.shape[1] > 1)])
        values = guard.filter_batch(np.tile(observations, (len(tried), 1)), np.concatenate(tried)).value
        values = np.maximum(values.reshape(len(tried), count), -1e3)
        worst = 1 + values[1:].argmin(axis=0), np.arange(count)
        share = (values[0] - guard.threshold - 1e-5) / (values[0] - values[worst] + 1e-9)
        return fallback + share.clip(0, 1)[:, None] * (tried[worst] - fallback)

    def _mislead_fallback(self, rows: Array, observations: Array) -> Array:
        """The fallback steers to the middle. Told one value wrongly, it steers that value past a limit."""
        where = np.arange(len(rows)), self._column[rows]
        true = self._plant.constraints.columns(observations).T[where]
        told = np.clip(true + self._lie[rows], *self._believable[:, rows])
        observations[where] = told.round() if self._plant.region.discrete else told
        return self.guard.fallback(observations)
