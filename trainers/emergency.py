"""The action that goes out when there is no usable observation."""

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.sim.hostile import Guard
from shield.sim.plant import Plant
from shield.sim.rollout import Tally, roll_out
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import ordinary_episodes
from shield.spaces import Actions

_EPISODES = 256


def named_action(name: str, actions: Actions) -> int:
    """An action's number, from its name or else its number."""
    numbers = dict(zip(map(str, actions.numbers()), actions.numbers(), strict=True))
    numbers |= dict(zip(actions.names, actions.numbers(), strict=True))
    if name not in numbers:
        raise ShieldError(f"emergency_action: No such action '{name}'. {suggest(name, actions.names)}")
    return int(numbers[name])


def longest_surviving_action(plant: Plant, guard: Guard, horizon: int, seed: int) -> int:
    """The constant action that keeps the same admitted starts safe for the most steps."""

    def steps_lost(action: int) -> int:
        def constant(rows: Array, observations: Array) -> Array:
            return np.full(len(rows), action)

        tally = Tally()
        episodes = ordinary_episodes(
            plant, guard, min(_EPISODES, plant.system.batch), stream(seed, Purpose.DESCRIBE, 2)
        )
        roll_out(plant, episodes, constant, None, horizon, tally)
        return sum(horizon + 1 - step for step in tally.failure_steps)

    return min(plant.actions.numbers().tolist(), key=steps_lost)
