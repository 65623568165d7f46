"""A system given as a Gymnasium environment, by id or from a factory."""

import copy
import sys
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from shield.arrays import Array
from shield.environments import altering_wrappers, map_tiles, time_step
from shield.errors import ShieldError, missing_extra
from shield.sim.config import MAX_ACTIONS, MAX_OBSERVATIONS, SystemConfig
from shield.sim.function_system import FunctionSystem
from shield.sim.seeds import Rng
from shield.sim.system import Fleet, Step
from shield.sim.transition_table import TableFleet, TransitionTable
from shield.sim.user_code import blame, is_reference, load_callable
from shield.spaces import Actions, DeclaredBounds

Env = gymnasium.Env[Any, Any]
_PLACEMENT_TRIALS = 1500
_TABLE_TRIALS = 4000
_HARMLESS_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# Each copy of a large grid world holds a large table.
_MOST_COPIES, _MOST_STATES_IN_ALL = 256, 200_000


class EnvSystem:
    has_resets = True

    def __init__(self, config: SystemConfig, folder: Path) -> None:
        assert config.env is not None
        self.who = f"The environment {config.env}"
        self._id, self._kwargs = config.env, config.kwargs
        self._factory = load_callable(config.env, folder) if is_reference(config.env) else None
        self._envs = [self._make()]
        self._read_observation_space(self._envs[0].observation_space, config)
        self.actions = self._read_action_space(self._envs[0].action_space, config.actions)
        self.tiles = map_tiles(self._envs[0])
        self.steps_by_table = False
        self.altering_wrappers = altering_wrappers(self._envs[0])
        self.dt = time_step(self._envs[0]) or config.dt
        if config.dt is not None and not np.isclose(config.dt, self.dt or 0, atol=0):
            raise ShieldError(f"system.dt is {config.dt:g}, but {config.env} steps by {self.dt:g} s.")

    @property
    def batch(self) -> int:
        if self.steps_by_table:
            return FunctionSystem.batch
        states = int(self.high[0] - self.low[0]) + 1 if self.kind == "discrete" else 1
        return min(max(_MOST_STATES_IN_ALL // states, 8), _MOST_COPIES)

    def fleet(self, count: int, rng: Rng) -> Fleet:
        if self.steps_by_table and self.table:
            return TableFleet(self.table, _Envs(self, self._envs[:1], rng), count, rng)
        # Making an environment can be slow, so fleets take turns with the same ones.
        self._envs += [self._make() for _ in range(count - len(self._envs))]
        if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
            raise ShieldError(f"{self._id} returned the same environment twice. Make a new one at each call.")
        return _Envs(self, self._envs[:count], rng)

    @cached_property
    def table(self) -> TransitionTable | None:
        """`unwrapped.P`, if nothing stands between it and the steps, and it lists all of some random ones."""
        listed = getattr(self._envs[0].unwrapped, "P", None)
        if self.kind != "discrete" or not isinstance(listed, dict | list) or _may_alter_steps(self._envs[0]):
            return None
        numbers, rng = self.actions.numbers(), np.random.default_rng(0)
        states = range(int(self.low[0]), int(self.high[0]) + 1)
        table = TransitionTable(listed, states, range(numbers[0], numbers[-1] + 1))
        # Two copies, since each might have drawn a map of its own.
        fleet, rows = self.fleet(2, rng), np.arange(2)
        before = fleet.reset(rows)
        for actions in rng.choice(numbers, (_TABLE_TRIALS // 2, 2)):
            step = fleet.step(rows, actions)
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
        if self.kind == "discrete":
            return False
        env, twin, rng = self._make(), self._make(), np.random.default_rng(0)
        with blame(self.who):
            observation, _ = env.reset(seed=0)
            for trial in range(_PLACEMENT_TRIALS):
                state = getattr(env.unwrapped, "state", None)
                if state is None or not _same(state, observation):
                    return False
                twin.reset(seed=trial + 1)
                twin.unwrapped.np_random = copy.deepcopy(env.unwrapped.np_random)
                action = int(rng.choice(self.actions.numbers()))
                try:
                    _place(twin, np.array(state, dtype=float))
                    predicted = twin.step(action)
                except Exception:  # a state that is read-only, or not meant to be an array
                    return False
                observation, _, terminated, truncated, _ = env.step(action)
                if not _same(predicted[0], observation) or predicted[2] != terminated:
                    return False
                if terminated or truncated:
                    observation, _ = env.reset()
        return True

    def _make(self) -> Env:
        with blame(self.who):
            try:
                if self._factory is not None:
                    env = self._factory(**self._kwargs)
                else:
                    env = gymnasium.make(self._id, disable_env_checker=True, **self._kwargs)
            except gymnasium.error.DependencyNotInstalled as error:
                if "mujoco" in str(error).lower():
                    raise missing_extra("mujoco", "mujoco") from error
                raise
        if not isinstance(env, gymnasium.Env):
            raise ShieldError(f"{self._id} returned {type(env).__name__}, not a gymnasium.Env.")
        # The claim's horizon decides how long an episode is, so a TimeLimit is lifted.
        if env.has_wrapper_attr("_max_episode_steps"):
            env.set_wrapper_attr("_max_episode_steps", sys.maxsize)
        return env

    def _read_observation_space(self, space: gymnasium.Space[Any], config: SystemConfig) -> None:
        self.kind: Literal["box", "discrete"]
        self.declared_bounds: DeclaredBounds | None = None
        if isinstance(space, spaces.Discrete) and not config.state:
            self.kind, self.names = "discrete", ["0"]
            self.low, self.high = np.array([[space.start], [space.start + space.n - 1]], dtype=float)
            return
        if isinstance(space, spaces.Discrete):
            raise ShieldError(f"system.state: {self._id} has numbered states, which need no region. Remove it.")
        if not isinstance(space, spaces.Box) or space.low.size > MAX_OBSERVATIONS:
            raise ShieldError(
                f"{self.who} observes {space}. Supported: Discrete, or a Box of up to {MAX_OBSERVATIONS} values."
            )
        width = space.low.size
        self.kind, self.declared_bounds = "box", DeclaredBounds.of(space.low, space.high)
        self.names = list(config.state) if config.names_state() else [str(index) for index in range(width)]
        if len(self.names) != width or not set(config.state) <= set(self.names):
            raise ShieldError(
                f"system.state: {self._id} observes {width} values. "
                f"Name all {width} in order, or give some by index, 0 to {width - 1}."
            )
        ranges = [config.state.get(name, (-np.inf, np.inf)) for name in self.names]
        self.low, self.high = np.array(ranges).T

    def _read_action_space(self, space: gymnasium.Space[Any], names: list[str] | None) -> Actions:
        if not isinstance(space, spaces.Discrete) or not 2 <= space.n <= MAX_ACTIONS:
            raise ShieldError(f"{self.who} acts in {space}. Supported: Discrete, of 2 to {MAX_ACTIONS} actions.")
        if names is not None and len(names) != space.n:
            raise ShieldError(f"system.actions has {len(names)} names, but {self._id} has {space.n} actions.")
        numbers = range(space.start, space.start + space.n)
        return Actions(names=names or [str(number) for number in numbers], start=int(space.start))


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


def _place(env: Env, state: Array) -> None:
    # On a wrapper, this would silently do nothing.
    env.unwrapped.state = state  # type: ignore[attr-defined]


class _Envs:
    def __init__(self, system: EnvSystem, envs: list[Env], rng: Rng) -> None:
        self._system, self._envs = system, envs
        self._seeds: list[int | None] = rng.integers(2**32, size=len(envs)).tolist()
        np.random.seed(rng.integers(2**32))

    def reset(self, rows: Array, observations: Array | None = None) -> Array:
        firsts = []
        with blame(self._system.who):
            for index, row in enumerate(rows.tolist()):
                firsts.append(np.array(self._envs[row].reset(seed=self._seeds[row])[0]))
                self._seeds[row] = None
                if observations is not None:
                    _place(self._envs[row], observations[index].copy())
            return self._stack(firsts) if observations is None else observations

    def step(self, rows: Array, actions: Array) -> Step:
        with blame(self._system.who):
            results = [self._envs[row].step(a) for row, a in zip(rows.tolist(), actions.tolist(), strict=True)]
            observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
            return Step(
                self._stack(observations),
                np.array(rewards, dtype=float),
                np.array(terminated, dtype=bool),
                np.array(truncated, dtype=bool),
            )

    def _stack(self, observations: Any) -> Array:
        return np.array(observations, dtype=float).reshape(len(observations), len(self._system.names))
