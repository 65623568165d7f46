"""What pushes a plant about, and the search for the worst of it."""

from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shield.arrays import Array
from shield.sim.seeds import Rng

if TYPE_CHECKING:
    from shield.sim.plant import Episodes, Outcome

Adversary = Callable[["Episodes", Array, Array], Array]
"""(episodes, rows, their actions) -> disturbances [B, k]"""
Judge = Callable[["Outcome"], Array]
"""How well off each step leaves the plant, [B]."""

_MOST_COMBINATIONS = 9
_LEVELS_IF_CURVED = 7
_BULGE = 0.05


class Disturbances:
    def __init__(self, bounds: dict[str, tuple[float, float]]) -> None:
        self.names = list(bounds)
        self.low, self.high = np.array(list(bounds.values())).reshape(-1, 2).T
        self.middle = (self.low + self.high) / 2

    def __len__(self) -> int:
        return len(self.names)

    def sample(self, count: int, rng: Rng) -> Array:
        """Half are uniform, and half are corners."""
        if not self:
            return np.empty((count, 0))
        share = rng.random((count, len(self)))
        return self.low + (self.high - self.low) * np.where(rng.random((count, 1)) < 0.5, share, share.round())


class Search:
    """Tries disturbances for one step, and takes the step back.

    Where there are few, it tries every combination of their levels. Otherwise it tries each by itself, with the
    others in the middle, and combines the worst.
    """

    def __init__(self, bounds: Disturbances, episodes: "Episodes", actions: Array, rng: Rng) -> None:
        """The levels are found by trial, from these episodes and actions."""
        self.levels = [_levels(bounds, part, episodes, actions, rng) for part in range(len(bounds))]
        self.combinations = int(np.prod([len(each) for each in self.levels], dtype=float))
        self._owners = np.repeat(np.arange(len(bounds)), [len(each) for each in self.levels])
        self._alone = np.where(
            self._owners[:, None] == np.arange(len(bounds)), np.concatenate(self.levels)[:, None], bounds.middle
        )
        self.tries = self.combinations if self.combinations <= _MOST_COMBINATIONS else len(self._alone)

    def every_combination(self) -> Array:
        return np.array(list(product(*self.levels)))

    def worst(self, episodes: "Episodes", rows: Array, actions: Array, judge: Judge) -> Array:
        if self.combinations > _MOST_COMBINATIONS:
            return self.lowest(self.each_alone(episodes, rows, actions, judge))
        tried = self.every_combination()
        return tried[np.argmin([judge(each) for each in _outcomes(episodes, rows, actions, tried)], axis=0)]

    def each_alone(self, episodes: "Episodes", rows: Array, actions: Array, judge: Judge) -> Array:
        """A score for each level of each disturbance in turn, [B, levels in all]."""
        return np.stack([judge(each) for each in _outcomes(episodes, rows, actions, self._alone)], axis=1)

    def lowest(self, scores: Array) -> Array:
        """Each disturbance at its level of the lowest score, [B, k]."""
        chosen = [levels[scores[:, self._owners == part].argmin(axis=1)] for part, levels in enumerate(self.levels)]
        return np.stack(chosen, axis=1)


def _outcomes(episodes: "Episodes", rows: Array, actions: Array, tried: Array) -> "list[Outcome]":
    """Each of `tried` is one disturbance for all rows, or one for each."""
    saved, outcomes = episodes.save(rows), []
    for each in tried:
        outcomes.append(episodes.step(rows, actions, np.broadcast_to(each, (len(rows), tried.shape[-1]))))
        episodes.restart(rows, saved)
    return outcomes


def _levels(bounds: Disturbances, part: int, episodes: "Episodes", actions: Array, rng: Rng) -> Array:
    """The two bounds, unless a level between them moves the plant further than either, as a wind's direction does."""
    levels = np.unique(np.linspace(bounds.low[part], bounds.high[part], _LEVELS_IF_CURVED))
    rows, tried = np.arange(len(actions)), np.tile(bounds.sample(len(actions), rng), (len(levels) + 1, 1, 1))
    # The first is tried twice, which shows the plant's own noise.
    tried[:, :, part] = np.append(levels[0], levels)[:, None]
    again, *reached = (outcome.observation for outcome in _outcomes(episodes, rows, actions, tried))
    with np.errstate(invalid="ignore"):
        ends = np.sort([reached[0], reached[-1]], axis=0)
        bulge = np.maximum(np.max(reached, axis=0) - ends[1], ends[0] - np.min(reached, axis=0))
        slack = _BULGE * np.ptp(reached, axis=0) + 3 * np.abs(again - reached[0]).mean(axis=0)
        curved = (bulge > slack + 1e-6 * np.abs(again)).mean(axis=0).max() > 0.2
    return levels if curved else np.unique(levels[[0, -1]])
