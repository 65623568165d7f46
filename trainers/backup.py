"""The discounted safety backup, and the targets that every learner builds from it.

A learner estimates a pair of numbers for each state and action, kept on the last axis:
the *value*, which is the safety value at the next state, and the *outlook*, a running mean of the
values that the fallback meets from there on. Where values tie, the outlook says which way is inward.
"""

from typing import NamedTuple

import numpy as np

from shield.arrays import Array
from shield.sim.config import Objective

CEILING = 1.0
FLOOR = -1.0
FIRST_GAMMA = 0.9
ROOMY = 0.3
"""Values above this have room to spare."""
_ANNEALED_BY = 0.6
_OUTLOOK_DISCOUNT = 0.97
_LEAST_RISE, _HOPELESS = 0.03, -0.02


class Arrival(NamedTuple):
    """What the backup needs to know of the state that a step reached."""

    margin: Array
    overshoot: Array
    """How far outside the region the state lies. Estimates are read at the nearest point inside."""
    final: Array
    """Nothing follows, or nothing can be learned of what follows."""


class Shaping(NamedTuple):
    lift: float = 0.03
    """How much more is discounted where there is room to spare."""
    margin_share: float = 0.0
    """The margin's share in the outlook. Where all is lost and values are flat, it still says which way is best."""
    stall_cost: float = 0.0
    stall_below: float = 0.0
    """Each step costs this much at a value below this, if the outlook shows no way up."""
    objective: Objective = "safety"


_PLAIN, _LIFTED = Shaping(lift=0.0), Shaping()


def safety_backup(margin: Array, value_next: Array, gamma: Array | float) -> Array:
    """Discounted safety target (Fisac et al. 2019, eq. 7): (1 - γ) l + γ min(l, V').

    Both arrays have shape (B,). The result never exceeds `margin`.
    """
    return (1 - gamma) * margin + gamma * np.minimum(margin, value_next)


def annealed_gamma(progress: float, final: float) -> float:
    """1 - γ shrinks geometrically, and then rests at its final value. `progress` runs from 0 to 1."""
    return 1 - (1 - FIRST_GAMMA) * ((1 - final) / (1 - FIRST_GAMMA)) ** min(1.0, progress / _ANNEALED_BY)


def one_step_targets(arrival: Arrival, ahead: Array, gamma: float, shaping: Shaping = _PLAIN) -> Array:
    """Targets [B, 2] for the steps that led to `arrival`, from the fallback's estimates [B, 2] there."""
    if shaping.objective != "safety":
        return _summed_return(arrival, ahead[:, 0], gamma, shaping.objective)[:, None].repeat(2, axis=1)
    value_next = np.where(arrival.final, arrival.margin, ahead[:, 0] - arrival.overshoot)
    if shaping.stall_cost:
        # A fallback that only holds its ground by a limit creeps towards it, too slowly for any path to show.
        stalls = (
            (ahead[:, 1] - value_next < _LEAST_RISE) & (value_next > _HOPELESS) & (value_next < shaping.stall_below)
        )
        value_next = value_next - shaping.stall_cost * stalls
    # With γ near 1 the minimum keeps every downward error, and values sink over a long run. Discounting
    # more where there is room to spare pulls them back up, and moves no level set below ROOMY.
    discount = gamma - shaping.lift * np.maximum(value_next - ROOMY, 0)
    value = np.maximum(safety_backup(arrival.margin, value_next, discount), FLOOR)
    # Bounded, and not carried past a failure: a network's outlook can otherwise feed on itself and diverge.
    outlook_next = np.where(arrival.final | (arrival.margin < 0), value, np.clip(ahead[:, 1], FLOOR, CEILING))
    now = value + shaping.margin_share * (arrival.margin - value)
    return np.stack([value, now + _OUTLOOK_DISCOUNT * (outlook_next - now)], axis=1)


def _summed_return(arrival: Arrival, value_next: Array, gamma: float, objective: Objective) -> Array:
    """The ordinary backup r + γ V', for the two baselines of Fisac et al. (2019). A failure ends the sum."""
    failed = arrival.margin < 0
    reward = (1 - gamma) * np.where(failed, FLOOR, arrival.margin) if objective == "summed_margin" else FLOOR * failed
    return reward + gamma * np.where(arrival.final | failed, 0, np.clip(value_next, FLOOR, CEILING))


def lambda_targets(
    arrivals: Arrival,
    ahead: Array,
    goes_on: Array,
    gamma: float,
    lam: float,
    taken: Array | None = None,
    shaping: Shaping = _LIFTED,
) -> Array:
    """λ-returns [T, B, 2] along paths [T, B].

    `goes_on[t]` says that step t + 1 continues the path with the fallback's action. Where it does not,
    and at the end, the estimates `ahead` stand in for the rest. A path may go on with other actions if
    `taken[t]` holds the estimates of step t + 1's action: then only the error in those is carried back.
    """
    targets, taken = np.empty_like(ahead), ahead if taken is None else taken
    later = ahead[-1]
    for t in reversed(range(len(ahead))):
        blend = ahead[t] + (lam * goes_on[t])[:, None] * (later - taken[t]) if t + 1 < len(ahead) else later
        targets[t] = later = one_step_targets(Arrival(*(part[t] for part in arrivals)), blend, gamma, shaping)
    return targets


class PathStep(NamedTuple):
    """One step of all the paths that have come this far."""

    arrival: Arrival
    ahead: Array
    goes_on: Array
    lam: Array


def first_targets(steps: list[PathStep], gamma: float, shaping: Shaping) -> Array:
    """As `lambda_targets` at the first step, [B, 2], for paths of very unequal lengths."""
    later = np.empty((0, 2))
    for arrival, ahead, goes_on, lam in reversed(steps):
        blend = ahead.astype(float)
        blend[goes_on] += lam[goes_on, None] * (later - blend[goes_on])
        later = one_step_targets(arrival, blend, gamma, shaping)
    return later


def branch_targets(
    arrivals: Arrival, ahead: Array, taken: Array, goes_on: Array, gamma: float, lam: float, shaping: Shaping
) -> Array:
    """Targets [T, B, J, 2], where the first of J actions is a path's own and the others branch off for one step.

    Each branch ends close to the path, so the error that the path finds there is taken to be its error too.
    """
    own = lambda_targets(
        Arrival(*(part[:, :, 0] for part in arrivals)), ahead[:, :, 0], goes_on, gamma, lam, taken, shaping
    )
    error = np.zeros_like(own)
    error[:-1] = (lam * goes_on[:-1])[..., None] * (own[1:] - taken[:-1])
    corrected = (ahead + error[:, :, None]).reshape(-1, 2)
    return one_step_targets(Arrival(*(part.ravel() for part in arrivals)), corrected, gamma, shaping).reshape(
        ahead.shape
    )
