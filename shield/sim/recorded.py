"""One episode, step by step, to be looked at."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shield.arrays import Array
from shield.sim.evaluation import begin_episodes
from shield.sim.hostile import Guard
from shield.sim.plant import Outcome, Plant
from shield.sim.rollout import Tally, roll_out
from shield.sim.seeds import Purpose, stream


class Episode(NamedTuple):
    observations: Array
    """[steps + 1, n]"""
    overridden: Array
    """[steps + 1]; for the action that was taken at each observation."""
    failed: bool


def record_episode(
    plant: Plant,
    guard: Guard,
    controller: str,
    shielded: bool,
    horizon: int,
    seed: int,
    at_each_state: Callable[[], None] = lambda: None,
) -> Episode:
    """The same seed gives the same start, with the shield or without."""
    episodes, driver = begin_episodes(controller, plant, guard, 1, stream(seed, Purpose.EVALUATE, 1))
    tally, observations, overrides = Tally(), [episodes.observations[0].copy()], [0]

    def keep(outcome: Outcome) -> bool:
        observations.append(outcome.observation[0])
        overrides.append(int(tally.reasons[1:].sum()))
        at_each_state()
        return False

    at_each_state()
    roll_out(plant, episodes, driver, guard if shielded else None, horizon, tally, keep)
    return Episode(
        np.array(observations)[:, : plant.width], np.append(np.diff(overrides) > 0, False), tally.failures > 0
    )
