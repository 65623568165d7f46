"""The action that goes out when there is no usable observation."""

from typing import Any

import numpy as np

from shield.actions import Actions, ContinuousActions, DiscreteActions
from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.sim.hostile import Guard
from shield.sim.plant import Episodes, Plant
from shield.sim.rollout import Tally, roll_out
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import ordinary_episodes
from shield.trainers.exploration import trial_actions

_EPISODES = 256
# With many actions to try, each gets fewer episodes.
_EPISODES_IN_ALL = 2048


def named_action(given: str | list[float] | dict[str, float], actions: Actions) -> Any:
    """A discrete action from its name or else its number; any other from its parts, in order or by name."""
    if isinstance(actions, DiscreteActions):
        numbers = dict(zip(map(str, actions.numbers()), actions.numbers(), strict=True))
        numbers |= dict(zip(actions.names, actions.numbers(), strict=True))
        if not isinstance(given, str) or given not in numbers:
            raise ShieldError(f"emergency_action: No such action '{given}'. {suggest(given, actions.names)}")
        return int(numbers[given])
    parts: Any = [given] if isinstance(given, str) else given
    if isinstance(given, dict):
        parts = [given[name] for name in actions.names] if set(given) == set(actions.names) else []
    try:
        action = actions.read(np.array(parts, dtype=float).reshape(1, *actions.row))
    except ValueError:
        raise ShieldError(f"emergency_action: Give a number for each of {', '.join(actions.names)}.") from None
    within, exists = actions.admissible(action)
    if not exists[0] or not np.allclose(within, action, rtol=1e-6, atol=0):
        raise ShieldError(f"emergency_action: {given} is outside the plant's actions, {actions.describe()}.")
    return within[0].tolist()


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
