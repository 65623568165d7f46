"""Finding a region for an environment whose config gives none, or only part of one."""

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.plant import UNBOUNDED, Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.spaces import Observations
from shield.trainers.exploration import wander

_PASSES, _EPISODES, _STEPS = 8, 64, 250
_PADDING = 0.25
_PADDING_PAST_A_LIMIT = 0.05


def declared_box(plant: Plant) -> tuple[Array, Array]:
    declared, unbounded = plant.system.declared_bounds, np.full(len(plant.system.names), np.inf)
    if declared is None:
        return -unbounded, unbounded
    # None becomes NaN, which these two ignore.
    low, high = np.array(
        [side + [None] * (len(unbounded) - plant.width) for side in (declared.low, declared.high)], float
    )
    return np.fmax(low, -unbounded), np.fmin(high, unbounded)


def find_region(plant: Plant, visited: Array) -> Observations:
    """The range visited, padded, and stretched to the limits. What the config gives is kept as it is."""
    limits, given = plant.constraints, np.isfinite(plant.system.low)
    declared_low, declared_high = declared_box(plant)
    # The low sides are negated, so that one rule serves for both.
    seen = np.stack([-visited.min(axis=0), visited.max(axis=0)])
    limit, declared = np.stack([-limits.low, limits.high]), np.stack([-declared_low, declared_high])
    # An environment that has been seen outside its own bounds is not held to them.
    declared = np.where(seen.astype(np.float32) > declared, np.inf, declared)

    limited = np.isfinite(limit)
    sides = np.where(limited, limit, seen)
    width = np.maximum(sides.sum(axis=0), np.maximum(1e-2 * np.abs(sides).max(axis=0), 1e-6))
    sides = sides + width * np.where(limited, _PADDING_PAST_A_LIMIT, _PADDING)
    # Random play explores poorly, so a declared bound that is not far off is the better guess.
    sides = np.where(~limited & (declared < sides + 2 * width), declared, np.minimum(sides, declared))
    beyond = (limited & (limit > declared + 1e-6 * width)).any(axis=0) | (sides.sum(axis=0) <= 0)
    for column in np.flatnonzero(beyond & ~given):
        raise ShieldError(
            f"constraints.{plant.system.names[column]}: the environment's range for this value, seen as "
            f"[{-seen[0, column]:g}, {seen[1, column]:g}] and declared as [{declared_low[column]:g}, "
            f"{declared_high[column]:g}], does not contain these limits. Check the index and the units."
        )
    low, high = np.where(given, plant.system.low, -sides[0]), np.where(given, plant.system.high, sides[1])
    return plant.region.observations.model_copy(update={"low": low.tolist(), "high": high.tolist()})


def open_region(plant: Plant) -> Observations:
    """With no sides but those that the config gives."""
    low, high = np.clip([plant.system.low, plant.system.high], -UNBOUNDED, UNBOUNDED).tolist()
    return plant.region.observations.model_copy(update={"low": low, "high": high})


def visit(plant: Plant, rng: Rng) -> tuple[Array, Array]:
    """Observations [N, n] under random play, and the simulator's margins [M, k].

    A placeable plant goes on from the outermost ones so far.
    """
    held = plant.actions.sample(_EPISODES, rng)
    switch_rate = np.geomspace(1 / 100, 1, _EPISODES)

    def play(rows: Array, observations: Array) -> Array:
        switching = rng.random(_EPISODES) < switch_rate
        held[switching] = plant.actions.sample(int(switching.sum()), rng)
        return held.copy()

    visited = Episodes(plant, _EPISODES, rng).observations
    visited = visited[np.isfinite(visited).all(axis=1)]
    if not len(visited):
        raise ShieldError("The environment's first observation is NaN or infinite.")
    sensed = []
    for done in range(_PASSES):
        onward = _outermost(visited) if done and plant.system.placeable else None
        starts = None if onward is None else lambda count, pool=onward: rng.choice(pool, count)
        trace = wander(Episodes(plant, _EPISODES, rng, starts and starts(_EPISODES)), play, _STEPS, starts).flat()
        visited = np.concatenate([visited, trace.outcome.observation[trace.outcome.ending == Ending.NONE]])
        sensed.append(trace.outcome.sensed)
    return visited, np.concatenate(sensed)


def _outermost(points: Array) -> Array:
    low, high = np.quantile(points, [0.02, 0.98], axis=0)
    return points[((points <= low) | (points >= high)).any(axis=1)]
