"""What a learner hands to export, and the decisions that it makes while still in training."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from shield.arrays import Array
from shield.decision import Decisions, Reason
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.backup import FLOOR
from shield.trainers.graph_builder import GraphBuilder

if TYPE_CHECKING:
    from shield.trainers.actor_critic import ActorCritic

# The fallback takes the action with the highest value + OUTLOOK_WEIGHT * outlook...
OUTLOOK_WEIGHT = 0.3
# ...among those that pass, if any does. This exceeds any difference between two such scores.
PASSING_BONUS = 8.0


Allows = Callable[[Array], Array] | None
"""A barrier's word, if there is one: observations [B, n] -> [B, actions]."""


class Estimator(Protocol):
    def estimate(self, observations: Array) -> Array:
        """Value and outlook, [B, actions, 2], at observations [B, n] inside the region."""


class Critic(Estimator, Protocol):
    def add_to(self, graph: GraphBuilder, observations: str) -> tuple[str, str]:
        """Add the same function to a graph, and name its values and scores, each [B, actions].

        The scores are in units of PASSING_BONUS.
        A row of the input may be NaN. Its results are ignored, but it must not disturb the others.
        """


class Learner(Protocol):
    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        """Yield the share of the round that is done. Between rounds, `state` is all that is kept."""

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: dict[str, Array]) -> None: ...

    def critic(self) -> "Critic | ActorCritic": ...


def scores(estimates: Array) -> Array:
    return estimates[..., 0] + OUTLOOK_WEIGHT * estimates[..., 1]


def fallback_estimates(estimates: Array, threshold: float) -> tuple[Array, Array]:
    """The fallback's action indices [B], and its estimates [B, 2]."""
    count, actions, _ = estimates.shape
    choice = (scores(estimates) + np.float32(PASSING_BONUS) * (estimates[..., 0] >= threshold)).argmax(axis=1)
    return choice, estimates.reshape(-1, 2).take(np.arange(count) * actions + choice, axis=0)


class Trimmed:
    """Estimates on the plant as a barrier leaves it, where an action that it bars is as bad as can be."""

    def __init__(self, critic: Estimator, allows: Allows) -> None:
        self._critic, self._allows = critic, allows

    def estimate(self, observations: Array) -> Array:
        return trim(self._critic.estimate(observations), self._allows(observations) if self._allows else None)


def trim(estimates: Array, allowed: Array | None) -> Array:
    return estimates if allowed is None else np.where(allowed[..., None], estimates, FLOOR)


class CriticGuard:
    """The trainer's own decisions, for valid actions and finite observations."""

    def __init__(self, critic: Estimator, plant: Plant, threshold: float) -> None:
        self.threshold = threshold
        self._critic, self._region, self._space = critic, plant.region, plant.choices

    def initial_memory(self, count: int) -> None:
        return None

    def filter_batch(self, observations: Array, actions: Array, memory: Array | None = None) -> Decisions:
        estimates = self._estimate(observations)
        choice, best = fallback_estimates(estimates, self.threshold)
        inside = self._region.contains(observations)
        value = np.where(inside, estimates[np.arange(len(actions)), self._space.index(actions), 0], -np.inf)
        passes = value >= self.threshold
        reason = np.select(
            [~inside, passes, best[:, 0] >= 0],
            [Reason.OUT_OF_DOMAIN, Reason.PASSED, Reason.LOW_VALUE],
            Reason.UNRECOVERABLE,
        )
        applied = self._space.numbers()[np.where(passes, self._space.index(actions), choice)]
        return Decisions(applied, ~passes, value, reason)

    def values(self, observations: Array, memory: Array | None = None) -> Array:
        return np.where(self._region.contains(observations)[:, None], self._estimate(observations)[..., 0], -np.inf)

    def fallback(self, observations: Array) -> Array:
        return self._space.numbers()[fallback_estimates(self._estimate(observations), self.threshold)[0]]

    def _estimate(self, observations: Array) -> Array:
        return self._critic.estimate(self._region.nearest(observations))
