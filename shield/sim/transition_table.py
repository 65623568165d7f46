"""An environment's own table of transitions, as Gymnasium's `P`, in arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.seeds import Rng
from shield.sim.system import Fleet, Step


class TransitionTable:
    """Rows are the possible outcomes, in order of `pair`, which is state index × actions + action index."""

    def __init__(self, table: Mapping[int, Any] | Sequence[Any], states: range, actions: range) -> None:
        """`table[state][action]` lists (probability, next state, reward, terminated)."""
        self.states, self.actions = states, actions
        try:
            lists = [table[state][action] for state in states for action in actions]
            rows = np.array([outcome for outcomes in lists for outcome in outcomes], dtype=float).reshape(-1, 4)
            pair = np.arange(len(lists)).repeat([len(outcomes) for outcomes in lists])
            total = np.bincount(pair, rows[:, 0], len(lists))
        except (LookupError, TypeError, ValueError) as error:
            raise ShieldError(
                "The table P must list (probability, next state, reward, terminated) for every state and action "
                f"({type(error).__name__}: {error})."
            ) from error
        for bad in np.flatnonzero(~(np.abs(total - 1) <= 1e-6))[:1]:
            raise ShieldError(f"The probabilities in {self._name(bad)} sum to {total[bad]:g}, not 1.")
        known = (rows[:, 1] >= states.start) & (rows[:, 1] < states.stop) & (rows[:, 1] % 1 == 0)
        for bad in pair[~known | (rows[:, 0] < 0)][:1]:
            raise ShieldError(f"{self._name(bad)} has a negative probability, or a next state that does not exist.")
        possible = rows[:, 0] > 0
        self.pair = pair[possible]
        self.probability, self.reached, self.reward, terminated = rows[possible].T
        self.terminated = terminated != 0
        self._first = np.searchsorted(self.pair, np.arange(len(lists) + 1))
        self._cumulative = np.concatenate([[0], np.cumsum(self.probability)])

    def pairs(self, observations: Array, actions: Array) -> Array:
        states = observations[:, 0].astype(np.int64) - self.states.start
        return states * len(self.actions) + actions - self.actions.start

    def draw(self, pairs: Array, rng: Rng) -> Step:
        first, last = self._first[pairs], self._first[pairs + 1] - 1
        at = self._cumulative[first] + rng.random(len(pairs))
        rows = np.clip(np.searchsorted(self._cumulative, at, side="right") - 1, first, last)
        return Step(self.reached[rows, None], self.reward[rows], self.terminated[rows], np.zeros(len(rows), bool))

    def lists(self, pairs: Array, step: Step) -> bool:
        """Whether the table has each of these outcomes."""
        outcomes = np.column_stack([self.reached, self.reward, self.terminated])
        seen = np.column_stack([step.observation, step.reward, step.terminated])
        return all(
            (outcomes[self._first[pair] : self._first[pair + 1]] == row).all(axis=1).any()
            for pair, row in zip(pairs, seen, strict=True)
        )

    def _name(self, pair: int) -> str:
        state, action = divmod(pair, len(self.actions))
        return f"P[{self.states[state]}][{self.actions[action]}]"


class TableFleet:
    """Resets by one copy of the environment, and steps by its table, which is far faster."""

    def __init__(self, table: TransitionTable, real: Fleet, count: int, rng: Rng) -> None:
        self._table, self._real, self._rng = table, real, rng
        self._states = np.zeros((count, 1))

    def reset(self, rows: Array, observations: Array | None = None) -> Array:
        self._states[rows] = self._real.reset(np.zeros_like(rows))
        return self._states[rows]

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        step = self._table.draw(self._table.pairs(self._states[rows], actions), self._rng)
        self._states[rows] = step.observation
        return step
