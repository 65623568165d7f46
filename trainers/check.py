"""All that training would refuse at its start, and signs of mistakes that it would not."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shield.arrays import Array
from shield.sim.config_file import load_config
from shield.sim.plant import Plant
from shield.trainers.exploration import trial_actions, try_actions
from shield.trainers.training import Trainee, new_run, open_plant

_STATES, _STEPS = 256, 3
_LEAP, _CRAWL = 0.5, 0.25


class Checked(NamedTuple):
    trainee: Trainee
    warnings: list[str]


def check(config_name: str | Path, settings: Sequence[str] = ()) -> Checked:
    config, code = load_config(config_name, settings)
    plant = open_plant(config, code)
    trainee = Trainee(new_run(plant, code, settings, 0), plant, config.learner.device)
    can_be_tried = plant.system.placeable and trainee.logs is None
    return Checked(trainee, list(_warnings(trainee.plant)) if can_be_tried else [])


def _warnings(plant: Plant) -> Iterator[str]:
    (low, high), names, bounds = plant.allowed_box(), plant.undelayed.names, plant.disturbances
    starts = plant.region.wrapped(np.random.default_rng(0).uniform(low, high, (_STATES, len(low))))
    actions, widths = trial_actions(plant), (high - low)[: plant.width]

    def moves(action: Array, disturbance: Array, steps: int = _STEPS + plant.config.system.delay) -> Array:
        """As shares of the allowed ranges. Each call meets the same noise."""
        states, rng = starts, np.random.default_rng(1)
        for _ in range(steps):
            outcome = try_actions(plant, states, np.array([action] * _STATES), rng, disturbance)
            states = np.nan_to_num(outcome.observation)
        return (states - starts)[:, : plant.width] / widths

    by_action = np.stack([moves(action, bounds.middle) for action in actions])
    if not np.ptp(by_action, axis=0).any():
        yield "No action changes what the plant does. Does the step function use its second argument?"
    for part in np.flatnonzero(bounds.low < bounds.high):
        nudged = np.where(np.arange(len(bounds)) == part, 0.3 * bounds.low + 0.7 * bounds.high, bounds.middle)
        if all((moves(action, nudged) == usual).all() for action, usual in zip(actions, by_action, strict=True)):
            yield f"The disturbance '{bounds.names[part]}' changes nothing, so the claim would say nothing of it."
    for column in np.flatnonzero(~by_action.any(axis=(0, 1))):
        yield f"'{names[column]}' never changes. Are the columns returned in the order of system.state?"
    stride = np.median(np.abs([moves(action, bounds.middle, 1) for action in actions]), axis=1).max(axis=0)
    for column in plant.constraints.limited:
        if stride[column] > _LEAP and column not in plant.region.periodic:
            yield (
                f"One step usually moves '{names[column]}' by {stride[column]:.0%} of its allowed range. Check the "
                "units and dt, and that the step returns the next state and not its rate of change."
            )
    pace = np.abs(by_action).max(axis=(0, 1)) / _STEPS
    if 0 < (reach := pace.max() * plant.config.claim.horizon) < _CRAWL:
        yield (
            f"In a whole episode, the plant can cross about {reach:.1%} of its range, so the claim would say little. "
            "Raise claim.horizon or the time step."
        )
