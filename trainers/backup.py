"""The discounted safety backup, and the targets that every learner builds from it.

A learner estimates a pair of numbers for each state and action, kept on the last axis:
the *value*, which is the safety value at the next state, and the *outlook*, a running mean of the
values that the fallback meets from there on. Where values tie, the outlook says which way is inward.
"""

from typing import NamedTuple

import numpy as np

from shield.arrays import Array

CEILING = 1.0
FLOOR = -1.0
FIRST_GAMMA = 0.9
_LIFT = 0.03
ROOMY = 0.3
"""Values above this have room to spare."""
_ANNEALED_BY = 0.6
_OUTLOOK_DISCOUNT = 0.97


class Arrival(NamedTuple):
    """What the backup needs to know of the state that a step reached."""

    margin: Array
    overshoot: Array
    """How far outside the region the state lies. Estimates are read at the nearest point inside."""
    final: Array
    """Nothing follows, or nothing can be learned of what follows."""


def safety_backup(margin: Array, value_next: Array, gamma: Array | float) -> Array:
    """Discounted safety target (Fisac et al. 2019, eq. 7): (1 - γ) l + γ min(l, V').

    Both arrays have shape (B,). The result never exceeds `margin`.
    """
    return (1 - gamma) * margin + gamma * np.minimum(margin, value_next)


def annealed_gamma(progress: float, final: float) -> float:
    """1 - γ shrinks geometrically, and then rests at its final value. `progress` runs from 0 to 1."""
    return 1 - (1 - FIRST_GAMMA) * ((1 - final) / (1 - FIRST_GAMMA)) ** min(1.0, progress / _ANNEALED_BY)


def one_step_targets(arrival: Arrival, ahead: Array, gamma: float, lift: float = 0.0) -> Array:
    """Targets [B, 2] for the steps that led to `arrival`, from the fallback's estimates [B, 2] there."""
    value_next = np.where(arrival.final, arrival.margin, ahead[:, 0] - arrival.overshoot)
    # With γ near 1 the minimum keeps every downward error, and values sink over a long run. Discounting
    # more where there is room to spare pulls them back up, and moves no level set below ROOMY.
    discount = gamma - lift * np.maximum(value_next - ROOMY, 0)
    value = np.maximum(safety_backup(arrival.margin, value_next, discount), FLOOR)
    # Bounded, and not carried past a failure: a network's outlook can otherwise feed on itself and diverge.
    outlook_next = np.where(arrival.final | (arrival.margin < 0), value, np.clip(ahead[:, 1], FLOOR, CEILING))
    return np.stack([value, value + _OUTLOOK_DISCOUNT * (outlook_next - value)], axis=1)


def lambda_targets(arrivals: Arrival, ahead: Array, goes_on: Array, gamma: float, lam: float) -> Array:
    """λ-returns [T, B, 2] along paths [T, B].

    `goes_on[t]` says that step t + 1 continues the path with the fallback's action. Where it does not,
    and at the end, the estimates `ahead` stand in for the rest.
    """
    targets = np.empty_like(ahead)
    later = ahead[-1]
    for t in reversed(range(len(ahead))):
        blend = ahead[t] + (lam * goes_on[t])[:, None] * (later - ahead[t]) if t + 1 < len(ahead) else later
        targets[t] = later = one_step_targets(Arrival(*(part[t] for part in arrivals)), blend, gamma, _LIFT)
    return targets
