"""A system that is known only from its logs."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from shield.actions import Actions, ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import MAX_OBSERVATIONS, Config
from shield.sim.constraints import column_of
from shield.sim.function_system import FunctionSystem, actions_of
from shield.sim.plant import Outcome, Plant
from shield.sim.seeds import Rng
from shield.sim.system import Step
from shield.spaces import DeclaredBounds, Part, part_names
from shield.trainers.logs.steps import Steps, joined, read_steps
from shield.trainers.logs.support import Support

if TYPE_CHECKING:
    from shield.trainers.logs.model import StepModel

_LEAST_STEPS = 100
_PADDING = 0.05


class LogSystem:
    """The model and the support follow from the logs alone, so they are made again and not stored."""

    declared_bounds: DeclaredBounds | None = None
    tiles: list[str] | None = None
    table = None
    steps_by_table = has_resets = is_mujoco = needs_rewards = False
    batch = FunctionSystem.batch

    def __init__(self, config: Config, folder: Path) -> None:
        given, logs = config.system, config.system.logs
        assert logs is not None
        self.kind: Literal["box", "discrete"] = "discrete" if logs.numbered else "box"
        self.dt, self.names = given.dt, list(given.state)
        self.altering_wrappers: list[str] = []
        self.parts: list[Part] = []
        self.actions: Actions
        if logs.minari is None:
            assert given.actions is not None
            self.actions, (self.low, self.high) = actions_of(given.actions), np.array(list(given.state.values())).T
            steps = joined([read_steps(path, config, self.actions) for path in logs.paths(folder).values()])
        else:
            steps = self._read_minari(config, logs.minari, folder)
        self.placeable, self.loose = self.kind == "box", np.ones(len(self.names), dtype=bool)
        if self.kind == "discrete" and config.has_value():
            raise ShieldError("Logs of numbered states make a barrier. Give `damage`, and no constraints.")
        self.plant = Plant(config, folder, self)
        applied, exists = self.actions.admissible(steps.action)
        usable = self.plant.region.contains(steps.observation) & exists
        usable &= np.isclose(applied, steps.action, rtol=1e-5).reshape(len(usable), -1).all(axis=1)
        if usable.sum() < max(_LEAST_STEPS, len(usable) / 10):
            raise ShieldError(
                f"The logs hold {len(usable):,} steps, of which {usable.sum():,} lie within system.state and "
                f"system.actions. That must be {_LEAST_STEPS} or more, and a tenth of them. Check the ranges and units."
            )
        self.steps, self._is_held_out = steps.at(usable), steps.held_out()[usable]

    @property
    def training(self) -> Steps:
        return self.steps.at(~self._is_held_out)

    @property
    def held_out(self) -> Steps:
        return self.steps.at(self._is_held_out)

    @cached_property
    def support(self) -> Support:
        return Support(self.plant, self.training)

    @cached_property
    def model(self) -> "StepModel":
        # Imported late, because a barrier needs no torch.
        from shield.trainers.logs.model import StepModel

        return StepModel(self.plant, self.training)

    def outcomes(self, steps: Steps) -> Outcome:
        """Logged steps, judged as a simulator's would be."""
        step = Step(steps.reached, steps.reward, steps.terminated, np.zeros(len(steps.reward), dtype=bool))
        return self.plant.judge(steps.observation, steps.action, step)

    def fleet(self, count: int, rng: Rng) -> "_Modelled":
        return _Modelled(self, count, rng)

    def _read_minari(self, config: Config, name: str, folder: Path) -> Steps:
        from gymnasium import spaces

        from shield.env_spaces import read_actions, read_bounds, read_parts
        from shield.trainers.logs.minari_steps import read_minari

        steps, observed, acted = read_minari(name, folder)
        self.actions, self.parts, self.declared_bounds = (
            read_actions(acted),
            read_parts(observed),
            read_bounds(observed),
        )
        state, width = config.system.state, steps.observation.shape[1]
        names = part_names(self.parts) or list(state) or list(map(str, range(width)))
        if isinstance(observed, spaces.Discrete):
            self.kind, self.names = "discrete", ["0"]
            self.low, self.high = np.array([[observed.start], [observed.start + observed.n - 1]], dtype=float)
        elif width > MAX_OBSERVATIONS or len(names) != width or (state and set(state) != set(names)):
            how = f"as {', '.join(names)}" if self.parts else "in order"
            raise ShieldError(f"system.state: {name} observes {width} values. Name all of them {how}, or none.")
        elif state:
            self.names, (self.low, self.high) = names, np.array([state[each] for each in names]).T
        else:
            seen = np.concatenate([steps.observation, steps.reached])
            given = {column_of(each, names, "constraints"): pair for each, pair in config.constraints.items()}
            limits = [given.get(column, (None, None)) for column in range(width)]
            seen = np.concatenate([seen, np.array(limits, dtype=float).T])
            low, high = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
            padding = _PADDING * np.maximum(high - low, 1e-2 * np.abs(high) + 1e-6)
            self.names, self.low, self.high = names, low - padding, high + padding
        return steps


class _Modelled:
    def __init__(self, system: LogSystem, count: int, rng: Rng) -> None:
        self._system, self._rng, self._states = system, rng, np.zeros((count, len(system.names)))

    def reset(self, rows: Array, starts: Array | None = None) -> Array:
        """The ordinary starts are the logged states."""
        logged = self._system.steps.observation
        self._states[rows] = logged[self._rng.integers(len(logged), size=len(rows))] if starts is None else starts
        return self._states[rows]

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        system, before = self._system, self._states[rows]
        if isinstance(system.actions, ContinuousActions):
            # The shield will keep its fallback to these, too.
            actions = system.support.clipped(before, actions)
        self._states[rows], terminated = system.model(before, actions, self._rng)
        return Step(self._states[rows], np.zeros(len(rows)), terminated, np.zeros(len(rows), dtype=bool))
