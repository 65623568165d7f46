"""The tabular learner's critic: estimates at the nodes of a grid, interpolated between them."""

from itertools import product

import numpy as np
from onnx import TensorProto

from shield.arrays import Array
from shield.sim.region import Region
from shield.trainers.critic import PASSING_BONUS, scores
from shield.trainers.graph_builder import GraphBuilder


class Grid:
    """Nodes that span a region. For numbered states, each state is a node."""

    def __init__(self, region: Region, shape: list[int]) -> None:
        self.region, self.shape, self.size = region, np.array(shape), int(np.prod(shape))
        self.spacing = np.ones(1) if region.discrete else (region.high - region.low) / (self.shape - 1)
        self.strides = self.size // np.cumprod(self.shape)
        self.corners = np.array(list(product([0] if region.discrete else [0, 1], repeat=len(shape))))
        self.last_cell = self.shape - 1 - self.corners[-1]

    def nodes(self) -> Array:
        return self.region.low + self.spacing * np.indices(tuple(self.shape)).reshape(len(self.shape), -1).T

    def locate(self, observations: Array) -> tuple[Array, Array]:
        """The nodes around each observation and their weights, both [B, corners]."""
        position = (observations - self.region.low) / self.spacing
        cell = np.clip(np.floor(position), 0, self.last_cell)
        within = (position - cell)[:, None]
        weights = np.where(self.corners, within, 1 - within).prod(axis=2)
        return (cell.astype(np.int64) @ self.strides)[:, None] + self.corners @ self.strides, weights


class Table:
    def __init__(self, grid: Grid, estimates: Array) -> None:
        """`estimates` are [nodes, actions, 2]."""
        self._grid, self._estimates = grid, estimates

    def estimate(self, observations: Array) -> Array:
        nodes, weights = self._grid.locate(observations)
        return np.einsum("bc,bcak->bak", weights, self._estimates[nodes])

    def add_to(self, graph: GraphBuilder, observations: str) -> tuple[str, str]:
        g, grid, region = graph, self._grid, self._grid.region
        position = g.grid_position(
            observations, region.low, grid.spacing, (grid.shape - 1) * region.observations.periodic
        )
        cell = g.clipped_index(position, grid.last_cell)
        middle = g.integers([1])
        first = g("ReduceSum", g("Mul", cell, g.integers(grid.strides)), middle)
        nodes = g("Add", first, g.integers(grid.corners @ grid.strides))

        within = g("Unsqueeze", g("Sub", position, g("Cast", cell, to=TensorProto.FLOAT)), middle)
        # `within` at a far corner, and 1 - `within` at a near one.
        factors = g("Add", g("Mul", within, g.constant(2 * grid.corners - 1)), g.constant(1 - grid.corners))
        weights = g("ReduceProd", factors, g.integers([2]))

        def read(table: Array) -> str:
            weighted = g("Mul", g("Gather", g.constant(table), nodes), weights)
            return g("ReduceSum", weighted, middle, keepdims=0)

        return read(self._estimates[..., 0]), read(scores(self._estimates) / PASSING_BONUS)
