"""Learning a barrier while an agent acts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from shield.arrays import Array
from shield.environments import describe_spaces, map_tiles, time_step, with_own_mask
from shield.errors import ShieldError
from shield.inputs import as_action_numbers
from shield.sim.config_file import load_config
from shield.sim.plant import Plant
from shield.sim.system import Step
from shield.trainers.barrier.learner import BarrierLearner
from shield.trainers.run_folder import BARRIER, RunFolder, locked, plan_run

Info = dict[str, Any]


class BarrierLearningWrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Learns the barrier from the agent's own steps, and replaces the actions that it has come to bar.

    Some damage is unavoidable: a pair is allowed until it has been seen to be unsafe.
    `config` is a path or a shipped name. It describes this environment, and gives `damage`.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], config: str | Path, settings: Sequence[str] = ()) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, config=config, settings=settings)
        gymnasium.Wrapper.__init__(self, env)
        self._settings = [*settings, "barrier.source=episodes"]
        loaded, self._code = load_config(config, self._settings)
        if loaded.damage is None:
            raise ShieldError(f"{config} gives no `damage`, which is what a barrier is learned from.")
        plant = Plant(loaded, self._code)
        if plant.actions.kind != "discrete" or plant.system.parts:
            raise ShieldError(
                "Learning a barrier while an agent acts needs Discrete actions and no Dict. Use `shield train`."
            )
        found, expected = describe_spaces(env), (plant.region.observations.describe(), plant.actions.describe())
        if found != expected:
            raise ShieldError(f"The environment's spaces are {found}, but those of {config} are {expected}.")
        if (map_tiles(env), time_step(env) or loaded.system.dt) != (plant.system.tiles, plant.system.dt):
            raise ShieldError(f"The environment has another map or time step than that of {config}.")
        self._run = plan_run(plant, self._code, self._settings, seed=0, barrier="episodes")
        self._plant = plant.within(self._run.survey.observations)
        self._learner = BarrierLearner(self._plant, "episodes")
        self.barrier = self._learner.barrier
        self._observation: Array | None = None
        self._budget_left = self.barrier.budget

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._budget_left = self.barrier.budget
        self._observation = np.array(observation, dtype=float).reshape(1, -1)
        return observation, {**info, "action_mask": with_own_mask(self.action_masks(), info).astype(np.int8)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        plant, cells, before = self._plant, self._learner.cells, self._observed()
        proposed, allowed = as_action_numbers(action).item(), plant.choices.numbers()[self.action_masks()]
        cell = cells.of(before)
        # Where there is a choice, the least tried teaches the most.
        least_tried = allowed[self.barrier.tries[cell[0], plant.choices.index(allowed)].argmin()]
        applied = proposed if proposed in allowed else int(least_tried)
        observation, reward, terminated, truncated, info = self.env.step(applied)

        self._observation = np.array(observation, dtype=float).reshape(1, -1)
        step = Step(self._observation, np.array([reward], float), np.array([terminated]), np.array([truncated]))
        outcome = plant.judge(before, np.array([applied]), step)
        if plant.region.contains(before)[0]:
            pair = cell * cells.actions + plant.choices.index(np.array(applied))
            self.barrier.observe(pair, cells.reached(outcome), outcome.damage)
        damage = bool(outcome.damage[0])
        self._budget_left -= damage
        report = {"proposed_action": proposed, "applied_action": applied, "overridden": applied != proposed}
        info = {
            **info,
            **report,
            "damage": damage,
            "action_mask": with_own_mask(self.action_masks(), info).astype(np.int8),
        }
        return observation, reward, terminated, truncated, info

    def action_masks(self) -> Array:
        """The actions not known to need more than the budget that is left; if none, those that need least."""
        need = self.barrier.need[self._learner.cells.of(self._observed())[0]]
        return need <= max(self._budget_left, need.min())

    def save(self, out: str | Path, overwrite: bool = False) -> None:
        """Write a run that `shield export` takes, and that `shield train --resume` can finish."""
        folder = RunFolder(Path(out))
        folder.check_free(overwrite)
        with locked(folder.path):
            folder.begin(self._run, self._code, overwrite)
            folder.save_checkpoint(0, self._learner.state(), BARRIER)

    def _observed(self) -> Array:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("Call reset() first: the barrier needs an observation.")
        return self._observation
