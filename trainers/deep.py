"""Deep Safety Q-learning."""

from collections import deque
from collections.abc import Iterator

import torch

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import LearnerConfig
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.descent import LESSONS_PER_ROUND, batches, descend, load_into, schedule, stored
from shield.trainers.episode_experience import EpisodeExperience
from shield.trainers.experience import Experience
from shield.trainers.failure_distance import FailureDistance
from shield.trainers.loss import Costs, value_loss
from shield.trainers.margin import ScaledMargin
from shield.trainers.network import Network
from shield.trainers.placed_experience import PlacedExperience
from shield.trainers.soap import Soap

_LESSONS_KEPT = 3
_STEPS_PER_LESSON = 24


class DeepLearner:
    def __init__(self, plant: Plant, margin: ScaledMargin, config: LearnerConfig, rng: Rng) -> None:
        if plant.region.discrete:
            raise ShieldError("learner.kind: numbered states have no neighbours to learn from. Use tabular.")
        self._plant, self._margin, self._config = plant, margin, config
        self._network = Network(plant, config.hidden, rng)
        self._optimiser = Soap(self._network.layers)
        self._distance = FailureDistance(plant, margin, rng)

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        if index == 0:
            self._distance.fit_if_needed(rng)
        source = PlacedExperience if self._plant.system.placeable else EpisodeExperience
        experience: Experience = source(self._plant, self._margin, self._network, rng)
        recent: deque[list[torch.Tensor]] = deque(maxlen=_LESSONS_KEPT)
        for done in range(LESSONS_PER_ROUND):
            gamma, rate = schedule(index * LESSONS_PER_ROUND + done, self._config)
            observations, *rest, _ = experience.lesson(gamma)
            recent.append([self._network.features(observations), *(torch.tensor(x).float() for x in rest)])
            for features, targets, weights in batches(recent, _STEPS_PER_LESSON, rng):
                loss = value_loss(self._network.forward(features).view_as(targets), targets, weights, Costs())
                descend(self._optimiser, loss, rate)
            yield (done + 1) / LESSONS_PER_ROUND

    def state(self) -> dict[str, Array]:
        return stored(self._tensors())

    def restore(self, state: dict[str, Array]) -> None:
        self._distance.use_if_stored(state)
        load_into(self._tensors(), state)

    def critic(self) -> Network:
        return self._network

    def _tensors(self) -> dict[str, torch.Tensor]:
        layers = {f"layer_{i}": layer for i, layer in enumerate(self._network.layers)}
        return layers | self._distance.tensors() | self._optimiser.tensors()
