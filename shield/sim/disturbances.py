"""What pushes a plant about, and the search for the worst of it."""

import math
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
_LEVELS_IF_CURVED = 13
_GUESSES, _NUDGE, _LEVELS_AFTER_A_GUESS = 3, 0.02, 3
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

    Where there are few, it tries every combination of their levels. Otherwise it begins at the worst of a few
    guesses, and changes one disturbance at a time.
    """

    def __init__(self, bounds: Disturbances, episodes: "Episodes", actions: Array, rng: Rng) -> None:
        """The levels are found by trial, from these episodes and actions."""
        self._bounds, self.levels = (
            bounds,
            [_levels(bounds, part, episodes, actions, rng) for part in range(len(bounds))],
        )
        self.combinations = math.prod(map(len, self.levels))

    def every_combination(self) -> Array:
        return np.array(list(product(*self.levels)))

    def worst(
        self, episodes: "Episodes", rows: Array, actions: Array, judge: Judge, guess: Array | None = None
    ) -> Array:
        """[B, k]. Given its own last answer as `guess`, it closes in on a worst case between the levels."""
        if self.combinations <= _MOST_COMBINATIONS:
            tried = self.every_combination()
            return tried[_scores(episodes, rows, actions, judge, tried).argmin(axis=1)]
        bounds, rng, each = self._bounds, episodes.rng, np.arange(len(rows))
        tried = bounds.sample(_GUESSES * len(rows), rng).reshape(_GUESSES, len(rows), -1)
        if guess is not None:
            nudge = _NUDGE * (bounds.high - bounds.low) * rng.standard_normal(guess.shape)
            tried[:2] = guess, np.clip(guess + nudge, bounds.low, bounds.high)
        scores = _scores(episodes, rows, actions, judge, tried)
        found, least = tried[scores.argmin(axis=1), each], scores.min(axis=1)
        for part, every in enumerate(self.levels):
            # A guess carries over what earlier steps found, so a few of many levels are enough.
            levels = every if guess is None else rng.permutation(every)[:_LEVELS_AFTER_A_GUESS]
            scores = _along(part, levels, found, episodes, rows, actions, judge)
            # With no wind, every bearing ties. Trying a new one lets the wind matter again.
            level = (scores + 1e-12 * rng.random(scores.shape)).argmin(axis=1)
            found[:, part] = np.where(scores[each, level] <= least, levels[level], found[:, part])
            least = np.minimum(least, scores[each, level])
        return found

    def around(self, base: Array, episodes: "Episodes", rows: Array, actions: Array, judge: Judge) -> list[Array]:
        """For each disturbance, the score of each of its levels [B, levels], with the others as in `base`."""
        return [_along(part, levels, base, episodes, rows, actions, judge) for part, levels in enumerate(self.levels)]

    def lowest(self, scores: Array) -> Array:
        """Each disturbance at its level of the lowest score, [B, k], from `around`'s scores side by side."""
        by_part = np.split(scores, np.cumsum(list(map(len, self.levels)))[:-1], axis=1)
        return np.stack(
            [levels[each.argmin(axis=1)] for levels, each in zip(self.levels, by_part, strict=True)], axis=1
        )


def _along(
    part: int, levels: Array, base: Array, episodes: "Episodes", rows: Array, actions: Array, judge: Judge
) -> Array:
    tried = np.tile(base, (len(levels), 1, 1))
    tried[:, :, part] = levels[:, None]
    return _scores(episodes, rows, actions, judge, tried)


def _scores(episodes: "Episodes", rows: Array, actions: Array, judge: Judge, tried: Array) -> Array:
    return np.stack([judge(outcome) for outcome in _outcomes(episodes, rows, actions, tried)], axis=1)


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
