"""A barrier as it goes into a file, and as the value's training sees it."""

import numpy as np

from shield.arrays import Array
from shield.manifest import BarrierClaim
from shield.trainers.barrier.cells import Cells
from shield.trainers.graph_builder import GraphBuilder


class FinishedBarrier:
    def __init__(self, cells: Cells, rank: Array, claim: BarrierClaim) -> None:
        """`rank` is [cells, actions]: the pair's need, plus a fraction that grows with its rate of damage."""
        self._cells, self._rank, self.claim = cells, rank.astype(np.float32), claim

    def allows(self, observations: Array, budget: int = 0) -> Array:
        """[B, actions]"""
        return self._rank[self._cells.of(observations)] < budget + 1

    def add_to(self, g: GraphBuilder, nearest: str, budget: str | None) -> tuple[str, str]:
        """Name whether each action is allowed, and its rank, both [B, actions]. `budget` is [B, 1]."""
        rank = g("Gather", g.constant(self._rank), self._cells.add_to(g, nearest))
        allowed = g("Less", rank, g.constant(self.claim.budget + 1))
        if budget is not None:
            allowed = g("And", allowed, g("Less", rank, g("Add", g("Floor", budget), g.constant(1))))
        return allowed, rank
