"""Beginning episodes at admitted starts: those that meet the constraints and where some action passes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.hostile import HOSTILE, Guard, Hostile
from shield.sim.plant import Episodes, Outcome, Plant
from shield.sim.seeds import Rng

_MAX_DRAWS = 5000
_RUN_UP = 100
_SEARCHING_SHARE = 0.8


class NothingAdmitted(ShieldError):
    def __init__(self) -> None:
        super().__init__("The shield admits next to none of the plant's starts, so no episode can begin.")


def best_values(plant: Plant, guard: Guard, observations: Array) -> Array:
    """The highest value that any action has, [B]."""
    if isinstance(plant.actions, ContinuousActions):
        # No continuous action is valued above the fallback.
        return guard.filter_batch(observations, guard.fallback(observations)).value
    return guard.values(observations, guard.initial_memory(len(observations))).max(axis=1)


def admits(plant: Plant, guard: Guard, observations: Array) -> Array:
    return (best_values(plant, guard, observations) >= guard.threshold) & plant.constraints.hold(observations)


def share_of_starts_admitted(plant: Plant, guard: Guard, rng: Rng) -> float:
    """Of the ordinary starts that meet the constraints."""
    batches = [Episodes(plant, plant.system.batch, rng).observations for _ in range(4)]
    starts = np.concatenate(batches)
    return float(admits(plant, guard, starts).sum() / max(plant.constraints.hold(starts).sum(), 1))


def ordinary_episodes(plant: Plant, guard: Guard, count: int, rng: Rng) -> Episodes:
    episodes = Episodes(plant, count, rng)
    _redraw_until(partial(admits, plant, guard), episodes, np.arange(count))
    return episodes


def allowed_episodes(plant: Plant, count: int, rng: Rng) -> Episodes:
    """From ordinary starts that meet the constraints, whether or not a shield would admit them."""
    episodes = Episodes(plant, count, rng)
    _redraw_until(plant.constraints.hold, episodes, np.arange(count))
    return episodes


def hostile_episodes(
    plant: Plant, guard: Guard, count: int, rng: Rng, names: tuple[str, ...] = tuple(HOSTILE)
) -> tuple[Episodes, Hostile]:
    """Episodes and controllers as in a claim; `describe_hostile_starts` says it in words."""
    if not plant.system.placeable:
        episodes = ordinary_episodes(plant, guard, count, rng)
        return disturbed(plant, guard, episodes, rng), Hostile(names, plant, guard, count, rng, _RUN_UP)
    episodes = Episodes(plant, count, rng)
    kind = rng.integers(4, size=count)
    _redraw_until(partial(admits, plant, guard), episodes, np.flatnonzero(kind == 0))
    placed = np.flatnonzero(kind > 0)
    starts = admitted_points(plant, guard, len(placed), rng)
    at_edge = kind[placed] > 1
    starts[at_edge] = toward_edge(plant, guard, starts[at_edge], rng)
    episodes.restart(placed, starts)
    return disturbed(plant, guard, episodes, rng), Hostile(names, plant, guard, count, rng)


def disturbed(plant: Plant, guard: Guard, episodes: Episodes, rng: Rng) -> Episodes:
    """Most meet, at each step, the disturbance that leaves the lowest value. The rest meet one that stays as it is."""
    if not plant.disturbances:
        return episodes
    held = plant.disturbances.sample(len(episodes.observations), rng)
    searching = rng.random(len(held)) < _SEARCHING_SHARE

    def disturb(episodes: Episodes, rows: Array, actions: Array) -> Array:
        recovery: list[Array] = []

        def judge(outcome: Outcome) -> Array:
            # The states that one search reaches lie close together, so one fallback serves for all.
            recovery[:] = recovery or [guard.fallback(outcome.observation)]
            return np.where(outcome.unsafe(), -np.inf, guard.filter_batch(outcome.observation, *recovery).value)

        chosen = searching[rows]
        if chosen.any():
            held[rows[chosen]] = plant.search.worst(episodes, rows[chosen], actions[chosen], judge, held[rows[chosen]])
        return held[rows]

    episodes.adversary = disturb
    return episodes


def describe_hostile_starts(plant: Plant) -> str:
    if not plant.system.placeable:
        return (
            "the environment's own resets that are admitted; in half the episodes, `lowest` first "
            f"drives to the edge of the admitted set for up to {_RUN_UP} steps"
        )
    ordinary = "the environment's own resets" if plant.system.has_resets else "the box of starts"
    return (
        f"admitted states: half at the edge of the admitted set, a quarter uniform on it, and a quarter from {ordinary}"
    )


def admitted_points(plant: Plant, guard: Guard, count: int, rng: Rng) -> Array:
    """Uniform on the admitted set."""
    low, high = plant.allowed_box()
    found = np.empty((0, len(low)))
    for attempt in range(_MAX_DRAWS):
        if len(found) >= count:
            return found[:count]
        if attempt > 20 and not len(found):
            break
        points = plant.region.wrapped(rng.uniform(low, high, (8192, len(low))))
        found = np.concatenate([found, points[admits(plant, guard, points)]])
    raise NothingAdmitted


def toward_edge(plant: Plant, guard: Guard, admitted: Array, rng: Rng) -> Array:
    """Move admitted points to the edge, by 3 to 12 halvings of the line to a point that is not admitted."""
    others = plant.region.sample(4 * len(admitted) + 64, rng)
    others = others[~admits(plant, guard, others)]
    if not len(others) or not len(admitted):
        return admitted
    inside, outside = admitted.copy(), rng.choice(others, len(admitted))
    halvings = rng.integers(3, 13, len(admitted))
    for done in range(halvings.max()):
        middle = plant.region.rounded((inside + outside) / 2)
        passes = admits(plant, guard, middle)
        closer = passes & (done < halvings)
        inside[closer], outside[~passes] = middle[closer], middle[~passes]
    return inside


def _redraw_until(accepted: Callable[[Array], Array], episodes: Episodes, rows: Array) -> None:
    wanted = len(rows)
    for attempt in range(_MAX_DRAWS):
        if len(rows):
            rows = rows[~accepted(episodes.observations[rows])]
        if not len(rows):
            return
        if len(rows) == wanted and attempt * wanted > 20_000:
            break
        episodes.restart(rows)
    raise NothingAdmitted
