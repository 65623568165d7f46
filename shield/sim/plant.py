"""A system with its constraints: what a step leads to, and how an episode ends."""

import copy
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from shield.actions import Choices
from shield.arrays import Array
from shield.damage import judge_steps
from shield.errors import ShieldError
from shield.sim.builtin import BUILTIN_MARGINS
from shield.sim.config import Config
from shield.sim.constraints import Constraints, column_of
from shield.sim.delay import DelayedSystem
from shield.sim.disturbances import Adversary, Disturbances, Search
from shield.sim.function_system import FunctionSystem
from shield.sim.region import Region
from shield.sim.seeds import Rng
from shield.sim.system import Step, System
from shield.sim.user_code import BATCH_HINT, blame, is_reference, load_callable
from shield.spaces import Observations

if TYPE_CHECKING:
    from shield.sim.env_system import EnvSystem

# Stands for a side of the region that is not known yet.
UNBOUNDED = 1e35
_SEARCH_TRIALS = 64


class NeedsConfig(ShieldError):
    """There is no simulator to be had without another config."""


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
    damage: Array
    """Damage ends nothing by itself: only the count in an episode can be too high."""
    stopped: Array
    """The system itself cannot go on. After other endings, it could."""
    sensed: Array
    """Margins that were read from the simulator, [B, k]."""

    def unsafe(self) -> Array:
        """Leaving the region counts as well as failing, since nothing is known out there."""
        return (self.ending == Ending.FAILURE) | (self.ending == Ending.LEFT_REGION)


class Plant:
    def __init__(self, config: Config, folder: Path, opened: System | None = None) -> None:
        """The region is what the config gives, and unbounded elsewhere; see `within`."""
        self.config, self._folder = config, folder
        self.undelayed = opened or _open_system(config, folder)
        delay = config.system.delay
        self.system = system = cast(System, DelayedSystem(self.undelayed, config.system)) if delay else self.undelayed
        self.actions, self.width = system.actions, len(self.undelayed.names)
        """Of an observation, this many values are sensed. Any others are actions in flight."""
        self.noise = np.zeros(len(system.names))
        for name, spread in config.system.noise.items():
            self.noise[column_of(name, self.undelayed.names, "system.noise")] = spread
        if self.noise.any() and system.kind == "discrete":
            raise ShieldError("system.noise needs observations in a Box or a Dict, and not numbered states.")
        self.disturbances = Disturbances(config.system.disturbances)
        self.adversary: Adversary | None = None
        """With none, disturbances are drawn at random."""
        self.region = self._region(
            Observations(
                kind=system.kind,
                names=system.names,
                low=np.maximum(system.low, -UNBOUNDED).tolist(),
                high=np.minimum(system.high, UNBOUNDED).tolist(),
                periodic=[
                    bool({name, str(index)} & set(config.system.periodic)) for index, name in enumerate(system.names)
                ],
                parts=system.parts,
            )
        )
        margin = config.margin and (BUILTIN_MARGINS.get(config.margin) or load_callable(config.margin, folder))
        self.constraints = Constraints(config, self.region.observations, self.width, margin or None)
        self._judges = {
            key: load_callable(given, folder) if isinstance(given, str) else given
            for key, given in (("damage", config.damage), ("safe_ending", config.safe_ending))
            if given is not None and not isinstance(given, bool)
        }

    @property
    def choices(self) -> Choices:
        """The actions, for code that needs them to be finitely many."""
        assert isinstance(self.actions, Choices)
        return self.actions

    def within(self, observations: Observations) -> "Plant":
        """The same plant, with the region that was settled for training."""
        plant = copy.copy(self)
        plant.region = self._region(observations)
        return plant

    def with_pictures(self) -> tuple["Plant", Callable[[], Array] | None]:
        """A twin whose first episode can be drawn, and the function that draws it; or else this plant and None."""
        given = self.config.system
        if given.env is None or is_reference(given.env):
            return self, None
        drawn = given.model_copy(update={"kwargs": given.kwargs | {"render_mode": "rgb_array"}})
        # It may have no such mode, or this machine no graphics.
        with suppress(ShieldError):
            twin = Plant(self.config.model_copy(update={"system": drawn}), self._folder)
            render = cast("EnvSystem", twin.undelayed).render
            Episodes(twin, 1, np.random.default_rng(0))
            if np.ndim(render()) == 3:
                return twin.within(self.region.observations), render
        return self, None

    def against(self, adversary: Adversary) -> "Plant":
        plant = copy.copy(self)
        plant.adversary = adversary
        return plant

    @cached_property
    def search(self) -> Search:
        if self.system.loose is None:
            raise ShieldError(
                "system.disturbances: to find the worst, a step has to be taken back, and this environment's state "
                "cannot be saved and restored. Give the plant as a step function."
            )
        rng = np.random.default_rng(0)
        episodes = Episodes(self, _SEARCH_TRIALS, rng)
        return Search(self.disturbances, episodes, self.actions.sample(_SEARCH_TRIALS, rng), rng)

    def read(self, observations: Array, rng: Rng) -> Array:
        """A copy, as the sensors would give it."""
        return observations + (self.noise * rng.standard_normal(observations.shape) if self.noise.any() else 0)

    def _region(self, observations: Observations) -> Region:
        return Region(observations, len(observations.names) if self.actions.kind == "continuous" else self.width)

    def allowed_box(self) -> tuple[Array, Array]:
        """The part of the region within the limits by name. An angle's part may lie across its seam."""
        region, limits = self.region, self.constraints
        low, high = np.maximum(region.low, limits.low), np.minimum(region.high, limits.high)
        angles = np.intersect1d(region.periodic, limits.limited)
        low[angles], high[angles] = limits.low[angles], limits.high[angles]
        return low, high

    def judge(self, before: Array, actions: Array, step: Step) -> Outcome:
        step = step._replace(observation=self.region.wrapped(step.observation))
        if self.config.system.delay:
            # What took effect is the oldest action in flight.
            actions = before[:, self.width :][:, : actions[0].size].reshape(actions.shape).astype(actions.dtype)
        ending = step.truncated.astype(np.int8)
        ending[~self.region.contains(step.observation)] = Ending.LEFT_REGION
        if step.terminated.any():
            declared = self.config.safe_ending is True or self.config.damage is not None
            safe = declared | self._ask("safe_ending", before, actions, step)
            ending[step.terminated] = np.where(safe, Ending.SAFE, Ending.FAILURE)[step.terminated]
        sensed = np.empty((len(actions), 0)) if step.sensed is None else step.sensed
        ending[~(self.constraints.hold(step.observation) & (sensed >= 0).all(axis=1))] = Ending.FAILURE
        damage = self._ask("damage", before, actions, step)
        return Outcome(step.observation, step.reward, ending, damage, step.terminated | step.truncated, sensed)

    def _ask(self, key: str, before: Array, actions: Array, step: Step) -> Array:
        if key not in self._judges:
            return np.zeros(len(actions), dtype=bool)
        who = f"The {key} function {getattr(self.config, key)}"
        with blame(who, BATCH_HINT):
            return judge_steps(
                self._judges[key],
                who,
                self.region.discrete,
                before[:, : self.width],
                actions,
                step.reward,
                step.observation[:, : self.width],
                step.terminated,
            )


class Episodes:
    """Episodes of a plant, side by side. `rows` are indices of episodes."""

    def __init__(self, plant: Plant, count: int, rng: Rng, starts: Array | None = None) -> None:
        self._plant, self.rng, self.adversary = plant, rng, plant.adversary
        self._fleet: Any = plant.system.fleet(count, rng)
        self.observations = np.empty((count, len(plant.system.names)))
        self.restart(np.arange(count), starts)

    def restart(self, rows: Array, starts: Array | None = None) -> None:
        """Begin again at `starts`, or else at the plant's ordinary starts."""
        if len(rows):
            firsts = self._fleet.reset(rows, starts)[:, : self.observations.shape[1]]
            self.observations[rows] = self._plant.region.wrapped(firsts)

    def save(self, rows: Array) -> Array:
        """Starts at which these episodes can begin again, if the system has `loose` columns."""
        if self._plant.system.placeable:
            return self.observations[rows]
        return np.concatenate([self.observations[rows], self._fleet.states[rows]], axis=1)

    def readings(self, rows: Array) -> Array:
        return self._plant.read(self.observations.take(rows, axis=0), self.rng)

    def step(self, rows: Array, actions: Array, disturbances: Array | None = None) -> Outcome:
        if disturbances is None and self.adversary is not None:
            disturbances = self.adversary(self, rows, actions)
        elif disturbances is None:
            disturbances = self._plant.disturbances.sample(len(rows), self.rng)
        step = self._fleet.step(rows, actions, disturbances)
        outcome = self._plant.judge(self.observations.take(rows, axis=0), actions, step)
        self.observations[rows] = outcome.observation
        return outcome


def _open_system(config: Config, folder: Path) -> System:
    if config.system.logs is not None:
        raise NeedsConfig("This plant is known only from logs, and this needs a simulator. Give one with --config.")
    if config.system.env is None:
        return FunctionSystem(config, folder)
    # Imported late, so that a step function needs no gymnasium.
    from shield.sim.env_system import EnvSystem

    return EnvSystem(config, folder)
