"""Tabular Safety Q-learning.

Every transition is remembered and replayed in sweeps, so an entry is the mean target over all tries of
its pair: the Q-learning update with step size 1/n, without the stale early targets.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import LearnerConfig
from shield.sim.plant import Episodes, Outcome, Plant
from shield.sim.seeds import Rng
from shield.trainers.backup import CEILING, FLOOR, Arrival, annealed_gamma, one_step_targets
from shield.trainers.critic import fallback_estimates, trim
from shield.trainers.exploration import try_every_action, wander
from shield.trainers.focus import WIDE
from shield.trainers.margin import ScaledMargin
from shield.trainers.table import Grid, Table

MAX_READS = 20_000_000
"""The limit on nodes × actions × corners of a cell, which is the work of one sweep."""
_DEFAULT_PAIRS = 80_000
_SWEEPS_PER_ROUND = 100
_EPISODES, _STEPS = 32, 1000
_RANDOM_SHARE = 0.1
# Where the same pair has led to different states, it takes this many tries to earn a pass.
_TRIES_UNDER_NOISE = 20


class TabularLearner:
    def __init__(self, plant: Plant, margin: ScaledMargin, config: LearnerConfig, rng: Rng) -> None:
        self._plant, self._margin, self._config = plant, margin, config
        self._grid = Grid(plant.region, _grid_shape(plant, config.grid))
        self._disturbances = plant.search.every_combination() if plant.disturbances else np.empty((1, 0))
        # Hopeful at first, as the backup settles on the right answer only from above. See `critic`.
        self._estimates = np.full((self._grid.size, plant.choices.count, 2), CEILING)
        # One row for each distinct transition: its case, the fields of its Arrival, and where it led.
        # A case is a pair under one of the disturbances.
        self._transitions = np.empty((0, 1 + len(Arrival._fields) + len(plant.region.low)))
        self._counts: Array = np.empty(0)

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        if not self._plant.system.placeable:
            self._explore(rng)
        elif index == 0:
            # A few tries show whether the plant is noisy.
            for tries in range(_TRIES_UNDER_NOISE):
                if tries < 4 or self._noisy():
                    for case, disturbance in enumerate(self._disturbances):
                        outcome = try_every_action(self._plant, self._grid.nodes(), rng, disturbance)
                        self._remember(np.arange(len(outcome.ending)) * len(self._disturbances) + case, outcome)
        gamma = annealed_gamma((index + 1) / self._config.rounds, self._config.final_gamma)
        self._estimates = self._sweep(self._estimates, gamma, np.zeros(0, dtype=bool))
        yield 1.0

    def state(self) -> dict[str, Array]:
        return {"estimates": self._estimates, "transitions": self._transitions, "counts": self._counts}

    def restore(self, state: dict[str, Array]) -> None:
        self._estimates = state["estimates"].reshape(self._estimates.shape)
        self._transitions, self._counts = state["transitions"], state["counts"]

    def critic(self) -> Table:
        """Without the hope: a pair that was not tried enough is unsafe, and so is what leads only to such."""
        unproven = self._unproven()
        if not unproven.any():
            return Table(self._grid, self._estimates)
        return Table(self._grid, self._sweep(self._estimates, self._config.final_gamma, unproven))

    def _explore(self, rng: Rng) -> None:
        """Walk at random among the actions not known to be unsafe, and prefer those that need tries."""
        plant = self._plant
        appeal = (self._estimates[..., 0] >= 0) + 2.0 * self._unproven()

        def act(rows: Array, observations: Array) -> Array:
            options = appeal[self._node_of(observations)] * (rng.random((len(rows), 1)) > _RANDOM_SHARE)
            return plant.choices.numbers()[(options * 0.5 + rng.random(options.shape)).argmax(axis=1)]

        trace = wander(Episodes(plant, _EPISODES, rng), act, _STEPS).flat()
        pairs = self._node_of(trace.observation) * plant.choices.count + plant.choices.index(trace.action)
        self._remember(pairs, trace.outcome)

    def _node_of(self, observations: Array) -> Array:
        return self._grid.locate(self._plant.region.nearest(observations))[0][:, 0]

    def _remember(self, cases: Array, outcome: Outcome) -> None:
        reached, arrival = self._margin.arrival(outcome)
        rows = np.concatenate([self._transitions, np.column_stack([cases, *arrival, reached])])
        self._transitions, kind = np.unique(rows, axis=0, return_inverse=True)
        self._counts = np.bincount(kind.ravel(), np.concatenate([self._counts, np.ones(len(cases))]))

    def _cases(self) -> Array:
        return self._transitions[:, 0].astype(np.int64)

    def _tries(self) -> Array:
        return np.bincount(self._cases(), self._counts, minlength=self._estimates.size // 2 * len(self._disturbances))

    def _noisy(self) -> bool:
        return bool((np.diff(self._cases()) == 0).any())

    def _unproven(self) -> Array:
        needed = _TRIES_UNDER_NOISE if self._noisy() else 1
        return self._tries().reshape(*self._estimates.shape[:2], -1).min(axis=2) < needed

    def _sweep(self, estimates: Array, gamma: float, unsafe: Array) -> Array:
        """Back up every tried pair many times, with the `unsafe` pairs held at the floor."""
        cases, tries = self._cases(), self._tries()
        margin, overshoot, final = np.ascontiguousarray(self._transitions[:, 1:4].T)
        arrival = Arrival(margin, overshoot, final > 0)
        nodes, weights = self._grid.locate(self._transitions[:, 4:])
        shares, held = self._counts / tries[cases], np.flatnonzero(unsafe)
        tried = tries.reshape(-1, len(self._disturbances)).min(axis=1) > 0
        allowed = self._margin.allows(self._grid.nodes()) if self._margin.allows else None
        estimates = estimates.copy()
        by_pair = estimates.reshape(-1, 2)
        by_pair[held] = FLOOR
        for _ in range(_SWEEPS_PER_ROUND):
            best = fallback_estimates(trim(estimates, allowed), WIDE.threshold)[1]
            ahead = np.stack([np.einsum("tc,tc->t", head.take(nodes), weights) for head in best.T], axis=1)
            for head, targets in enumerate(one_step_targets(arrival, ahead, gamma).T):
                by_case = np.bincount(cases, shares * targets, len(tries)).reshape(len(tried), -1)
                np.copyto(by_pair[:, head], reduce(np.minimum, by_case.T), where=tried)
            by_pair[held] = FLOOR
        return estimates


def _grid_shape(plant: Plant, given: list[int] | None) -> list[int]:
    region, actions = plant.region, plant.choices.count
    width, cases = plant.width, plant.search.combinations if plant.disturbances else 1
    if region.discrete:
        shape = [region.observations.state_count()]
    elif not plant.system.placeable:
        raise ShieldError("learner.kind: a grid needs a plant that can be put in any state. Use deep.")
    else:
        shape = given or [max(round((_DEFAULT_PAIRS / actions) ** (1 / width)), 5)] * width
    if given is not None and (region.discrete or len(given) != width):
        expected = "none, for numbered states" if region.discrete else f"one for each of the {width} states"
        raise ShieldError(f"learner.grid: got {len(given)} counts of nodes; expected {expected}.")
    # Each action in flight is a node.
    shape = shape + [int(span) + 1 for span in (region.high - region.low)[width:]]
    if math.prod(shape) * actions * cases * (1 if region.discrete else 2 ** len(shape)) > MAX_READS:
        raise ShieldError(
            f"A table of {' × '.join(map(str, shape))} nodes and {actions} actions is past the limit. "
            "Give a coarser learner.grid, or use the deep learner."
        )
    return shape
