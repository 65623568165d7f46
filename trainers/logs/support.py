"""Where the logs have been. Nothing passes anywhere else.

The logged states are split into cells, each around a centre. For each cell and action, what is supported is the part
of the cell within the bounding box, and the bounding ball, of the states at which that action was logged.
"""

from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.sim.plant import Plant
from shield.trainers.graph_builder import GraphBuilder

if TYPE_CHECKING:
    from shield.trainers.logs.steps import Steps

_STEPS_FOR_EACH_CELL, _MOST_CELLS = 300, 512
_LEAST_TRIES = 5
# A box around few points would refuse much of what is just like them.
_PADDING = 0.1
# Distances are shares of the logs' range.
_NEARBY, _DOUBT = 0.05, 0.1
_THINNING, _SAMPLE, _ROUNDS, _CHUNK = 32, 40_000, 8, 256


class Support:
    def __init__(self, plant: Plant, steps: "Steps") -> None:
        self._region, self._space = plant.region, plant.actions
        self._low = steps.observation.min(axis=0).astype(np.float32)
        self._low[plant.region.periodic] = plant.region.low[plant.region.periodic]
        self._scale = np.maximum(np.ptp(steps.observation, axis=0), 1e-3 * (plant.region.high - plant.region.low))
        points = self._points(steps.observation)
        self._place_centres(points, int(np.clip(len(points) // _STEPS_FOR_EACH_CELL, 1, _MOST_CELLS)))
        cells, extents = self._locate(points)
        space, count = plant.actions, len(self._centres)
        if isinstance(space, ContinuousActions):
            self._bounds = _padded_bounds(extents, cells, count)[:, :, None]
            self.action_bounds = self._shared_range(steps.action, points, cells).clip(space.low, space.high)
        else:
            pairs = cells * space.count + space.index(steps.action)
            self._bounds = _padded_bounds(extents, pairs, count * space.count).reshape(2, count, space.count, -1)
        # The ball has no inner side.
        self._bounds[0, ..., -1] = -1
        radii = self._bounds[1, ..., -1]
        self._open, self._reach = (
            (radii > 0) | (radii.max(axis=1, keepdims=True) < 0),
            radii.max(axis=1).clip(0) + _NEARBY,
        )

    def allows(self, observations: Array) -> Array:
        """[B, actions]; for continuous actions, [B, 1]."""
        return self._look_up(observations)[0]

    def doubt(self, observations: Array) -> Array:
        """A recovery may skirt the logs, but cannot rest on a long way through what they lack.

        It grows smoothly. With a cliff at the edge of the support, every value sinks.
        """
        cells, extents = self._locate(self._points(observations))
        return _DOUBT * np.maximum(extents[:, -1] - self._reach[cells], 0)

    def open_to_fallback(self, observations: Array) -> Array:
        """The actions that were tried anywhere in the cell, or all if none was."""
        return self._open[self._locate(self._points(observations))[0]]

    def clipped(self, observations: Array, actions: Array) -> Array:
        """The nearest continuous actions that are supported, where any is."""
        allowed, cells = self._look_up(observations)
        low, high = self.action_bounds[:, cells]
        return np.where(allowed, np.minimum(np.maximum(actions, low), high), actions)

    def add_to(self, g: GraphBuilder, nearest: str) -> tuple[str, str]:
        """Name what `allows` gives, and the cell [B]."""
        region, second = self._region, g.integers([1])
        periods = (region.high - region.low) / self._scale * region.observations.periodic
        point = g.grid_position(nearest, self._low, self._scale, periods)
        cell = g("ArgMax", g.linear(point, self._closeness), axis=1, keepdims=0)
        radius = g("ReduceL2", g("Sub", point, g("Gather", g.constant(self._centres), cell)), second)
        extents = g("Unsqueeze", g("Concat", point, radius, axis=1), second)
        low, high = (g("Gather", g.constant(side), cell) for side in self._bounds)
        within = g("And", g("GreaterOrEqual", extents, low), g("LessOrEqual", extents, high))
        least = g("ReduceMin", g("Cast", within, to=TensorProto.FLOAT), g.integers([2]), keepdims=0)
        return g("Greater", least, g.constant(0)), cell

    def add_closed(self, g: GraphBuilder, cell: str) -> str:
        """1 where `open_to_fallback` is false, and else 0."""
        return g("Gather", g.constant(~self._open), cell)

    def _look_up(self, observations: Array) -> tuple[Array, Array]:
        cells, extents = self._locate(self._points(observations))
        low, high = self._bounds.take(cells, axis=1)
        return np.logical_and.reduce((extents[:, None] >= low) & (extents[:, None] <= high), axis=2), cells

    def _points(self, observations: Array) -> Array:
        return (self._region.nearest(observations).astype(np.float32) - self._low) / self._scale.astype(np.float32)

    def _locate(self, points: Array) -> tuple[Array, Array]:
        """Each point's cell, and the point with its distance from the centre."""
        parts = np.array_split(np.insert(points, points.shape[1], 1, axis=1), 1 + len(points) // _CHUNK)
        cells = np.concatenate([(part @ self._closeness).argmax(axis=1) for part in parts])
        return cells, np.column_stack([points, np.linalg.norm(points - self._centres[cells], axis=1)])

    def _shared_range(self, actions: Array, points: Array, cells: Array) -> Array:
        """[2, cells, m]: the actions logged in every half of a cell, so that one side does not vouch for the other."""
        count = len(self._centres)
        low, high = _padded_bounds(actions, cells, count)
        for side in (points > self._centres[cells]).T:
            for half in (
                _padded_bounds(actions, cells + count * side, 2 * count).reshape(2, 2, count, -1).swapaxes(0, 1)
            ):
                enough = half[0] <= half[1]
                low, high = (
                    np.where(enough, np.maximum(low, half[0]), low),
                    np.where(enough, np.minimum(high, half[1]), high),
                )
        return np.stack([np.minimum(low, high), high])

    def _place_centres(self, points: Array, count: int) -> None:
        """k-means, on points thinned to an even density, so that cells are small where data are few as well."""
        rng = np.random.default_rng(0)
        some = rng.permutation(points)[: 10 * _SAMPLE]
        thinned = some[np.sort(np.unique((some * _THINNING).round(), axis=0, return_index=True)[1])][:_SAMPLE]
        centres = thinned[:count]
        for _ in range(_ROUNDS):
            self._centres = centres.astype(np.float32)
            self._closeness = np.vstack([2 * self._centres.T, -np.square(self._centres).sum(axis=1)])
            cells = self._locate(thinned)[0]
            sizes = np.bincount(cells)
            centres = (
                np.stack([np.bincount(cells, axis) for axis in thinned.T], axis=1)[sizes > 0] / sizes[sizes > 0, None]
            )


def _padded_bounds(values: Array, groups: Array, count: int) -> Array:
    """[2, groups, columns]. A group with too few tries gets bounds that nothing lies within."""
    low, high = np.full((count, values.shape[1]), np.inf), np.full((count, values.shape[1]), -np.inf)
    np.minimum.at(low, groups, values)
    np.maximum.at(high, groups, values)
    enough = (np.bincount(groups, minlength=count) >= _LEAST_TRIES)[:, None]
    low, high = np.where(enough, low, 1), np.where(enough, high, -1)
    padding = _PADDING * (high - low) + 1e-6
    # Never past all the data.
    sides = np.maximum(low - padding, values.min(axis=0) - 1e-6), np.minimum(high + padding, values.max(axis=0) + 1e-6)
    return np.where(enough, sides, np.array([1e9, -1e9])[:, None, None]).astype(np.float32)
