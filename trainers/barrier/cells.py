"""How observations reach the barrier's table: a numbered state is a cell, and a Box is cut by a grid."""

import math

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.plant import Ending, Outcome, Plant
from shield.sim.seeds import Rng
from shield.trainers.barrier.table import END, UNKNOWN
from shield.trainers.graph_builder import GraphBuilder

MAX_PAIRS = 16_000_000


class Cells:
    def __init__(self, plant: Plant) -> None:
        self._plant, region, grid = plant, plant.region, plant.config.barrier.grid
        width = len(region.low)
        if region.discrete and grid is not None:
            raise ShieldError("barrier.grid: numbered states need no grid. Remove it.")
        if not region.discrete and len(grid or ()) != width:
            raise ShieldError(f"barrier.grid: give the number of cells along each of the {width} observations.")
        shape = grid or [region.observations.state_count()]
        self.count, self.actions = math.prod(shape), plant.choices.count
        if self.count * self.actions > MAX_PAIRS:
            raise ShieldError(
                f"A barrier of {self.count:,} cells and {self.actions} actions is past the limit of "
                f"{MAX_PAIRS:,} pairs. Give a coarser barrier.grid."
            )
        self._shape = np.array(shape)
        self._strides = self.count // np.cumprod(shape)
        self._low = region.low.astype(np.float32)
        self._size = np.float32(1) if region.discrete else ((region.high - region.low) / shape).astype(np.float32)

    def of(self, observations: Array) -> Array:
        """The cell of the nearest point of the region. In float32, so that the file finds the same one."""
        position = (self._plant.region.nearest(observations).astype(np.float32) - self._low) / self._size
        return np.clip(position.astype(np.int64), 0, self._shape - 1) @ self._strides

    def add_to(self, g: GraphBuilder, nearest: str) -> str:
        """`of`, in a graph."""
        region = self._plant.region
        position = g.grid_position(nearest, self._low, self._size, self._shape * region.observations.periodic)
        cell = g.clipped_index(position, self._shape - 1)
        return g("ReduceSum", g("Mul", cell, g.integers(self._strides)), g.integers([1]), keepdims=0)

    def sample(self, cells: Array, rng: Rng) -> Array:
        """A point anywhere in each cell of a grid."""
        corner = cells[:, None] // self._strides % self._shape
        return self._plant.region.nearest(self._low + (corner + rng.random(corner.shape)) * self._size)

    def reached(self, outcome: Outcome) -> Array:
        """The cell that each step led to, or END or UNKNOWN. A time-out ends nothing."""
        # With constraints, the value objects to these steps. If the barrier did too, rounding would spread it.
        beyond = END if self._plant.config.has_value() else UNKNOWN
        return np.select([outcome.unsafe(), outcome.ending == Ending.SAFE], [beyond, END], self.of(outcome.observation))
