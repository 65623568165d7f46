"""A system with its constraints: what a step leads to, and how an episode ends."""

import copy
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shield.arrays import Array, Rng
from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.constraints import Constraints
from shield.sim.function_system import FunctionSystem
from shield.sim.region import Region
from shield.sim.system import Step, System
from shield.sim.user_code import call_batched, load_callable
from shield.spaces import Observations

# Stands for a side of the region that is not known yet.
UNBOUNDED = 1e35


class Ending(IntEnum):
    """Where several apply to one step, the highest wins."""

    NONE = 0
    TIMEOUT = 1
    LEFT_REGION = 2
    SAFE = 3
    FAILURE = 4


class Outcome(NamedTuple):
    observation: Array
    reward: Array
    ending: Array
    stopped: Array
    """The system itself cannot go on. After other endings, it could."""


class Plant:
    def __init__(self, config: Config, folder: Path) -> None:
        """The region is what the config gives, and unbounded elsewhere; see `within`."""
        self.config = config
        self.system = system = _open_system(config, folder)
        self.actions = system.actions
        self.constraints = Constraints(config, system.names, folder)
        self.region = Region(
            Observations(
                kind=system.kind,
                names=system.names,
                low=np.maximum(system.low, -UNBOUNDED).tolist(),
                high=np.minimum(system.high, UNBOUNDED).tolist(),
                periodic=[name in config.system.periodic for name in system.names],
            )
        )
        judge = config.safe_ending
        self._judge_ending = load_callable(judge, folder) if isinstance(judge, str) else None

    def within(self, observations: Observations) -> "Plant":
        """The same plant, with the region that was settled for training."""
        plant = copy.copy(self)
        plant.region = Region(observations)
        return plant

    def allowed_box(self) -> tuple[Array, Array]:
        """The part of the region within the limits by name. An angle's part may lie across its seam."""
        region, limits = self.region, self.constraints
        low, high = np.maximum(region.low, limits.low), np.minimum(region.high, limits.high)
        angles = np.intersect1d(region.periodic, limits.limited)
        low[angles], high[angles] = limits.low[angles], limits.high[angles]
        return low, high

    def ends_safely(self, before: Array, actions: Array, step: Step) -> Array:
        """Which of the steps are terminations that the config declares safe."""
        if self._judge_ending is None or not step.terminated.any():
            return step.terminated & (self.config.safe_ending is True)
        who = f"The safe_ending function {self.config.safe_ending}"
        safe = call_batched(self._judge_ending, who, before, actions, step.reward, step.observation, step.terminated)
        if safe.shape not in ((len(before),), (len(before), 1)) or not np.isin(safe, (0, 1)).all():
            raise ShieldError(f"{who} must return one boolean for each of the {len(before)} rows.")
        return step.terminated & (safe.ravel() == 1)


class Episodes:
    """Episodes of a plant, side by side. `rows` are indices of episodes."""

    def __init__(self, plant: Plant, count: int, rng: Rng, starts: Array | None = None) -> None:
        self._plant = plant
        self._fleet = plant.system.fleet(count, rng)
        self.observations = np.empty((count, len(plant.system.names)))
        self.restart(np.arange(count), starts)

    def restart(self, rows: Array, starts: Array | None = None) -> None:
        """Begin again at `starts`, or else at the plant's ordinary starts."""
        self.observations[rows] = self._plant.region.wrapped(self._fleet.reset(rows, starts))

    def step(self, rows: Array, actions: Array) -> Outcome:
        plant = self._plant
        step = self._fleet.step(rows, actions)
        step = step._replace(observation=plant.region.wrapped(step.observation))
        ending = step.truncated.astype(np.int8)
        ending[~plant.region.contains(step.observation)] = Ending.LEFT_REGION
        if step.terminated.any():
            ending[step.terminated] = Ending.FAILURE
            ending[plant.ends_safely(self.observations[rows], actions, step)] = Ending.SAFE
        ending[~plant.constraints.hold(step.observation)] = Ending.FAILURE
        self.observations[rows] = step.observation
        return Outcome(step.observation, step.reward, ending, step.terminated | step.truncated)


def _open_system(config: Config, folder: Path) -> System:
    if config.system.env is None:
        return FunctionSystem(config, folder)
    # Imported late, so that a step function needs no gymnasium.
    from shield.sim.env_system import EnvSystem

    return EnvSystem(config.system, folder)
