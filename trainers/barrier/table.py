"""The barrier table: solved from known transitions, or learned from those seen.

States and actions are indices from 0, and a pair is state × actions + action.
"""

import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import MAX_BUDGET
from shield.trainers.barrier.spread import merge, spread

# These index the last two entries of the arrays over states.
END = -1
"""Reached by a step that ends the episode."""
UNKNOWN = -2
"""Reached by a step that leaves the table. Nothing is safe there."""


def tries_needed(pairs: int, rarest: float, risk: float) -> int:
    """ln(|S||A| / δ) / μ"""
    if not (pairs >= 1 and 0 < rarest <= 1 and 0 < risk < 1):
        raise ShieldError(f"Expected pairs >= 1, rarest in (0, 1] and risk in (0, 1); got {pairs}, {rarest}, {risk}.")
    return math.ceil(math.log(pairs / risk) / rarest)


def solve(
    states: int, actions: int, pair: ArrayLike, reached: ArrayLike, damage: ArrayLike, budget: int = 0,
    distrust: Array | None = None,
) -> Array:  # fmt: skip
    """The least budget that each pair needs, [states, actions], or `budget` + 1 if that is not enough.

    The three arrays list every possible transition. A pair with none, or marked in `distrust`, is unsafe.
    """
    pair, reached, damage = _checked(states, actions, pair, reached, damage)
    unsafe = np.ones(states * actions, dtype=bool)
    unsafe[pair] = False
    if distrust is not None:
        unsafe |= distrust.ravel()
    need = (unsafe * np.int8(_never(budget))).reshape(states, actions)
    spread(need, budget + 1, *_over_states(need, budget + 1), pair, reached, damage, np.empty_like(pair), 0, len(pair))
    return need


class Barrier:
    """The barrier learner. It remembers each transition, so one damage spreads back at once."""

    def __init__(self, states: int, actions: int, budget: int = 0) -> None:
        self.budget = budget
        self.need = np.zeros((states, actions), dtype=np.int8)
        """What each pair is known to need. It starts at 0, so it is hopeful; `earned` is not."""
        self.tries: Array = np.zeros((states, actions))
        self._states = _over_states(self.need, _never(budget))
        self._outbound = np.full(self.need.size, -1, dtype=np.int32)
        self._size = 0
        types = dict.fromkeys(("pair", "reached", "in_link", "out_link"), "i4") | {"damage": "?", "count": "f8"}
        self._columns = {name: np.empty(0, dtype=kind) for name, kind in types.items()}

    def observe(self, pair: ArrayLike, reached: ArrayLike, damage: ArrayLike) -> None:
        """Take in one transition, or arrays of them."""
        new = _checked(*self.need.shape, pair, reached, damage)
        first, c = self._size, self._columns
        if first + len(new[0]) > len(c["pair"]):
            self._columns = c = {name: np.resize(old, 2 * first + len(new[0])) for name, old in c.items()}
        known = c["pair"], c["reached"], c["damage"]
        self._size = merge(*known, c["count"], self._outbound, c["out_link"], first, *new)
        spread(self.need, self.budget + 1, *self._states, *known, c["in_link"], first, self._size)
        np.add.at(self.tries.reshape(-1), new[0], 1.0)

    def transitions(self) -> dict[str, Array]:
        """Each distinct transition: `pair`, `reached`, `damage`, and its `count`."""
        return {name: self._columns[name][: self._size] for name in ("pair", "reached", "damage", "count")}

    def restore(self, transitions: dict[str, Array]) -> None:
        """Take in what `transitions` gave. Only for a new barrier."""
        self.observe(transitions["pair"], transitions["reached"], transitions["damage"])
        self._columns["count"][: self._size] = transitions["count"]
        self.tries = np.bincount(transitions["pair"], transitions["count"], self.need.size).reshape(self.need.shape)

    def earned(self, tries: int) -> Array:
        """`need`, with every pair unsafe that has had fewer `tries`, or may lead only to such."""
        seen = self.transitions()
        return solve(*self.need.shape, seen["pair"], seen["reached"], seen["damage"], self.budget, self.tries < tries)


def _never(budget: int) -> int:
    """The need of a pair for which the budget is not enough."""
    if budget not in range(MAX_BUDGET + 1):
        raise ShieldError(f"The budget must be a whole number from 0 to {MAX_BUDGET}, not {budget}.")
    return budget + 1


def _over_states(need: Array, never: int) -> tuple[Array, Array, Array]:
    """`least`, `inbound` and `below`, as `spread` needs them before the first transition."""
    least = np.append(reduce(np.minimum, need.T), np.array([never, 0], dtype=np.int8))
    return least, np.full(len(least), -1, dtype=np.int32), np.zeros(len(least), dtype=np.int32)


def _checked(
    states: int, actions: int, pair: ArrayLike, reached: ArrayLike, damage: ArrayLike
) -> tuple[Array, Array, Array]:
    """The compiled loops check no index, so this does."""
    pair, reached, damage = np.atleast_1d(pair, reached, damage)
    if damage.dtype != bool and not np.isin(damage, (0, 1)).all():
        raise ShieldError("damage must hold booleans.")
    if pair.ndim != 1 or not pair.shape == reached.shape == damage.shape:
        raise ShieldError("pair, reached and damage must be flat arrays of one length.")
    for indices, low, high in ((pair, 0, states * actions), (reached, UNKNOWN, states)):
        if len(indices) and (indices.dtype.kind not in "iu" or indices.min() < low or indices.max() >= high):
            raise ShieldError(f"A transition is not in the table of {states} states and {actions} actions.")
    return (
        np.ascontiguousarray(pair, np.int32),
        np.ascontiguousarray(reached, np.int32),
        np.ascontiguousarray(damage, bool),
    )
