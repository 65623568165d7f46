"""A plant's step, learned from its logs. The ordinary learners then train on it."""

import numpy as np
import torch

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.region import wrap
from shield.sim.seeds import Rng
from shield.trainers.descent import batches, descend
from shield.trainers.logs.steps import Steps
from shield.trainers.perceptron import CHUNK, Perceptron
from shield.trainers.soap import Soap

_HIDDEN = [64, 64, 64]
_UPDATES, _RATE, _MOST_STEPS = 2000, 6e-3, 2_000_000
# A step counts as terminating from these odds on, which the weight on endings has raised.
_LOG_ODDS_OF_ENDING = 0.0


class StepModel:
    def __init__(self, plant: Plant, steps: Steps) -> None:
        rng, space = np.random.default_rng(0), plant.actions
        steps = steps.at(rng.permutation(len(steps.action))[:_MOST_STEPS])
        change, region = steps.reached - steps.observation, plant.region
        periods = (region.high - region.low)[region.periodic]
        change[:, region.periodic] = wrap(change[:, region.periodic], -periods / 2, periods)
        self._space, self._spread = space, change[steps.has_next].std(axis=0) + 1e-9 * (region.high - region.low)
        self._mean = change[steps.has_next].mean(axis=0)
        inputs = len(space.names) if isinstance(space, ContinuousActions) else space.count
        self._network = network = Perceptron(plant, _HIDDEN, plant.width + 1, rng, extra_inputs=inputs)
        # Where the constraints explain a termination, they also foresee it better.
        ends = steps.terminated & plant.constraints.hold(steps.reached)
        self._may_end = bool(ends.any())
        # A few endings among many steps would otherwise be learned as none.
        rarity = torch.tensor(float(len(ends) / max(ends.sum(), 1)) ** 0.5)

        targets = (change - self._mean) / self._spread
        data = [self._features(steps.observation, steps.action), *map(network.tensor, (targets, steps.has_next, ends))]
        optimiser = Soap(network.layers)
        for done, (features, wanted, known, ending) in enumerate(batches([data], _UPDATES, rng)):
            output = network.forward(features)
            misfit = ((output[:, :-1] - wanted).square() + 1e-4).sqrt().mean(dim=1) * known
            surprise = torch.nn.functional.binary_cross_entropy_with_logits(output[:, -1], ending, pos_weight=rarity)
            descend(
                optimiser,
                misfit.mean() + surprise * self._may_end,
                _RATE * min(1, (done + 1) / 50) * (1 - done / _UPDATES),
            )
        sample = np.flatnonzero(steps.has_next)[:20_000]
        self._errors = targets[sample] - self._output(steps.observation[sample], steps.action[sample])[:, :-1]

    def __call__(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array]:
        """The next states, each with one of the model's own errors as noise, and whether the episodes terminate."""
        output = self._output(states, actions)
        change = output[:, :-1] + self._errors[rng.integers(len(self._errors), size=len(states))]
        return states + self._mean + self._spread * change, self._may_end & (output[:, -1] > _LOG_ODDS_OF_ENDING)

    @torch.inference_mode()
    def _output(self, states: Array, actions: Array) -> Array:
        return torch.cat([self._network.forward(part) for part in self._features(states, actions).split(CHUNK)]).numpy()

    def _features(self, states: Array, actions: Array) -> torch.Tensor:
        space = self._space
        acting = (
            space.to_unit(actions)
            if isinstance(space, ContinuousActions)
            else np.eye(space.count)[space.index(actions)]
        )
        return torch.cat([self._network.features(states), self._network.tensor(acting)], dim=1)
