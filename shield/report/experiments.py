"""What the report measures afresh."""

import time
from typing import NamedTuple

import numpy as np

from shield.arrays import Array
from shield.decision import Decisions, Reason
from shield.runtime import Shield
from shield.sim.hostile import Guard
from shield.sim.plant import Plant
from shield.sim.rollout import Tally, batch_sizes, roll_out
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import NothingAdmitted, hostile_episodes, share_of_starts_admitted

_THRESHOLD_FACTORS = 0, 0.25, 0.5, 1, 2, 4
_DECISIONS = 5000


class Trial(NamedTuple):
    threshold: float
    episodes: int
    failures: int
    admitted: float
    overridden: float


class _AtThreshold:
    """A file's values and fallback under another threshold, in the mode `switch`."""

    def __init__(self, guard: Guard, plant: Plant, threshold: float) -> None:
        self._guard, self._space, self.threshold = guard, plant.actions, threshold
        self.initial_memory, self.values, self.fallback = guard.initial_memory, guard.values, guard.fallback

    def filter_batch(self, observations: Array, actions: Array, memory: Array | None = None) -> Decisions:
        own = self._guard.filter_batch(observations, actions, memory)
        passes, applied = own.value >= self.threshold, self._space.admissible(actions)[0].copy()
        invalid = self._space.read(np.full(actions[~passes].shape, self._space.invalid))
        kept = None if memory is None else memory[~passes]
        applied[~passes] = self._guard.filter_batch(observations[~passes], invalid, kept).action
        reason = np.where(passes, Reason.PASSED, np.maximum(own.reason, Reason.LOW_VALUE))
        return Decisions(applied, ~passes, own.value, reason, own.memory)


def trade_off(plant: Plant, guard: Guard, episodes: int, horizon: int, seed: int) -> list[Trial]:
    """At its own threshold, the file itself is run."""
    trials = []
    for threshold in sorted(
        {min(factor * guard.threshold, (1 + guard.threshold) / 2) for factor in _THRESHOLD_FACTORS}
    ):
        tried = guard if threshold == guard.threshold else _AtThreshold(guard, plant, threshold)
        tally, rng = Tally(), stream(seed, Purpose.EVALUATE, 0)
        try:
            for count in batch_sizes(plant, episodes):
                roll_out(plant, *hostile_episodes(plant, tried, count, rng), tried, horizon, tally)
        except NothingAdmitted:
            break
        admitted = share_of_starts_admitted(plant, tried, rng)
        trials.append(Trial(threshold, tally.episodes, tally.failures, admitted, tally.overridden_share))
    return trials


def decision_microseconds(guard: Shield) -> Array:
    rng, seen, memory = np.random.default_rng(0), guard.manifest.observations, guard.initial_memory()
    observations = rng.uniform(*seen.bounds(), (_DECISIONS, len(seen.names)))
    actions, times = guard.manifest.actions.sample(_DECISIONS, rng), []
    for observation, action in zip(
        observations.round() if seen.kind == "discrete" else observations, actions, strict=True
    ):
        begun = time.perf_counter()
        guard.filter(observation, action, memory)
        times.append(time.perf_counter() - begun)
    return 1e6 * np.array(times)
