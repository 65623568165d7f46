"""One copy of a config's Gymnasium environment, which takes and gives flat rows."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from shield.arrays import Array
from shield.env_spaces import read_parts
from shield.errors import ShieldError, missing_extra, suggest
from shield.sim.config import Config
from shield.sim.system import Step
from shield.sim.user_code import blame, is_reference, load_callable
from shield.spaces import concatenate_parts

# Imported before any environment is made, since making one can already write MuJoCo's log.
# If MuJoCo is missing or broken, only an environment that needs it should say so.
with suppress(Exception):
    from shield.sim.mujoco_simulator import MujocoSimulator

Env = gymnasium.Env[Any, Any]
Result = tuple[Any, Any, Any, Any, list[float]]
"""One row of a `Step`."""
_MAX_RESETS = 1000


class EnvCopy:
    def __init__(self, config: Config, folder: Path) -> None:
        self.who = f"The environment {config.system.env}"
        self.env = _make(config, folder, self.who)
        self.inner: Any = self.env.unwrapped
        self.mujoco = _open_simulator(self.inner, config)
        self._parts = read_parts(self.env.observation_space)
        self._space = self.env.action_space
        self._numbered = isinstance(self._space, gymnasium.spaces.Discrete)
        self._margin = None if config.simulator_margin is None else load_callable(config.simulator_margin, folder)
        self._margin_name = f"The margin function {config.simulator_margin}"
        self._margin_count = 0
        self._disturb = [self._way_to_disturb(name) for name in config.system.disturbances]
        self._undisturbed = [(low + high) / 2 for low, high in config.system.disturbances.values()]
        self._senses = self._margin is not None or bool(config.no_contact)

    def reset(self, seed: int | None = None) -> Array:
        """The first observation of an episode whose simulator margins hold."""
        for _ in range(_MAX_RESETS):
            with self.mujoco.posed() if self.mujoco else nullcontext():
                observation = self._row(self.env.reset(seed=seed)[0])
            if all(margin >= 0 for margin in self._sense()):
                return observation
            seed = None
        raise ShieldError(
            f"None of {_MAX_RESETS:,} resets meets no_contact and simulator_margin. "
            "A margin must be positive where the plant is safe; check its sign, and the starts."
        )

    def step(self, action: Any, disturbance: Sequence[float] = ()) -> Result:
        for disturb, size in zip(self._disturb, disturbance or self._undisturbed, strict=True):
            disturb(size)
        given = int(action) if self._numbered else action.astype(self._space.dtype).reshape(self._space.shape)
        observation, reward, terminated, truncated, _ = self.env.step(given)
        if self.mujoco is not None:
            self.mujoco.check(self.who)
        return self._row(observation), reward, terminated, truncated, self._sense()

    def seed(self, seed: int) -> None:
        self.inner.np_random = np.random.default_rng(seed)
        np.random.seed(seed)

    def save(self) -> Array:
        return self.mujoco.save() if self.mujoco else np.array(self.inner.state, dtype=float)

    def restore(self, state: Array) -> None:
        if self.mujoco is not None:
            self.mujoco.restore(state)
        else:
            # On a wrapper, this would silently do nothing.
            self.inner.state = state.copy()

    def _way_to_disturb(self, name: str) -> Callable[[float], None]:
        if self.mujoco is not None:
            return self.mujoco.way_to_disturb(name)
        numbers = [key for key, value in vars(self.inner).items() if type(value) in (int, float) and key[0] != "_"]
        if not isinstance(getattr(self.inner, name, None), Real):
            raise ShieldError(f"system.disturbances: The env has no number '{name}' to set. {suggest(name, numbers)}")
        return partial(setattr, self.inner, name)

    def _row(self, observation: Any) -> Array:
        return concatenate_parts(observation, self._parts, np.float64) if self._parts else np.array(observation, float)

    def _sense(self) -> list[float]:
        if not self._senses:
            return []
        margins = []
        if self.mujoco is not None:
            self.mujoco.refresh(contacts=self._margin is not None)
            margins = self.mujoco.gaps()
        if self._margin is not None:
            with blame(self._margin_name):
                own = np.asarray(self._margin(self.inner))
            # False would count as a margin of 0, which is safe.
            if own.dtype.kind not in "iuf" or own.ndim > 1 or not own.size:
                raise ShieldError(
                    f"{self._margin_name} returned {own!r}. Return a distance, or several: negative where unsafe."
                )
            self._margin_count = self._margin_count or own.size
            if own.size != self._margin_count:
                raise ShieldError(
                    f"{self._margin_name} returned {self._margin_count} numbers, and then {own.size}. "
                    "Return as many each time, or else their least."
                )
            margins += own.ravel().tolist()
        return margins


def stack(results: list[Result]) -> Step:
    observations, rewards, terminated, truncated, sensed = zip(*results, strict=True)
    return Step(
        np.array(observations).reshape(len(results), -1),
        np.array(rewards, dtype=float),
        np.array(terminated, dtype=bool),
        np.array(truncated, dtype=bool),
        np.array(sensed, dtype=float),
    )


def _make(config: Config, folder: Path, who: str) -> Env:
    name, kwargs = config.system.env, config.system.kwargs
    assert name is not None
    if (model := config.model_file(folder)) is not None:
        kwargs = kwargs | {"xml_file": str(model)}
    with blame(who):
        try:
            if is_reference(name):
                env = load_callable(name, folder)(**kwargs)
            else:
                env = gymnasium.make(name, disable_env_checker=True, **kwargs)
        except gymnasium.error.DependencyNotInstalled as error:
            if "mujoco" in str(error).lower():
                raise missing_extra("mujoco", "mujoco") from error
            raise
    if not isinstance(env, gymnasium.Env):
        raise ShieldError(f"{name} returned {type(env).__name__}, not a gymnasium.Env.")
    # The claim's horizon decides how long an episode is, so a TimeLimit is lifted.
    if env.has_wrapper_attr("_max_episode_steps"):
        env.set_wrapper_attr("_max_episode_steps", sys.maxsize)
    return env


def _open_simulator(inner: Env, config: Config) -> "MujocoSimulator | None":
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and isinstance(getattr(inner, "data", None), mujoco.MjData) and hasattr(inner, "model"):
        return MujocoSimulator(inner, config)
    if config.starts:
        raise ShieldError("starts: An env starts from its own resets, unless it is a MuJoCo one. Remove this.")
    if config.no_contact:
        raise ShieldError(f"no_contact: {config.system.env} is not a MuJoCo environment, so it has no geoms.")
    return None
