"""A learned distance to failure, for a margin that gives no warning.

A termination, a margin of ±1, and the least of pascals and metres all fall off a cliff. A value learned
from those cannot tell the fallback which way is inward. This distance only shapes the margin: what
counts as a failure is still the plant's own word.
"""

import numpy as np
import torch

from shield.arrays import Array
from shield.sim.plant import Ending, Plant
from shield.sim.seeds import Rng
from shield.trainers.exploration import try_actions
from shield.trainers.margin import ScaledMargin
from shield.trainers.perceptron import Perceptron
from shield.trainers.soap import Soap

_HIDDEN = [48, 48]
_PAIRS = 8192
_HALVINGS = 10
# It is a cliff if, a hair from failing, this share of the states still has this much margin.
_CLIFF_SHARE, _CLIFF_HEIGHT = 0.01, 0.05
_STEPS, _BATCH, _RATE = 1500, 1024, 5e-3
_LEAST_ACCURACY = 0.97


class FailureDistance:
    """Once fitted or restored, it stands in for the margin function."""

    def __init__(self, plant: Plant, margin: ScaledMargin, rng: Rng) -> None:
        self._plant, self._margin, self._network = plant, margin, Perceptron(plant, _HIDDEN, 1, rng)

    def fit_if_needed(self, rng: Rng) -> None:
        if _try_to_fit(self._network, self._plant, self._margin, rng):
            self._margin.learned_distance = self._network

    def use_if_stored(self, state: dict[str, Array]) -> None:
        if "distance_0" in state:
            self._margin.learned_distance = self._network

    def tensors(self) -> dict[str, torch.Tensor]:
        used = self._margin.learned_distance is not None
        return {f"distance_{i}": layer for i, layer in enumerate(self._network.layers) if used}


def _try_to_fit(distance: Perceptron, plant: Plant, margin: ScaledMargin, rng: Rng) -> bool:
    """Whether `distance` was fitted, and describes the failures well enough to be used."""
    if not plant.system.placeable or not (plant.system.has_resets or plant.config.margin):
        return False
    reached, failed = _close_in_on_failure(plant, rng)
    if len(reached) == 1:
        return False
    if (margin.distance(reached[-1][~failed[-1]]) > _CLIFF_HEIGHT).sum() < _CLIFF_SHARE * _PAIRS / 2:
        return False
    points, signs = plant.region.nearest(np.concatenate(reached)), np.where(np.concatenate(failed), -1, 1)
    _fit(distance, distance.features(points), torch.tensor(signs).float(), rng)
    # Failure may depend on more than the state reached, and then no distance describes it.
    spread = slice(len(reached[0]))
    return bool((np.sign(distance(points[spread])[:, 0]) == signs[spread]).mean() >= _LEAST_ACCURACY)


def _close_in_on_failure(plant: Plant, rng: Rng) -> tuple[list[Array], list[Array]]:
    """States reached, and whether they failed: from starts all over the region, then ever nearer the edge."""

    def attempt(starts: Array, actions: Array) -> Array:
        outcome = try_actions(plant, starts, actions, rng)
        reached.append(outcome.observation)
        failed.append(outcome.ending == Ending.FAILURE)
        return failed[-1]

    reached: list[Array] = []
    failed: list[Array] = []
    near = plant.region.wrapped(rng.uniform(*plant.allowed_box(), (2 * _PAIRS, len(plant.region.low))))
    starts = np.concatenate([near, plant.region.sample(2 * _PAIRS, rng)])
    actions = plant.actions.sample(len(starts), rng)
    fails = attempt(starts, actions)
    if fails.any() and not fails.all():
        safe, doomed = starts[rng.choice(np.flatnonzero(~fails), _PAIRS)], rng.choice(np.flatnonzero(fails), _PAIRS)
        unsafe, actions = starts[doomed], actions[doomed]
        for _ in range(_HALVINGS):
            middle = (safe + unsafe) / 2
            fails = attempt(middle, actions)[:, None]
            safe, unsafe = np.where(fails, safe, middle), np.where(fails, middle, unsafe)
    return reached, failed


def _fit(distance: Perceptron, features: torch.Tensor, signs: torch.Tensor, rng: Rng) -> None:
    """The signed distance is the function of slope at most 1 that has the right signs and is furthest from 0."""
    optimiser = Soap(distance.layers)
    for step in range(_STEPS):
        rows = torch.from_numpy(rng.integers(len(signs), size=_BATCH))
        points = features[rows].requires_grad_()
        estimate = distance.forward(points)[:, 0]
        (gradient,) = torch.autograd.grad(estimate.sum(), points, create_graph=True)
        too_steep = (gradient.norm(dim=1) - 1).relu()
        correct = signs[rows] * estimate
        loss = (30 * (-correct).relu() - correct.clamp(max=1) + 10 * too_steep.square()).mean()
        optimiser.step(torch.autograd.grad(loss, distance.layers), _RATE * (1 - step / _STEPS))
