"""What an error in the deep learner's estimates costs."""

from typing import NamedTuple

import torch

from shield.trainers.backup import ROOMY

# Errors count by their square below this, and by their size above it.
_SMALL_ERROR = 0.02
_OPTIMISM_NEAR_EDGE = 2.0
_RANKING_WEIGHT = 3.0
_HEAD_WEIGHTS = torch.tensor([1.0, 0.3])


class Costs(NamedTuple):
    """Of guessing too high, where guessing too low costs 1. Near the edge, optimism is the danger."""

    optimism_with_room: float = 0.5
    """With room to spare the danger is pessimism, which each backup would add to until nothing is left."""
    leak: float = 15.0
    """For calling a doomed pair safe. Where the value jumps, this puts the network's ramp on the safe side."""


def value_loss(estimates: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, costs: Costs) -> torch.Tensor:
    """Estimates and targets are [B, actions, 2]. Weights are [B, actions], and 0 for an untried action."""
    tried = (weights > 0).float()[..., None]
    error = (estimates - targets) * tried
    optimism = torch.where(targets < ROOMY, _OPTIMISM_NEAR_EDGE, costs.optimism_with_room)
    misfit = _soft_abs(error) * torch.where(error > 0, optimism, 1.0)
    leak = costs.leak * estimates.relu() * (targets < 0)
    # One step changes the value little, so the differences between actions need a term of their own.
    misranking = _soft_abs(_RANKING_WEIGHT * (error - error.sum(1, keepdim=True) / tried.sum(1, keepdim=True)))
    return (((misfit + leak + misranking) @ _HEAD_WEIGHTS) * weights).mean()


def _soft_abs(error: torch.Tensor) -> torch.Tensor:
    return (error.square() + _SMALL_ERROR**2).sqrt()
