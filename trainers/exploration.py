"""Recording what a plant does under a policy, beginning again after each ending."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.plant import Episodes, Outcome, Plant
from shield.sim.rollout import Controller, batch_sizes
from shield.sim.seeds import Rng


class Trace(NamedTuple):
    """Steps of several episodes side by side. Every array begins with [T, B]."""

    observation: Array
    action: Array
    outcome: Outcome

    def flat(self) -> "Trace":
        def rows(array: Array) -> Array:
            return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])

        return Trace(rows(self.observation), rows(self.action), Outcome(*map(rows, self.outcome)))


def wander(episodes: Episodes, policy: Controller, steps: int, starts: Callable[[int], Array] | None = None) -> Trace:
    """`starts(count)` gives new starts; without it, the plant's ordinary starts are used."""
    rows = np.arange(len(episodes.observations))
    observations, actions, outcomes = [], [], []
    for _ in range(steps):
        observations.append(episodes.observations.copy())
        actions.append(policy(rows, episodes.readings(rows)))
        outcomes.append(episodes.step(rows, actions[-1]))
        if (ended := np.flatnonzero(outcomes[-1].ending)).size:
            episodes.restart(ended, starts(len(ended)) if starts else None)
    return Trace(np.stack(observations), np.stack(actions), Outcome(*map(np.stack, zip(*outcomes, strict=True))))


def in_batches(plant: Plant, count: int) -> list[Array]:
    """The indices up to `count`, in groups that the plant can run at once."""
    return np.split(np.arange(count), np.cumsum(batch_sizes(plant, count))[:-1])


def trial_actions(plant: Plant) -> Array:
    """Every action; of continuous ones, the middle and up to 32 corners."""
    space = plant.actions
    if not isinstance(space, ContinuousActions):
        return space.numbers()
    corners = np.unique(space.corners(32, np.random.default_rng(0)), axis=0)
    return np.concatenate([space.scale()[0][None], corners])


def every_action(plant: Plant, states: Array) -> tuple[Array, Array]:
    """Each state with each trial action: row s * actions + a."""
    actions = trial_actions(plant)
    return states.repeat(len(actions), axis=0), np.concatenate([actions] * len(states))


def try_actions(plant: Plant, starts: Array, actions: Array, rng: Rng, disturbance: Array | None = None) -> Outcome:
    """One step of a placeable plant from each start."""
    parts = [
        Episodes(plant, len(rows), rng, starts[rows]).step(
            np.arange(len(rows)), actions[rows], None if disturbance is None else np.tile(disturbance, (len(rows), 1))
        )
        for rows in in_batches(plant, len(starts))
    ]
    return Outcome(*map(np.concatenate, zip(*parts, strict=True)))


def try_every_action(plant: Plant, states: Array, rng: Rng, disturbance: Array | None = None) -> Outcome:
    return try_actions(plant, *every_action(plant, states), rng, disturbance)
