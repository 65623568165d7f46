"""Saved states that are worth going back to: from the hostile loop, at the edge, and where the value was wrong."""

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.trainers.state_sampling import anywhere, jitter

_POOLS = ("loop", "edge", "mistakes")
_SIZE = 4096
_RENEWED = {"loop": 128, "edge": 256, "mistakes": 1024}
_FIRST_EPISODES, _FIRST_STEPS = 256, 48
# As powers of ten: from a twentieth to half of the usual range.
_PUSH_SIZES = -1.3, -0.3


class StartPools:
    def __init__(self, plant: Plant, kept: dict[str, Array], rng: Rng) -> None:
        """The pools live in `kept`, which goes into each checkpoint."""
        self._plant, self._kept, self._rng = plant, kept, rng
        if "widths" in kept:
            return
        if plant.system.placeable:
            first, (low, high) = anywhere(plant, _SIZE, rng), plant.allowed_box()
        else:
            first = self._random_play()
            low, high = np.quantile(first, [0.005, 0.995], axis=0)
        kept |= {name: rng.choice(first, _SIZE) for name in _POOLS} | {"widths": (high - low) * plant.system.loose}

    def add(self, name: str, saved: Array, odds: Array) -> None:
        count, odds = _RENEWED[name], odds.astype(float) + 1e-12
        self._kept[name] = np.concatenate(
            [self._kept[name][count:], self._rng.choice(saved, count, p=odds / odds.sum())]
        )

    def draw(self, name: str, count: int) -> Array:
        return self._rng.choice(self._kept[name], count)

    def mixture(self, count: int) -> Array:
        """A quarter each: from near each pool, and from anywhere or else after a push."""
        plant, rng, widths = self._plant, self._rng, self._kept["widths"]
        known = np.concatenate([self.draw(name, count // 4) for name in _POOLS])
        near, rest = jitter(known, widths, rng), count - len(known)
        if plant.system.placeable:
            return np.concatenate([plant.region.nearest(near), anywhere(plant, rest, rng)])
        # Pushed again and again, the states at the edge spread along it. A robot's would only get wilder.
        pushed = self.draw("loop" if plant.system.is_mujoco else "edge", rest)
        moved = np.concatenate([near, jitter(pushed, widths, rng, *_PUSH_SIZES)])
        # What a changed state looks like is known only after a step.
        episodes, rows = Episodes(plant, count, rng, moved), np.arange(count)
        outcome = episodes.step(rows, plant.actions.sample(count, rng))
        return np.where((outcome.ending == Ending.NONE)[:, None], episodes.save(rows), np.concatenate([known, pushed]))

    def _random_play(self) -> Array:
        plant, rng, rows = self._plant, self._rng, np.arange(_FIRST_EPISODES)
        episodes = Episodes(plant, len(rows), rng)
        saved = [episodes.save(rows[plant.constraints.hold(episodes.observations)])]
        for _ in range(_FIRST_STEPS):
            ended = episodes.step(rows, plant.actions.sample(len(rows), rng)).ending != Ending.NONE
            saved.append(episodes.save(rows[~ended]))
            episodes.restart(rows[ended])
        return np.concatenate(saved)
