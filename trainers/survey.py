"""A first look at a plant. It catches faults before training, and finds the region and the scales."""

import numpy as np
from pydantic import Field

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.plant import Episodes, Plant
from shield.sim.seeds import Rng
from shield.spaces import Observations, Record
from shield.trainers.env_region import declared_box, find_region, visit
from shield.trainers.exploration import every_action, try_every_action

_SAMPLES = 20_000
_TRIALS = 1021  # a prime, so that no wrong shape is right by chance


class Survey(Record):
    observations: Observations
    low_walls: list[bool]
    high_walls: list[bool]
    """Which sides of the allowed box the plant can cross, and so must be kept from."""
    margin_scales: list[float]
    """A typical safe size for each column of the margin function."""
    sensed_scales: list[float] = Field(default_factory=list)
    """Likewise, for each margin that is read from the simulator."""
    grows: bool = False
    """The region is only a first guess. Training may leave it, and the shield's is what training visited."""


def survey_plant(plant: Plant, rng: Rng) -> Survey:
    sensed = np.empty((0, 0))
    if plant.disturbances:
        # So that a plant that cannot be searched is refused now.
        _ = plant.search
    if plant.region.discrete:
        states = plant.region.sample(_SAMPLES, rng)
    elif plant.system.has_resets:
        states, sensed = visit(plant, rng)
        plant = plant.within(find_region(plant, states))
    low, high = plant.allowed_box()
    if not plant.region.discrete and (low >= high).any():
        name = plant.system.names[int(np.argmax(low >= high))]
        raise ShieldError(f"constraints.{name}: these limits leave no room inside the region.")
    if plant.system.placeable:
        states = plant.region.wrapped(rng.uniform(low, high, (_SAMPLES, len(low))))
    allowed = states[plant.constraints.hold(states)]
    _check_margin(plant, states, allowed)

    if (
        plant.config.starts
        and not plant.system.has_resets
        and not plant.constraints.hold(Episodes(plant, _SAMPLES, rng.spawn(1)[0]).observations).any()
    ):
        raise ShieldError("starts: no state in this box meets the constraints.")

    if plant.config.damage is not None and plant.config.system.logs is None:
        # So that a fault in the damage function shows now.
        Episodes(plant, 2, rng.spawn(1)[0]).step(np.arange(2), plant.choices.numbers()[:2])
    if plant.config.system.logs is not None:
        # Logs cannot show that a side is never crossed.
        low_walls = high_walls = np.ones(len(low), dtype=bool)
    elif plant.system.placeable:
        _check_steps(plant, allowed[:_TRIALS], rng)
        low_walls, high_walls = _crossed_sides(plant, allowed[:_TRIALS], rng)
    else:
        declared_low, declared_high = declared_box(plant)
        low_walls, high_walls = low.astype(np.float32) > declared_low, high.astype(np.float32) < declared_high
    grows = isinstance(plant.actions, ContinuousActions) and not plant.system.placeable
    if grows:
        given = np.isfinite(plant.system.low)
        low_walls &= given | np.isfinite(plant.constraints.low)
        high_walls &= given | np.isfinite(plant.constraints.high)
    # An angle with no limits has no sides, and numbered states have no distances.
    sided = np.full(len(low), not plant.region.discrete)
    sided[np.setdiff1d(plant.region.periodic, plant.constraints.limited)] = False
    return Survey(
        observations=plant.region.observations,
        low_walls=(low_walls & sided).tolist(),
        high_walls=(high_walls & sided).tolist(),
        margin_scales=[_typical(margins) for margins in plant.constraints.function_margins(allowed)],
        sensed_scales=[_typical(margins) for margins in sensed.T],
        grows=grows,
    )


def _typical(margins: Array) -> float:
    positive = margins[(margins > 0) & np.isfinite(margins)]
    return float(np.quantile(positive, 0.95)) if len(positive) else 1.0


def _check_margin(plant: Plant, states: Array, allowed: Array) -> None:
    broken = np.isnan(plant.constraints.function_margins(states)).any(axis=0)
    if broken.any():
        where = plant.region.describe(states[broken][0])
        raise ShieldError(f"The margin function {plant.config.margin} returned NaN at {where}.")
    if not len(allowed):
        raise ShieldError(
            f"None of {len(states):,} states tried meets the constraints. "
            "A margin must be positive where the plant is safe; check its sign, and the limits."
        )


def _check_steps(plant: Plant, states: Array, rng: Rng) -> None:
    broken = ~np.isfinite(try_every_action(plant, states, rng).observation).all(axis=1)
    if broken.any():
        start, action = (each[broken][0] for each in every_action(plant, states))
        raise ShieldError(
            f"The plant's step returned NaN or inf from {plant.region.describe(start)}, with action "
            f"'{plant.actions.label(action)}'. Fix the step, or narrow system.state."
        )


def _crossed_sides(plant: Plant, states: Array, rng: Rng) -> Array:
    """[2, n]. A side that the plant never crosses, such as a valve's end stop, is safe to rest against."""
    box = np.stack(plant.allowed_box())
    crossed = np.zeros(box.shape, dtype=bool)
    for side, column in np.ndindex(box.shape):
        on_side = states.copy()
        on_side[:, column] = box[side, column] + 1e-9 * (box[1 - side, column] - box[side, column])
        on_side = plant.region.wrapped(on_side)
        starts = np.concatenate([on_side[plant.constraints.hold(on_side)], states[:128]])
        reached = plant.constraints.columns(try_every_action(plant, starts, rng).observation)[column]
        beyond = reached > box[1, column] if side else reached < box[0, column]
        # An environment rounds its observations to float32.
        rounding = np.abs(reached - box[side, column]) <= np.spacing(np.float32(abs(box[side, column])))
        crossed[side, column] = (beyond & ~rounding).any()
    return crossed
