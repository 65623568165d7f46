"""Inputs on which two ways of running a shield are compared: ordinary ones, and each kind of bad one."""

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.manifest import Manifest

_BAD_NUMBERS = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 0.5], np.float32)
_BAD_ACTIONS = np.array([np.iinfo(np.int64).min, np.iinfo(np.int64).max, -1, 2**32])
_SPOILED = 0.1


def varied_inputs(manifest: Manifest, count: int, seed: int) -> tuple[Array, Array, Array | None]:
    """Observations, actions and memory."""
    rng, space, (low, high) = np.random.default_rng(seed), manifest.actions, manifest.observations.bounds()

    def spoiled(array: Array, bad: Array) -> Array:
        rows = np.flatnonzero(rng.random(count) < _SPOILED)
        flat = array.reshape(count, -1)
        flat[rows, rng.integers(flat.shape[1], size=len(rows))] = rng.choice(bad, len(rows))
        return flat.reshape(array.shape)

    # Some are drawn close to the middle, since little of a robot's region is safe; a few lie outside.
    reach = rng.choice([0.1, 0.5, 1, 1, 1.2], (count, 1)) * rng.uniform(-1, 1, (count, len(low)))
    observations = (low + high) / 2 + (high - low) / 2 * reach
    if manifest.observations.kind == "discrete":
        observations = rng.integers(int(low[0]) - 1, int(high[0]) + 2, (count, 1))
    actions = space.read(space.sample(count, rng))
    actions = spoiled(actions, _BAD_NUMBERS if isinstance(space, ContinuousActions) else _BAD_ACTIONS)
    memory = None
    if manifest.memory:
        counts = rng.integers(4, size=(count, len(manifest.memory))) * (rng.random((count, 1)) < 0.5)
        memory = spoiled(counts.astype(np.float32), _BAD_NUMBERS)
    return spoiled(observations.astype(np.float32), _BAD_NUMBERS), actions, memory
