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
from shield.trainers.adversary import Ahead, TrainingAdversary
from shield.trainers.critic import CriticGuard, Estimator, Trimmed, fallback_estimates
from shield.trainers.descent import LESSONS_PER_ROUND, batches, descend, load_into, schedule, stored
from shield.trainers.device import batch_factor, open_device
from shield.trainers.episode_experience import EpisodeExperience
from shield.trainers.experience import Experience, misread
from shield.trainers.failure_distance import FailureDistance
from shield.trainers.focus import USUAL_ERROR, Focus
from shield.trainers.loss import Costs, costs_for, value_loss
from shield.trainers.margin import ScaledMargin
from shield.trainers.network import Network
from shield.trainers.placed_experience import PlacedExperience
from shield.trainers.soap import Soap

_LESSONS_KEPT = 3
_STEPS_PER_LESSON = 24
# Where targets are exact, the last digits of a value are learned at a low rate, so the rate falls early.
_DECAY = 2


class DeepLearner:
    def __init__(self, plant: Plant, margin: ScaledMargin, config: LearnerConfig, rng: Rng) -> None:
        if plant.region.discrete:
            raise ShieldError("learner.kind: numbered states have no neighbours to learn from. Use tabular.")
        self._plant, self._margin, self._config = plant, margin, config
        self._network = Network(plant, config.hidden, rng, open_device(config.device))
        self._optimiser = Soap(self._network.layers)
        self._distance = FailureDistance(plant, margin, rng)
        self._focus = Focus()
        self._adversary = TrainingAdversary(plant, margin, rng, self._network.device)

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        if index == 0:
            self._distance.fit_if_needed(rng)
        self._adversary.begin_round(self._ahead(self._estimator()))
        network, experience, placeable = self._network, self._experience(rng), self._plant.system.placeable
        recent: deque[list[torch.Tensor]] = deque(maxlen=_LESSONS_KEPT)
        for done in range(LESSONS_PER_ROUND):
            gamma, rate = schedule(index * LESSONS_PER_ROUND + done, self._config, _DECAY if placeable else 1)
            critic = self._estimator()
            self._adversary.aim_at(self._ahead(critic))
            observations, *rest, _ = experience.lesson(critic, gamma)
            self._adversary.learn(
                observations, CriticGuard(critic, self._plant, self._focus.threshold).fallback, rate, rng
            )
            recent.append([network.features(misread(self._plant, observations, rng)), *map(network.tensor, rest)])
            costs = costs_for(self._focus) if placeable else Costs()
            for features, targets, weights in batches(recent, _STEPS_PER_LESSON, rng):
                loss = value_loss(network.forward(features).view_as(targets), targets, weights, costs)
                descend(self._optimiser, loss, rate)
            yield (done + 1) / LESSONS_PER_ROUND

    def state(self) -> dict[str, Array]:
        return stored(self._tensors()) | {"edge_error": np.array(self._focus.error)}

    def restore(self, state: dict[str, Array]) -> None:
        self._distance.use_if_stored(state)
        load_into(self._tensors(), state)
        self._focus = Focus(float(state.get("edge_error", USUAL_ERROR)))

    def critic(self) -> Network:
        return self._network

    def _estimator(self) -> Estimator:
        """Where an environment runs its own episodes, its steps take the time, and not the estimates."""
        return self._network.frozen() if self._plant.system.placeable else self._network

    def _ahead(self, critic: Estimator) -> Ahead:
        trimmed = Trimmed(critic, self._margin.allows)
        return lambda reached: fallback_estimates(trimmed.estimate(reached), self._focus.threshold)[1]

    def _experience(self, rng: Rng) -> Experience:
        plant, critic = self._adversary.plant, self._estimator()
        if not plant.system.placeable:
            return EpisodeExperience(plant, self._margin, critic, rng)
        return PlacedExperience(plant, self._margin, critic, self._focus, batch_factor(self._network.device), rng)

    def _tensors(self) -> dict[str, torch.Tensor]:
        layers = {f"layer_{i}": layer for i, layer in enumerate(self._network.layers)}
        return layers | self._distance.tensors() | self._optimiser.tensors() | self._adversary.tensors()
