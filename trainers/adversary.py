"""The disturbances that a network is trained against: searched where they are few, and learned where they are many."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.disturbances import Judge
from shield.sim.plant import Episodes, Outcome, Plant
from shield.sim.seeds import Rng
from shield.trainers.descent import batches, descend
from shield.trainers.exploration import in_batches
from shield.trainers.margin import ScaledMargin
from shield.trainers.perceptron import Perceptron
from shield.trainers.soap import Soap

Ahead = Callable[[Array], Array]
"""Observations [B, n] -> the fallback's value and outlook [B, 2]."""

_MOST_TRIES = 2
_HIDDEN = [64, 64]
_STATES, _STATES_OF_AN_ENV, _LESSONS_KEPT, _STEPS = 1024, 256, 5, 6
_TIE_BREAK = 0.1


def _judge_by(margin: ScaledMargin, ahead: Ahead) -> Judge:
    def judge(outcome: Outcome) -> Array:
        reached, arrival = margin.arrival(outcome)
        estimates = ahead(reached)
        value = np.where(arrival.final, arrival.margin, np.minimum(arrival.margin, estimates[:, 0] - arrival.overshoot))
        # Where the value is flat, the outlook still says which way is outward.
        return value + _TIE_BREAK * estimates.sum(axis=1)

    return judge


class TrainingAdversary:
    """A learned one predicts what the search would find, at a cost that does not grow with the disturbances."""

    def __init__(
        self, plant: Plant, margin: ScaledMargin, rng: Rng, device: torch.device, opened: Plant | None = None
    ) -> None:
        """`opened` is the plant that is trained on, if training may leave the region that scales the inputs."""
        self._plant, self._margin = opened or plant, margin
        self._judge: Judge = margin.after
        self._network: Perceptron | None = None
        self.plant = self._plant.against(self) if plant.disturbances else self._plant
        """The same plant, disturbed by this."""
        if plant.disturbances and (plant.system.has_resets or plant.search.combinations > _MOST_TRIES):
            outputs, parts = sum(map(len, plant.search.levels)), int(np.prod(plant.actions.row))
            self._network = Perceptron(plant, _HIDDEN, outputs, rng, device, extra_inputs=parts)
            self._optimiser = Soap(self._network.layers)
        self._recent: deque[list[torch.Tensor]] = deque(maxlen=_LESSONS_KEPT)

    def begin_round(self, ahead: Ahead) -> None:
        self._recent.clear()
        self.aim_at(ahead)

    def aim_at(self, ahead: Ahead) -> None:
        self._judge = _judge_by(self._margin, ahead)

    def __call__(self, episodes: Episodes, rows: Array, actions: Array) -> Array:
        if self._network is None:
            return self._plant.search.worst(episodes, rows, actions, self._judge)
        with torch.inference_mode():
            scores = self._network.forward(self._features(episodes.observations[rows], actions))
        return self._plant.search.lowest(scores.numpy(force=True))

    def learn(self, starts: Array, fallback: Callable[[Array], Array], rate: float, rng: Rng) -> None:
        """From some of the saved `starts`, with the fallback's action or a random one."""
        if self._network is None:
            return
        plant = self._plant
        starts = rng.choice(starts, _STATES_OF_AN_ENV if plant.system.has_resets else _STATES)
        observations = plant.region.nearest(starts[:, : len(plant.region.low)])
        actions, own = plant.actions.sample(len(starts), rng), rng.random(len(starts)) < 0.5
        actions[own] = fallback(observations[own])
        effects = np.concatenate(
            [self._effects(starts[rows], actions[rows], rng) for rows in in_batches(plant, len(starts))]
        )
        # Which level is worst matters at every state, however small the effects are there.
        effects /= np.abs(effects).max(axis=1, keepdims=True) + 1e-6
        self._recent.append([self._features(observations, actions), self._network.tensor(effects)])
        for features, targets in batches(self._recent, _STEPS, rng):
            descend(self._optimiser, (self._network.forward(features) - targets).square().mean(), rate)

    def tensors(self) -> dict[str, torch.Tensor]:
        if self._network is None:
            return {}
        layers = {f"layer_{i}": layer for i, layer in enumerate(self._network.layers)}
        return {f"adversary_{name}": each for name, each in (layers | self._optimiser.tensors()).items()}

    def _effects(self, starts: Array, actions: Array, rng: Rng) -> Array:
        """Of each level. They are taken around the worst case, since one disturbance may act only through another."""
        search, trial = (
            self._plant.search,
            (Episodes(self._plant, len(starts), rng, starts), np.arange(len(starts)), actions),
        )
        base = self(*trial)
        if len(search.levels) > 1:
            base = search.worst(*trial, self._judge, base)
        return np.hstack([each - each.mean(axis=1, keepdims=True) for each in search.around(base, *trial, self._judge)])

    def _features(self, observations: Array, actions: Array) -> torch.Tensor:
        assert self._network is not None
        space = self._plant.actions
        if isinstance(space, ContinuousActions):
            unit = space.to_unit(actions)
        else:
            first, last = space.numbers()[[0, -1]]
            unit = 2 * (actions - first) / np.maximum(last - first, 1) - 1
        features = self._network.features(self._plant.region.nearest(observations))
        return torch.cat([features, self._network.tensor(unit.reshape(len(features), -1))], dim=1)
