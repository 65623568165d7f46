"""Checking that a step function treats each row on its own. The claim's bound needs independent episodes."""

from collections.abc import Callable

import numpy as np

from shield.actions import Actions
from shield.arrays import Array
from shield.errors import ShieldError

_STATES, _COPIES, _CALLS = 7, 16, 1000
# Independent noise gives a variance ratio near 1, and noise shared by all copies one far above this.
_SHARED_RATIO = 5


def check_rows_are_independent(
    step: Callable[[Array, Array], Array], low: Array, high: Array, space: Actions, who: str
) -> None:
    rng = np.random.default_rng(0)
    np.random.seed(0)
    states = rng.uniform(low, high, (_STATES, len(low))).repeat(_COPIES, axis=0)
    actions = space.sample(_STATES, rng).repeat(_COPIES, axis=0)
    # As shares of the region. What is not finite is another check's business.
    with np.errstate(invalid="ignore", over="ignore"):
        first = step(states, actions)
        between, within = np.zeros((2, _STATES, len(low)))
        for _ in range(_CALLS):
            copies = step(states, actions).reshape(_STATES, _COPIES, -1) / (high - low)
            other = step(states, actions).reshape(_STATES, _COPIES, -1) / (high - low)
            between += _COPIES * np.square(copies.mean(axis=1) - other.mean(axis=1))
            within += copies.var(axis=1, ddof=1) + other.var(axis=1, ddof=1)
        if (between > _SHARED_RATIO * within + 1e-12).any():
            raise ShieldError(
                f"{who} gives all rows the same noise, or keeps state between calls. Each row is an episode "
                "of its own: draw noise with size=len(state), and keep all state in the rows."
            )
        alone = np.concatenate([step(states[[row]], actions[[row]]) for row in range(0, len(states), _COPIES)])
        together = first[::_COPIES]
        # Loose enough for a solver that picks its own step size.
        slack = 1e-2 * np.abs(together - states[::_COPIES]) + 1e-6 * (high - low)
        if not (within > 1e-12).any() and (np.abs(alone - together) > slack).any():
            raise ShieldError(
                f"{who} gives another result for a state alone than in a batch. "
                "Look for a norm, sum, mean or max that lacks axis=1."
            )
