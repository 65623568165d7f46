"""Safety SAC and Safety REINFORCE. They learn one value in one way, and differ in how the fallback improves."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np
import torch

from shield.arrays import Array
from shield.manifest import Override
from shield.runtime import Shield
from shield.sim.config import LearnerConfig
from shield.sim.delay import facing
from shield.sim.hostile import Guard
from shield.sim.plant import Plant
from shield.sim.region import Region
from shield.sim.seeds import Rng
from shield.trainers.actor_critic import ActorCritic, noise_like, squash
from shield.trainers.adversary import TrainingAdversary
from shield.trainers.backup import FLOOR, Arrival, lambda_targets
from shield.trainers.critic import OUTLOOK_WEIGHT
from shield.trainers.descent import LESSONS_PER_ROUND, batches, descend, load_into, schedule, stored
from shield.trainers.device import batch_factor, open_device
from shield.trainers.env_region import find_region, open_region
from shield.trainers.experience import DOUBTS, Lesson, misread
from shield.trainers.failure_distance import FailureDistance
from shield.trainers.graph import draft_manifest, shield_file
from shield.trainers.loss import value_loss
from shield.trainers.margin import ScaledMargin
from shield.trainers.path_experience import ENV_PATH_STEPS, PathExperience, Stint
from shield.trainers.recipe import choose_recipe, with_final_gamma
from shield.trainers.soap import Soap
from shield.trainers.state_sampling import path_steps

_LESSONS_KEPT = 3
_STEPS_PER_LESSON = 32
_ACTOR_RATE = 0.6
_ENTROPY_PER_PART = -2.0
_REINFORCE_STEPS, _REINFORCE_UPDATES, _REINFORCE_RATE = 45, 16, 0.3
_TRUSTED_RATIOS = 0.8, 1.2


class PolicyLearner:
    def __init__(self, plant: Plant, margin: ScaledMargin, config: LearnerConfig, rng: Rng) -> None:
        device = open_device(config.device)
        self._networks = ActorCritic(plant, config.hidden, rng, device)
        self._distance = FailureDistance(plant, margin, rng)
        self._plant = plant if plant.system.placeable else plant.within(open_region(plant))
        self._margin, self._recipe = margin, choose_recipe(plant, batch_factor(device))
        self._config = with_final_gamma(config, self._recipe, plant.system.dt)
        self._optimisers = {"critic": Soap(self._networks.critic.layers), "actor": Soap(self._networks.actor.layers)}
        self._log_entropy_weight = torch.tensor(math.log(1e-2), device=device)
        self._adversary = TrainingAdversary(plant, margin, rng, device, self._plant)
        self._kept = {"visited": np.empty((0, len(plant.region.low)))}

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        if index == 0:
            self._distance.fit_if_needed(rng)
        networks, steps = self._networks, self._path_steps(rng)
        self._adversary.begin_round(lambda reached: networks.estimate(reached)[:, 0])
        experience = PathExperience(self._adversary.plant, self._margin, networks, self._recipe, steps, self._kept, rng)
        replayed = self._recipe.replayed // steps
        stints: deque[Stint] = deque(maxlen=LESSONS_PER_ROUND * bool(replayed))
        recent: deque[list[torch.Tensor]] = deque(maxlen=_LESSONS_KEPT)
        for done in range(LESSONS_PER_ROUND):
            gamma, rate = schedule(index * LESSONS_PER_ROUND + done, self._config)
            guard = self._guard(rng)
            stint, fresh = experience.gather(guard, gamma)
            if self._plant.disturbances:
                with experience.paused() as starts:
                    self._adversary.learn(starts, guard.fallback, rate, rng)
            again = [experience.lesson(stints[i], gamma) for i in rng.permutation(len(stints))[:replayed]]
            recent.append(self._as_tensors([fresh, *again, *self._doubts(fresh, rng)], rng))
            stints.append(stint)
            self._learn_from_stint(stint, gamma, rate * _ACTOR_RATE, rng)
            for features, targets, weights, actions in batches(recent, _STEPS_PER_LESSON, rng):
                surfaces = networks.surfaces(features)
                loss = value_loss(networks.on_surfaces(surfaces, actions), targets, weights, self._recipe.costs)
                descend(self._optimisers["critic"], loss, rate)
                self._learn_from_value(features, surfaces.detach(), weights[:, 0], rate * _ACTOR_RATE, rng)
            yield (done + 1) / LESSONS_PER_ROUND

    def visited(self) -> Array:
        """The least and the most of each value, [2, n], in all of training."""
        return self._kept["visited"]

    def state(self) -> dict[str, Array]:
        return stored(self._tensors()) | {f"kept_{name}": array for name, array in self._kept.items()}

    def restore(self, state: dict[str, Array]) -> None:
        self._distance.use_if_stored(state)
        load_into(self._tensors(), state)
        self._kept = {name.removeprefix("kept_"): array for name, array in state.items() if name.startswith("kept_")}

    def critic(self) -> ActorCritic:
        return self._networks

    def _path_steps(self, rng: Rng) -> int:
        return path_steps(self._plant, self._margin, rng) if self._plant.system.placeable else ENV_PATH_STEPS

    def _learn_from_stint(self, stint: Stint, gamma: float, rate: float, rng: Rng) -> None:
        pass

    def _learn_from_value(
        self, features: torch.Tensor, surfaces: torch.Tensor, weights: torch.Tensor, rate: float, rng: Rng
    ) -> None:
        pass

    def _guard(self, rng: Rng) -> Guard:
        """The shield as it would now be exported. Either replacement may be asked for later, so both are met here."""
        draft = draft_manifest(self._plant, rng.uniform(*self._recipe.thresholds))
        override = Override(mode="switch" if rng.random() < 0.3 else "nearest")
        data = shield_file(self._networks, None, draft.model_copy(update={"override": override}))
        return facing(self._plant, Shield(data))

    def _doubts(self, like: Lesson, rng: Rng) -> list[Lesson]:
        if self._plant.system.placeable or not len(self.visited()):
            return []
        space, shape = self._networks.space, (DOUBTS, like.weights.shape[1])
        points = Region(find_region(self._plant, self.visited())).sample(DOUBTS, rng)
        actions = space.to_unit(space.sample(math.prod(shape), rng)).reshape(*shape, -1)
        return [Lesson(points, np.full((*shape, 2), FLOOR), np.full(shape, self._recipe.doubt_weight), actions)]

    def _as_tensors(self, lessons: list[Lesson], rng: Rng) -> list[torch.Tensor]:
        observations, *rest = map(np.concatenate, zip(*lessons, strict=True))
        return [
            self._networks.critic.features(misread(self._plant, observations, rng)),
            *map(self._networks.critic.tensor, rest),
        ]

    def _tensors(self) -> dict[str, torch.Tensor]:
        tensors = (
            {"log_entropy_weight": self._log_entropy_weight} | self._distance.tensors() | self._adversary.tensors()
        )
        for name, optimiser in self._optimisers.items():
            tensors |= {f"{name}_layer_{i}": layer for i, layer in enumerate(optimiser.matrices)}
            tensors |= {f"{name}_{key}": tensor for key, tensor in optimiser.tensors().items()}
        return tensors

    def _with_entropy(self, gain: torch.Tensor, draw: torch.Tensor, log_spread: torch.Tensor) -> torch.Tensor:
        """The loss, [B]. The entropy's weight is steered so that the policy keeps exploring, at any scale of value."""
        # The Gaussian's entropy, and log(1 - tanh²) in a form that does not overflow.
        squashed = 2 * (math.log(2) - draw - torch.nn.functional.softplus(-2 * draw))
        entropy = (log_spread + squashed + 0.5 * math.log(2 * math.pi * math.e)).mean(dim=1)
        self._log_entropy_weight.add_(0.02 * (_ENTROPY_PER_PART - entropy.detach().mean()).clamp(-1, 1)).clamp_(-14, 0)
        return -gain - self._log_entropy_weight.exp() * entropy


class SacLearner(PolicyLearner):
    """The fallback climbs the learned value. Entropy stays out of the backup, since a shield's value is no reward."""

    def _learn_from_value(
        self, features: torch.Tensor, surfaces: torch.Tensor, weights: torch.Tensor, rate: float, rng: Rng
    ) -> None:
        mean, log_spread = self._networks.policy(features)
        draw = mean + log_spread.exp() * noise_like(mean, rng)
        value, outlook = self._networks.on_surfaces(surfaces, squash(draw)[:, None])[:, 0].unbind(dim=1)
        loss = self._with_entropy(weights * (value + OUTLOOK_WEIGHT * outlook), draw, log_spread)
        descend(self._optimisers["actor"], loss.mean(), rate)


class ReinforceLearner(PolicyLearner):
    """The fallback follows the returns of its own paths, G = (1 - γ) l + γ min(l, G'), less the value as a baseline."""

    def _path_steps(self, rng: Rng) -> int:
        return max(super()._path_steps(rng), _REINFORCE_STEPS)

    def _learn_from_stint(self, stint: Stint, gamma: float, rate: float, rng: Rng) -> None:
        networks, own = self._networks, stint.following
        observations, draws, reached = (part[:, own] for part in (stint.observations, stint.draws, stint.reached))
        steps, count, width = observations.shape
        ahead = networks.estimate(reached[:, :, 0].reshape(-1, width)).reshape(steps, count, 2)
        arrivals = Arrival(*(part[:, own, 0] for part in stint.arrivals))
        returns = lambda_targets(
            arrivals, ahead, stint.goes_on[:, own], gamma, 1.0, shaping=self._recipe.shaping
        ).reshape(-1, 2)
        excess = (returns - networks.estimate(observations.reshape(-1, width))[:, 0]) @ [1, OUTLOOK_WEIGHT]
        advantage = networks.actor.tensor(excess - excess.mean())
        features = networks.actor.features(observations.reshape(-1, width))
        drawn = networks.actor.tensor(draws.reshape(len(features), -1))
        with torch.no_grad():
            when_drawn = _log_density(drawn, *networks.policy(features))
        for rows in torch.from_numpy(rng.permutation(len(features))).to(features.device).chunk(_REINFORCE_UPDATES):
            mean, log_spread = networks.policy(features[rows])
            # At a ratio of 1, this has REINFORCE's gradient. Unchecked, the later steps flee bad draws without end.
            ratio = (_log_density(drawn[rows], mean, log_spread) - when_drawn[rows]).clamp(max=2).exp()
            gain = torch.minimum(advantage[rows] * ratio, advantage[rows] * ratio.clamp(*_TRUSTED_RATIOS))
            loss = self._with_entropy(gain, mean + log_spread.exp() * noise_like(mean, rng), log_spread)
            descend(self._optimisers["actor"], loss.mean(), rate * _REINFORCE_RATE)


def _log_density(draws: torch.Tensor, mean: torch.Tensor, log_spread: torch.Tensor) -> torch.Tensor:
    """Up to a constant, [B]."""
    return -(log_spread + 0.5 * ((draws - mean) / log_spread.exp()).square()).sum(dim=1)
