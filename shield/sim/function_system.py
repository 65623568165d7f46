"""A system given as step(state[B, n], action[B] or [B, m]) -> next state[B, n]."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from shield.actions import Actions, ContinuousActions, DiscreteActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.builtin import BUILTINS
from shield.sim.config import Config
from shield.sim.disturbances import Disturbances
from shield.sim.independence import check_rows_are_independent
from shield.sim.seeds import Rng
from shield.sim.system import Step
from shield.sim.user_code import call_batched, load_callable
from shield.spaces import DeclaredBounds, Part


def actions_of(given: list[str] | dict[str, tuple[float, float]]) -> Actions:
    if isinstance(given, dict):
        return ContinuousActions.within(list(given), *np.array(list(given.values())).T)
    return DiscreteActions(names=given)


class FunctionSystem:
    kind: Literal["box", "discrete"] = "box"
    declared_bounds: DeclaredBounds | None = None
    tiles: list[str] | None = None
    table = None
    steps_by_table = False
    placeable = True
    has_resets = False
    is_mujoco = False
    needs_rewards = False
    batch = 8192

    def __init__(self, config: Config, folder: Path) -> None:
        given = config.system
        self._function: Callable[..., Array]
        self.dt: float | None
        if given.builtin is not None:
            self._function, self.dt, _, actions = BUILTINS[given.builtin]
        else:
            assert given.step is not None and given.actions is not None
            self._function, self.dt, actions = load_callable(given.step, folder), given.dt, given.actions
        self._function = partial(self._function, **given.kwargs)
        self._disturbances = Disturbances(given.disturbances)
        self._who = f"The step function {given.step or given.builtin}"
        self._who += ", which also gets the disturbances," * bool(given.disturbances)
        self.altering_wrappers: list[str] = []
        self.names = list(given.state)
        self.parts: list[Part] = []
        self.loose = np.ones(len(self.names), dtype=bool)
        self.actions = actions_of(actions)
        self.low, self.high = np.array(list(given.state.values())).T
        self.start_box = np.array(list((given.state | config.starts).values())).T
        if given.step is not None:
            check_rows_are_independent(self.next_states, self.low, self.high, self.actions, self._who)

    def fleet(self, count: int, rng: Rng) -> "_States":
        return _States(self, count, rng)

    def next_states(self, states: Array, actions: Array, disturbances: Array | None = None) -> Array:
        """Disturbances that are not given are in the middle of their ranges."""
        more = []
        if self._disturbances:
            more = [np.tile(self._disturbances.middle, (len(states), 1)) if disturbances is None else disturbances]
        result = call_batched(self._function, self._who, states, actions, *more)
        if result.shape != states.shape:
            raise ShieldError(
                f"{self._who} returned shape {result.shape} for states of shape {states.shape}. "
                f"Return one row for each state, with the columns {', '.join(self.names)}: "
                "np.stack([...], axis=1)."
            )
        return result


class _States:
    def __init__(self, system: FunctionSystem, count: int, rng: Rng) -> None:
        self._system, self._rng = system, rng
        self._states = np.zeros((count, len(system.names)))
        # A step function that draws noise from np.random then repeats under a seed too.
        np.random.seed(rng.integers(2**32))

    def reset(self, rows: Array, observations: Array | None = None) -> Array:
        if observations is None:
            low, high = self._system.start_box
            observations = self._rng.uniform(low, high, (len(rows), len(low)))
        self._states[rows] = observations
        return observations

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        exact = actions.astype(float) if actions.ndim > 1 else actions
        states = self._system.next_states(self._states.take(rows, axis=0), exact, disturbances)
        self._states[rows] = states
        never = np.zeros(len(rows), dtype=bool)
        # With a reward of 1 for each step, the return is the number of steps survived.
        return Step(states, np.ones(len(rows)), never, never)
