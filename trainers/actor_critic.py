"""The value and the fallback for continuous actions.

The value of an action is the least of a few surfaces over the actions, and a network draws those surfaces from
the observation alone. Each is quadratic at most. So one pass judges every action, the nearest one that passes is
found exactly, and there is no stray peak for a controller, or for the fallback's own training, to find.
"""

import numpy as np
import torch

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.descent import finite
from shield.trainers.graph_builder import GraphBuilder
from shield.trainers.perceptron import Perceptron

# tanh alone would never reach a bound, and at the edge of the safe set nothing less will do.
_STRETCH = 1.05
_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -4.0, 0.0
# One step changes a value little, so the terms that depend on the action start small, and learn in small steps.
_SLOPE = 0.1
# With more parts, the products of two are too many to learn, and the surfaces are planes.
_MOST_PARTS_WITH_PRODUCTS = 4


class ActorCritic:
    """Actions here are in units that put their bounds at ±1."""

    def __init__(self, plant: Plant, hidden: list[int], rng: Rng, device: torch.device) -> None:
        assert isinstance(plant.actions, ContinuousActions)
        self.space, parts = plant.actions, len(plant.actions.names)
        # Each term is the product of two of (the action's parts, and then 1).
        pairs = np.array(np.triu_indices(parts + 1))
        self._pairs = pairs if parts <= _MOST_PARTS_WITH_PRODUCTS else pairs[:, pairs[1] == parts]
        self._gains = np.where(self._pairs[0] == parts, 1, _SLOPE).astype(np.float32)
        self.count = 4 if parts <= 2 else 8
        self.critic = Perceptron(plant, hidden, len(self._gains) * 2 * self.count, rng, device)
        self.actor = Perceptron(plant, hidden[:3], 2 * parts, rng, device)
        self._terms = *torch.from_numpy(self._pairs).to(device), self.critic.tensor(self._gains)

    def surfaces(self, features: torch.Tensor) -> torch.Tensor:
        """[B, terms, 2 × surfaces]: the coefficients of the value's surfaces, and then of the outlook's."""
        return self.critic.forward(features).view(len(features), len(self._gains), -1)

    def on_surfaces(self, surfaces: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Value and outlook, [B, J, 2], of actions [B, J, m]."""
        factors, (first, second, gains) = torch.nn.functional.pad(actions, (0, 1), value=1.0), self._terms
        terms = factors.index_select(2, first) * factors.index_select(2, second) * gains
        return torch.bmm(terms, surfaces).view(*actions.shape[:2], 2, self.count).min(dim=-1).values

    def policy(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the log of the spread, each [B, m], of a Gaussian that `squash` turns into actions."""
        mean, spread = self.actor.forward(features).chunk(2, dim=1)
        return mean, _LEAST_LOG_SPREAD + (_MOST_LOG_SPREAD - _LEAST_LOG_SPREAD) * (spread + 1).sigmoid()

    @torch.inference_mode()
    def explore(self, observations: Array, rng: Rng) -> Array:
        """A draw from the policy's Gaussian."""
        mean, log_spread = self.policy(self.actor.features(observations))
        return finite(mean + log_spread.exp() * noise_like(mean, rng)).numpy(force=True)

    @torch.inference_mode()
    def estimate(
        self, observations: Array, actions: Array | None = None, noise: Array | None = None, read: Array | None = None
    ) -> Array:
        """Value and outlook, [B, 1 + J, 2], of the fallback with any `noise` [B, m], and then of actions [B, J, m].

        The fallback goes by what was `read`, if that is not the observations themselves.
        """
        features = self.critic.features(observations)
        judged = squash(self.policy(features if read is None else self.critic.features(read))[0]).clamp(-1, 1)[:, None]
        if noise is not None:
            judged = (judged + self.critic.tensor(noise[:, None])).clamp(-1, 1)
        if actions is not None:
            judged = torch.cat([judged, self.critic.tensor(actions)], dim=1)
        return finite(self.on_surfaces(self.surfaces(features), judged)).numpy(force=True)

    def add_fallback(self, g: GraphBuilder, observations: str) -> str:
        """[B, m], and maybe a little past the bounds."""
        mean = np.split(self.actor.last_layer(), 2, axis=1)[0]
        return g("Mul", g("Tanh", g.linear(self.actor.add_hidden_layers(g, observations), mean)), g.constant(_STRETCH))

    def add_heights(self, g: GraphBuilder, observations: str, ends: str, mixes: Array) -> str:
        """The height of each of the value's surfaces, [B, J, surfaces], at mixes [J, 2] of two actions [B, 2 m]."""
        head = self.critic.last_layer().reshape(-1, len(self._gains), 2, self.count)[:, :, 0] * self._gains[:, None]
        flat = g.linear(self.critic.add_hidden_layers(g, observations), head.reshape(len(head), -1))
        # Flat matrices pick each term's factors. A stack of small ones would cost a call for each row.
        picks = (np.eye(len(self.space.names) + 1)[:, which] for which in self._pairs)
        factors = [np.vstack([np.kron(mixes.T, each[:-1]), np.tile(each[-1], len(mixes))]) for each in picks]
        terms = g("Mul", *(g.linear(ends, each) for each in factors))
        by_mix = g("Reshape", terms, g.integers([-1, len(mixes), len(self._gains)]))
        return g("MatMul", by_mix, g("Reshape", flat, g.integers([-1, *head.shape[1:]])))


def squash(draw: torch.Tensor) -> torch.Tensor:
    """An action, which may be a little past its bounds."""
    return _STRETCH * draw.tanh()


def as_action(draw: Array) -> Array:
    return squash(torch.from_numpy(draw)).clamp(-1, 1).numpy()


def noise_like(tensor: torch.Tensor, rng: Rng) -> torch.Tensor:
    return torch.from_numpy(rng.standard_normal(tensor.shape, dtype=np.float32)).to(tensor.device)
