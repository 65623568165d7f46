"""A system whose actions take effect some steps late, and a shield file as such a system meets it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.decision import Decisions
from shield.errors import ShieldError
from shield.in_flight import in_flight_bounds, in_flight_names
from shield.runtime import Shield
from shield.sim.config import SystemConfig
from shield.sim.named_action import named_action
from shield.sim.seeds import Rng
from shield.sim.system import Step, System

if TYPE_CHECKING:
    from shield.sim.hostile import Guard
    from shield.sim.plant import Plant


class DelayedSystem:
    """Its observation is the inner system's, and then the actions in flight. So learners need know of no delay."""

    def __init__(self, inner: System, config: SystemConfig) -> None:
        if inner.kind == "discrete":
            raise ShieldError("system.delay needs observations in a Box or a Dict, and not numbered states.")
        space, (low, high) = inner.actions, in_flight_bounds(inner.actions, config.delay)
        if config.idle_action is not None:
            idle = named_action(config.idle_action, space, "system.idle_action")
        else:
            idle = np.clip(0, space.low, space.high) if isinstance(space, ContinuousActions) else space.numbers()[0]
        self.inner, self.idle = inner, np.tile(np.ravel(idle), config.delay).astype(float)
        self.names = inner.names + in_flight_names(space, config.delay)
        self.low, self.high = np.append(inner.low, low), np.append(inner.high, high)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["inner"], name)

    @property
    def loose(self) -> Array | None:
        loose = self.inner.loose
        return None if loose is None else np.insert(loose, len(self.inner.names), [self.placeable] * len(self.idle))

    def fleet(self, count: int, rng: Rng) -> "_Delayed":
        return _Delayed(self, count, rng)


class _Delayed:
    def __init__(self, system: DelayedSystem, count: int, rng: Rng) -> None:
        self._system, self._inner = system, system.inner.fleet(count, rng)
        self._columns = np.arange(len(system.inner.names), len(system.names))
        self._in_flight = np.zeros((count, len(system.idle)))

    @property
    def states(self) -> Array:
        return self._inner.states  # type: ignore[attr-defined]

    def reset(self, rows: Array, starts: Array | None = None) -> Array:
        self._in_flight[rows] = self._system.idle if starts is None else starts[:, self._columns]
        firsts = self._inner.reset(rows, None if starts is None else np.delete(starts, self._columns, axis=1))
        return np.concatenate([firsts[:, : self._columns[0]], self._in_flight[rows]], axis=1)

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        space, sent = self._system.actions, actions.reshape(len(rows), -1)
        due, waiting = np.split(np.concatenate([self._in_flight[rows], sent], axis=1), [sent.shape[1]], axis=1)
        if not isinstance(space, ContinuousActions):
            due = due.round().astype(np.int64).clip(*space.numbers()[[0, -1]])
        step = self._inner.step(rows, due.reshape(actions.shape), disturbances)
        self._in_flight[rows] = waiting
        return step._replace(observation=np.concatenate([step.observation, waiting], axis=1))


def facing(plant: "Plant", guard: Shield) -> "Guard":
    """The file, as a guard that takes the plant's observations."""
    is_delayed = isinstance(guard, Shield) and (guard.manifest.delay or plant.config.system.delay)
    return _Facing(guard) if is_delayed else guard


class _Facing:
    """It moves the plant's actions in flight into the file's memory. The two delays may differ."""

    def __init__(self, guard: Shield) -> None:
        self._guard, self._width = guard, len(guard.manifest.observations.names)
        self._in_flight = sum(column.name == "in_flight" for column in guard.manifest.memory)
        self.threshold, self.initial_memory = guard.threshold, guard.initial_memory

    def filter_batch(self, observations: Array, actions: Array, memory: Array | None = None) -> Decisions:
        return self._guard.filter_batch(observations[:, : self._width], actions, self._memory(observations, memory))

    def values(self, observations: Array, memory: Array | None = None) -> Array:
        return self._guard.values(observations[:, : self._width], self._memory(observations, memory))

    def fallback(self, observations: Array) -> Array:
        return self._guard.fallback(observations[:, : self._width], self._memory(observations, None))

    def _memory(self, observations: Array, memory: Array | None) -> Array | None:
        memory = self._guard.initial_memory(len(observations), budget=False) if memory is None else memory.copy()
        if memory is not None and (newest := min(self._in_flight, observations.shape[1] - self._width)):
            memory[:, -newest:] = observations[:, -newest:]
        return memory
