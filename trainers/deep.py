"""Deep Safety Q-learning."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import LearnerConfig
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers import failure_distance
from shield.trainers.backup import annealed_gamma
from shield.trainers.episode_experience import EpisodeExperience
from shield.trainers.experience import Experience
from shield.trainers.loss import value_loss
from shield.trainers.margin import ScaledMargin
from shield.trainers.network import Network
from shield.trainers.perceptron import Perceptron
from shield.trainers.placed_experience import PlacedExperience
from shield.trainers.soap import Soap

_LESSONS_PER_ROUND = 20
_LESSONS_KEPT = 3
_STEPS_PER_LESSON = 24
_BATCH = 1024
_PEAK_RATE = 6e-3


class DeepLearner:
    def __init__(self, plant: Plant, margin: ScaledMargin, config: LearnerConfig, rng: Rng) -> None:
        if plant.region.discrete:
            raise ShieldError("learner.kind: numbered states have no neighbours to learn from. Use tabular.")
        # One thread is as fast at this size, and repeats exactly however many cores there are.
        torch.set_num_threads(1)
        self._plant, self._margin, self._config = plant, margin, config
        self._network = Network(plant, config.hidden, rng)
        self._optimiser = Soap(self._network.layers)
        self._distance = Perceptron(plant, failure_distance.HIDDEN, 1, rng)

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        if index == 0 and failure_distance.fit_if_needed(self._distance, self._plant, self._margin, rng):
            self._margin.learned_distance = self._distance
        source = PlacedExperience if self._plant.system.placeable else EpisodeExperience
        experience: Experience = source(self._plant, self._margin, self._network, rng)
        recent: deque[list[torch.Tensor]] = deque(maxlen=_LESSONS_KEPT)
        for done in range(_LESSONS_PER_ROUND):
            lessons = index * _LESSONS_PER_ROUND + done
            progress = lessons / (self._config.rounds * _LESSONS_PER_ROUND)
            observations, *rest = experience.lesson(annealed_gamma(progress, self._config.final_gamma))
            recent.append([self._network.features(observations), *(torch.tensor(x).float() for x in rest)])
            data = [torch.cat(parts) for parts in zip(*recent, strict=True)]
            rate = _PEAK_RATE * min(1, (lessons + 1) / 5, (1 - progress) / 0.7 + 0.003)
            for rows in torch.from_numpy(rng.integers(len(data[0]), size=(_STEPS_PER_LESSON, _BATCH))):
                features, targets, weights = (part.index_select(0, rows) for part in data)
                loss = value_loss(self._network.forward(features).view_as(targets), targets, weights)
                if not loss.isfinite():
                    raise ShieldError("Training turned to NaN. The last checkpoint is kept. Try another --seed.")
                self._optimiser.step(torch.autograd.grad(loss, self._network.layers), rate)
            yield (done + 1) / _LESSONS_PER_ROUND

    def state(self) -> dict[str, Array]:
        return {name: tensor.detach().numpy().copy() for name, tensor in self._tensors().items()}

    def restore(self, state: dict[str, Array]) -> None:
        if "distance_0" in state:
            self._margin.learned_distance = self._distance
        for name, tensor in self._tensors().items():
            np.copyto(tensor.detach().numpy(), state[name].reshape(tensor.shape))

    def critic(self) -> Network:
        return self._network

    def _tensors(self) -> dict[str, torch.Tensor]:
        layers = {f"layer_{i}": layer for i, layer in enumerate(self._network.layers)}
        if self._margin.learned_distance is not None:
            layers |= {f"distance_{i}": layer for i, layer in enumerate(self._distance.layers)}
        return layers | self._optimiser.tensors()
