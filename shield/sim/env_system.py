"""A system given as a Gymnasium environment, by id or from a factory."""

import math
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from shield.actions import Actions, ContinuousActions, DiscreteActions, MultiDiscreteActions
from shield.arrays import Array
from shield.env_spaces import read_actions, read_bounds, read_parts
from shield.environments import altering_wrappers, map_tiles, time_step
from shield.errors import ShieldError
from shield.sim.config import MAX_ACTION_PARTS, MAX_ACTIONS, MAX_COMBINATIONS, MAX_OBSERVATIONS, Config, SystemConfig
from shield.sim.env_copy import Env, EnvCopy, stack
from shield.sim.env_workers import Source
from shield.sim.function_system import FunctionSystem
from shield.sim.restored_fleet import RestoredFleet, can_be_restored
from shield.sim.seeds import Rng
from shield.sim.system import Fleet, Step
from shield.sim.transition_table import TableFleet, TransitionTable
from shield.sim.user_code import blame
from shield.spaces import part_names

_PLACEMENT_TRIALS = 1500
_TABLE_TRIALS = 4000
_HARMLESS_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# Each copy of a large grid world holds a large table.
_MOST_COPIES, _MOST_STATES_IN_ALL = 256, 200_000
_MOST_RESTORED = 2048


class EnvSystem:
    has_resets = True

    def __init__(self, config: Config, folder: Path) -> None:
        given = config.system
        self._id, self._source = given.env, (config, folder)
        self._for_workers = Source.of(config, folder)
        self.needs_rewards = isinstance(config.safe_ending, str)
        self._copies = [self._make()]
        env, self.who = self._copies[0].env, self._copies[0].who
        self._read_observation_space(env.observation_space, given)
        self.actions = self._read_action_space(env.action_space, given.actions)
        self.is_mujoco = self._copies[0].mujoco is not None
        self.tiles = map_tiles(env)
        self.steps_by_table = False
        self.altering_wrappers = altering_wrappers(env)
        self.dt = time_step(env) or given.dt
        if given.dt is not None and not np.isclose(given.dt, self.dt or 0, atol=0):
            raise ShieldError(f"system.dt is {given.dt:g}, but {given.env} steps by {self.dt:g} s.")

    @property
    def batch(self) -> int:
        if self.steps_by_table:
            return FunctionSystem.batch
        if self._restorable:
            return _MOST_RESTORED
        states = int(self.high[0] - self.low[0]) + 1 if self.kind == "discrete" else 1
        return min(max(_MOST_STATES_IN_ALL // states, 8), _MOST_COPIES)

    def fleet(self, count: int, rng: Rng) -> Fleet:
        if self.steps_by_table and self.table:
            return TableFleet(self.table, _Envs(self, self._copies[:1], rng), count, rng)
        if self._restorable:
            return RestoredFleet(self._copies[0], self._for_workers, count, rng)
        # Making an environment can be slow, so fleets take turns with the same ones.
        self._copies += [self._make() for _ in range(count - len(self._copies))]
        if len({id(copy.inner) for copy in self._copies}) < len(self._copies):
            raise ShieldError(f"{self._id} returned the same environment twice. Make a new one at each call.")
        return _Envs(self, self._copies[:count], rng)

    @property
    def loose(self) -> Array | None:
        copy, width = self._copies[0], len(self.names)
        if self.placeable:
            return np.ones(width, dtype=bool)
        if not self._restorable:
            return None
        return np.append(np.zeros(width, bool), copy.mujoco.loose if copy.mujoco else np.ones(len(copy.save()), bool))

    @cached_property
    def _restorable(self) -> bool:
        """Only the learners for continuous actions go back to saved states."""
        return isinstance(self.actions, ContinuousActions) and can_be_restored(
            self._copies[0], self._make(), self.actions, self._source[0].claim.horizon, self.needs_rewards
        )

    @cached_property
    def table(self) -> TransitionTable | None:
        """`unwrapped.P`, if nothing stands between it and the steps, and it lists all of some random ones."""
        copy, config = self._copies[0], self._source[0]
        listed = getattr(copy.inner, "P", None)
        if self.kind != "discrete" or not isinstance(listed, dict | list) or _may_alter_steps(copy.env):
            return None
        if not isinstance(self.actions, DiscreteActions) or config.simulator_margin or config.system.disturbances:
            return None
        numbers, rng = self.actions.numbers(), np.random.default_rng(0)
        states = range(int(self.low[0]), int(self.high[0]) + 1)
        table = TransitionTable(listed, states, range(numbers[0], numbers[-1] + 1))
        # Two copies, since each might have drawn a map of its own.
        fleet, rows = self.fleet(2, rng), np.arange(2)
        before = fleet.reset(rows)
        for actions in rng.choice(numbers, (_TABLE_TRIALS // 2, 2)):
            step = fleet.step(rows, actions, np.empty((2, 0)))
            if not table.lists(table.pairs(before, actions), step):
                return None
            before, over = step.observation, np.flatnonzero(step.terminated | step.truncated)
            before[over] = fleet.reset(over)
        return table

    @cached_property
    def placeable(self) -> bool:
        """Whether `unwrapped.state` is the observation and all that the dynamics depend on.

        The test: a twin, newly reset and put at each state of some random episodes, must take the same steps.
        """
        # A margin that reads the simulator is known only after a step, and not at a point of the region.
        if self.kind == "discrete" or self.is_mujoco or self._source[0].simulator_margin:
            return False
        env, twin, rng = self._make(), self._make(), np.random.default_rng(0)
        with blame(self.who):
            observation = env.reset(seed=0)
            for trial in range(_PLACEMENT_TRIALS):
                state = getattr(env.inner, "state", None)
                if state is None or not _same(state, observation):
                    return False
                twin.reset(seed=trial + 1)
                twin.inner.np_random = deepcopy(env.inner.np_random)
                action = self.actions.sample(1, rng)[0]
                try:
                    twin.restore(env.save())
                    predicted = twin.step(action)
                except Exception:  # a state that is read-only, or not meant to be an array
                    return False
                observation, _, terminated, truncated, _ = env.step(action)
                if not _same(predicted[0], observation) or predicted[2] != terminated:
                    return False
                if terminated or truncated:
                    observation = env.reset()
        return True

    def render(self) -> Any:
        with blame(self.who):
            return self._copies[0].env.render()

    def _make(self) -> EnvCopy:
        return EnvCopy(*self._source)

    def _read_observation_space(self, space: gymnasium.Space[Any], config: SystemConfig) -> None:
        self.kind: Literal["box", "discrete"]
        self.declared_bounds, self.parts = read_bounds(space), read_parts(space)
        if isinstance(space, spaces.Discrete) and not config.state:
            self.kind, self.names = "discrete", ["0"]
            self.low, self.high = np.array([[space.start], [space.start + space.n - 1]], dtype=float)
            return
        if isinstance(space, spaces.Discrete):
            raise ShieldError(f"system.state: {self._id} has numbered states, which need no region. Remove it.")
        if self.declared_bounds is None or len(self.declared_bounds.low) > MAX_OBSERVATIONS:
            raise ShieldError(
                f"{self.who} observes {space}. Supported: Discrete, a Box, and a Dict of those two, "
                f"with up to {MAX_OBSERVATIONS} values."
            )
        self.kind, width = "box", len(self.declared_bounds.low)
        by_key = part_names(self.parts)
        self.names = by_key or [str(index) for index in range(width)]
        given = {self.names[int(n)] if n.isdecimal() and int(n) < width else n: r for n, r in config.state.items()}
        if config.names_state() and not by_key:
            self.names, given = list(config.state), config.state
        if len(self.names) != width or not set(given) <= set(self.names):
            ways = (
                f"Give some by name ({', '.join(by_key)}) or" if by_key else f"Name all {width} in order, or give some"
            )
            raise ShieldError(f"system.state: {self._id} observes {width} values. {ways} by index, 0 to {width - 1}.")
        self.low, self.high = np.array([given.get(name, (-np.inf, np.inf)) for name in self.names]).T

    def _read_action_space(self, space: gymnasium.Space[Any], names: Any) -> Actions:
        try:
            actions = read_actions(space)
        except ShieldError as error:
            raise ShieldError(f"{self.who} {error}") from None
        if isinstance(actions, DiscreteActions):
            fits, limit = 2 <= len(actions.names) <= MAX_ACTIONS, f"Discrete, of 2 to {MAX_ACTIONS} actions"
        elif isinstance(actions, MultiDiscreteActions):
            fits = 2 <= math.prod(actions.counts) <= MAX_COMBINATIONS
            limit = f"MultiDiscrete, of 2 to {MAX_COMBINATIONS} combinations"
        else:
            fits = len(actions.names) <= MAX_ACTION_PARTS and bool((actions.scale()[1] > 0).all())
            limit = f"a Box of up to {MAX_ACTION_PARTS} values, each with low below high"
        if not fits:
            raise ShieldError(f"{self.who} acts in {space}. Supported: {limit}.")
        if names is not None and len(names) != len(actions.names):
            raise ShieldError(
                f"system.actions has {len(names)} names, but {self._id} has {len(actions.names)} actions."
            )
        return actions if names is None else actions.model_copy(update={"names": names})


def _may_alter_steps(env: Env) -> bool:
    """Whether a wrapper, or a subclass with a `step` of its own, may have made the table untrue."""
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in _HARMLESS_WRAPPERS:
            return True
        env = env.env
    return sum("step" in vars(cls) for cls in type(env).__mro__ if cls is not gymnasium.Env) > 1


def _same(first: Any, second: Any) -> bool:
    try:
        a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    except (TypeError, ValueError):
        return False
    return a.ndim == 1 and a.shape == b.shape and np.allclose(a, b, rtol=3e-7, atol=0)


class _Envs:
    def __init__(self, system: EnvSystem, copies: list[EnvCopy], rng: Rng) -> None:
        self._system, self._copies = system, copies
        self._seeds: list[int | None] = rng.integers(2**32, size=len(copies)).tolist()
        np.random.seed(rng.integers(2**32))

    def reset(self, rows: Array, starts: Array | None = None) -> Array:
        firsts = []
        with blame(self._system.who):
            for index, row in enumerate(rows.tolist()):
                firsts.append(self._copies[row].reset(self._seeds[row]))
                self._seeds[row] = None
                if starts is not None:
                    self._copies[row].restore(starts[index])
            return np.array(firsts).reshape(len(rows), len(self._system.names)) if starts is None else starts

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        with blame(self._system.who):
            given = zip(rows.tolist(), actions, disturbances.tolist(), strict=True)
            return stack([self._copies[row].step(action, disturbance) for row, action, disturbance in given])
