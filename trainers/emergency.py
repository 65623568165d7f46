"""The action that goes out when there is no usable observation."""

from typing import Any

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.hostile import Guard
from shield.sim.plant import Episodes, Plant
from shield.sim.rollout import Tally, roll_out
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import ordinary_episodes
from shield.trainers.exploration import trial_actions

_EPISODES = 256
# With many actions to try, each gets fewer episodes.
_EPISODES_IN_ALL = 2048


def longest_surviving_action(plant: Plant, guard: Guard, horizon: int, seed: int) -> Any:
    """The constant action that keeps the same admitted starts safe for the most steps."""
    space, candidates = plant.actions, trial_actions(plant)
    count = min(_EPISODES, plant.system.batch, max(_EPISODES_IN_ALL // len(candidates), 32))

    def begin() -> Episodes:
        return ordinary_episodes(plant, guard, count, stream(seed, Purpose.DESCRIBE, 2))

    def steps_lost(action: Array) -> int:
        tally = Tally()
        roll_out(plant, begin(), lambda rows, observations: np.stack([action] * len(rows)), None, horizon, tally)
        return sum(horizon + 1 - step for step in tally.failure_steps)

    if isinstance(space, ContinuousActions):
        # Rest, and what the fallback does on average, are likelier to do well than any extreme.
        likely = [np.zeros(space.row), guard.fallback(begin().observations).mean(axis=0)]
        candidates = space.admissible(space.read(np.concatenate([likely, candidates])))[0]
    return min(candidates, key=steps_lost).tolist()
