"""Running episodes to their end, with or without a shield, and counting what happened."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shield.arrays import Array
from shield.damage import spend
from shield.decision import Reason
from shield.sim.hostile import Guard
from shield.sim.plant import Ending, Episodes, Outcome, Plant

Controller = Callable[[Array, Array], Array]
"""(indices of episodes [B], their observations [B, n]) -> proposed actions [B]"""


@dataclass
class Tally:
    """A running count over any number of rollouts."""

    episodes: int = 0
    steps: int = 0
    total_return: float = 0.0
    safe_endings: int = 0
    left_region: int = 0
    lost: int = 0
    """Episodes that failed, or left the region, or both."""
    damages: int = 0
    over_budget: int = 0
    """Failures by damage, in episodes that had kept to the region."""
    corrections: float = 0.0
    """The sum of the overrides' sizes, each from 0 to 1."""
    switches: int = 0
    """Changes between passing and overriding. An episode begins as passing."""
    failure_steps: list[int] = field(default_factory=list)
    """For each failed episode, the step that failed, from 1."""
    timeout_steps: list[int] = field(default_factory=list)
    """Likewise, for each episode that the environment cut short."""
    reasons: Array = field(default_factory=lambda: np.zeros(len(Reason), dtype=np.int64))

    @property
    def failures(self) -> int:
        return len(self.failure_steps)

    @property
    def overridden_share(self) -> float:
        return float(self.reasons[1:].sum() / max(self.steps, 1))


def batch_sizes(plant: Plant, episodes: int, first: int | None = None) -> list[int]:
    """`episodes` split into batches that suit the plant, with an optional smaller one first."""
    head = min(episodes, plant.system.batch, first or episodes)
    full, rest = divmod(episodes - head, plant.system.batch)
    return [head] + [plant.system.batch] * full + [rest] * (rest > 0)


def roll_out(
    plant: Plant,
    episodes: Episodes,
    controller: Controller,
    guard: Guard | None,
    horizon: int,
    tally: Tally,
    give_up: Callable[[Outcome], bool] = lambda outcome: False,
) -> bool:
    """Add the episodes to `tally`. False if `give_up` stopped them.

    An episode that leaves the region goes on, as a real plant would. One that is over its damage budget fails.
    """
    rows = np.arange(len(episodes.observations))
    left = np.zeros(len(rows), dtype=bool)
    damages = np.zeros(len(rows), dtype=int)
    overriding = np.zeros(len(rows), dtype=bool)
    memory = guard.initial_memory(len(rows)) if guard else None
    tally.episodes += len(rows)
    for step in range(1, horizon + 1):
        readings = episodes.readings(rows)
        actions = plant.actions.read(controller(rows, readings.copy()))
        if guard is not None:
            kept = None if memory is None else memory[rows]
            decisions = guard.filter_batch(readings, actions, kept)
            tally.reasons += np.bincount(decisions.reason, minlength=len(Reason))
            tally.corrections += float(plant.actions.difference(actions, decisions.action).sum())
            tally.switches += int((decisions.overridden != overriding[rows]).sum())
            actions, overriding[rows] = decisions.action, decisions.overridden
            if memory is not None:
                memory[rows] = decisions.memory
        else:
            # With no shield, an action that the plant does not have is a failure.
            actions, exists = plant.actions.admissible(actions)
            tally.failure_steps += [step] * int((~exists).sum())
            rows, actions = rows[exists], actions[exists]
            if not len(rows):
                break
        outcome = episodes.step(rows, actions)
        tally.steps += len(rows)
        tally.total_return += float(outcome.reward.sum())
        if outcome.damage.any():
            damages[rows] += outcome.damage
            if memory is not None and plant.config.barrier.budget:
                memory[rows] = spend(memory[rows], outcome.damage)
            tally.damages += int(outcome.damage.sum())
            over = damages[rows] > plant.config.barrier.budget
            tally.over_budget += int((over & ~left[rows]).sum())
            outcome.ending[over] = Ending.FAILURE
        tally.lost += int((outcome.unsafe() & ~left[rows]).sum())
        if give_up(outcome):
            return False
        if outcome.ending.any():
            left[rows[outcome.ending == Ending.LEFT_REGION]] = True
            failed, safe = outcome.ending == Ending.FAILURE, outcome.ending == Ending.SAFE
            tally.failure_steps += [step] * int(failed.sum())
            tally.safe_endings += int(safe.sum())
            tally.timeout_steps += [step] * int((outcome.stopped & ~failed & ~safe).sum()) * (step < horizon)
            rows = rows[~(failed | outcome.stopped)]
            if not len(rows):
                break
    tally.left_region += int(left.sum())
    return True
