"""A simulated plant and a test controller, as the callables of a supervisory loop."""

from pathlib import Path
from typing import Any

import numpy as np

from shield.loop import Supervisor
from shield.runtime import Shield
from shield.sim.config import Config
from shield.sim.delay import facing
from shield.sim.evaluation import begin_episodes, plant_for
from shield.sim.plant import Ending
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import disturbed, ordinary_episodes

_ONLY = np.arange(1)


class LivePlant:
    """One episode. It takes a step for each action, so it stands still while the loop is held up."""

    def __init__(self, guard: Shield, given: tuple[Config, Path] | None, controller: str, seed: int) -> None:
        self._recipe = guard, given, controller, seed
        self._plant = plant_for(guard, given)
        rng, faced = stream(seed, Purpose.EVALUATE, 1), facing(self._plant, guard)
        self._episodes, self._controller = begin_episodes(controller, self._plant, faced, 1, rng)
        if guard.manifest.delay:
            # The loop's memory begins with idle actions in flight, which the hostile suite's starts do not.
            self._episodes = disturbed(self._plant, faced, ordinary_episodes(self._plant, faced, 1, rng), rng)
        self._damages, self._was_damaged = 0, False
        self.loop: Supervisor | None = None
        """It is stopped when the episode ends, and its last action, at shutdown, is no part of the episode."""
        self.ending = Ending.NONE

    def sense(self) -> Any:
        return self._episodes.readings(_ONLY)[0, : self._plant.width]

    def damaged(self) -> bool:
        return self._was_damaged

    def control(self, observation: Any) -> Any:
        in_flight = self._episodes.observations[0, self._plant.width :]
        return self._controller(_ONLY, np.append(observation, in_flight)[None])[0]

    def act(self, action: Any) -> None:
        if self.loop is None or self.loop.stopping:
            return
        outcome = self._episodes.step(_ONLY, np.reshape(action, (1, *self._plant.actions.row)))
        self._was_damaged = bool(outcome.damage[0])
        self._damages += self._was_damaged
        self.ending = Ending.FAILURE if self._damages > self._plant.config.barrier.budget else Ending(outcome.ending[0])
        if self.ending == Ending.FAILURE or outcome.stopped[0]:
            self.loop.stop()

    def __reduce__(self) -> tuple[Any, ...]:
        """A controller's own process builds its own copy."""
        return type(self), self._recipe
