"""What an error in the deep learner's estimates costs."""

from typing import NamedTuple

import torch

from shield.trainers.backup import ROOMY
from shield.trainers.focus import Focus

_RANKING_WEIGHT = 3.0
_ERROR_FOR_EACH_COST, _LEAST_CAUTION, _MOST_CAUTION = 0.012, 2.4, 5.0
_HEAD_WEIGHTS = 1.0, 0.3


class Costs(NamedTuple):
    """Of guessing too high, where guessing too low costs 1. Near the edge, optimism is the danger."""

    optimism_near_edge: float = 2.0
    optimism_with_room: float = 0.5
    """With room to spare the danger is pessimism, which each backup would add to until nothing is left."""
    leak: float = 15.0
    """For calling a doomed pair safe. Where the value jumps, this puts the network's ramp on the safe side."""
    small_error: float = 0.02
    """Errors count by their square below this, and by their size above it."""


def costs_for(focus: Focus) -> Costs:
    """Where errors stay large, leaning to caution costs less coverage than the higher threshold that it saves.

    Where they get small, the value has no jumps to fear, and each error counts by its size.
    """
    usual, caution = Costs(), min(max(focus.error / _ERROR_FOR_EACH_COST, _LEAST_CAUTION), _MOST_CAUTION)
    return Costs(caution, caution / 5, usual.leak * focus.share**0.6, usual.small_error * focus.share**1.3)


def value_loss(estimates: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, costs: Costs) -> torch.Tensor:
    """Estimates and targets are [B, actions, 2]. Weights are [B, actions], and 0 for an untried action."""
    tried = (weights > 0).float()[..., None]
    error = (estimates - targets) * tried
    optimism = torch.where(targets < ROOMY, costs.optimism_near_edge, costs.optimism_with_room)
    misfit = _soft_abs(error, costs) * torch.where(error > 0, optimism, 1.0)
    leak = costs.leak * estimates.relu() * (targets < 0)
    # One step changes the value little, so the differences between actions need a term of their own.
    misranking = _soft_abs(_RANKING_WEIGHT * (error - error.sum(1, keepdim=True) / tried.sum(1, keepdim=True)), costs)
    return (((misfit + leak + misranking) @ estimates.new_tensor(_HEAD_WEIGHTS)) * weights).mean()


def _soft_abs(error: torch.Tensor, costs: Costs) -> torch.Tensor:
    return (error.square() + costs.small_error**2).sqrt()
