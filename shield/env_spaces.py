"""Gymnasium's spaces, in a shield's terms."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from shield.actions import Actions, ContinuousActions, DiscreteActions, MultiDiscreteActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.spaces import DeclaredBounds, Part, describe_parts, describe_space


def read_actions(space: Space[Any]) -> Actions:
    """Named by number. The error, if any, goes on a sentence about the environment."""
    if isinstance(space, spaces.Discrete):
        numbers = range(space.start, space.start + space.n)
        return DiscreteActions(names=[str(number) for number in numbers], start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return MultiDiscreteActions(names=_indices(len(counts)), shape=space.shape, counts=counts, starts=starts)
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.low.dtype, np.floating) or not space.low.size:
        raise ShieldError(f"acts in {space}. Supported: Discrete, MultiDiscrete, and a bounded Box of floats.")
    if not (np.maximum(np.abs(space.low), np.abs(space.high)).astype(float) < 1e30).all():
        raise ShieldError(
            f"acts in {space}, which is unbounded. A shield has to know every action that may be proposed: "
            "give the Box the actuators' real limits."
        )
    return ContinuousActions.within(_indices(space.low.size), space.low, space.high)


def read_parts(space: Space[Any]) -> list[Part]:
    """The entries of a Dict of Box and Discrete spaces, in its order. None for any other space."""
    if not isinstance(space, spaces.Dict) or not all(
        isinstance(key, str) and isinstance(part, spaces.Box | spaces.Discrete) for key, part in space.items()
    ):
        return []
    return [
        Part(key=key, shape=part.shape or (), discrete=isinstance(part, spaces.Discrete)) for key, part in space.items()
    ]


def read_bounds(space: Space[Any]) -> DeclaredBounds | None:
    """Of a Box, or of a Dict as one row. None for any other space."""
    if isinstance(space, spaces.Box):
        return DeclaredBounds.of(space.low, space.high)
    if not isinstance(space, spaces.Dict) or not read_parts(space):
        return None
    return DeclaredBounds.of(*np.concatenate([_sides(part) for part in space.values()], axis=1))


def describe_observations(space: Space[Any]) -> str:
    if isinstance(space, spaces.Discrete):
        return describe_space("discrete", int(space.n), int(space.start))
    if parts := read_parts(space):
        return describe_parts(parts)
    return describe_space("box", space.low.size) if isinstance(space, spaces.Box) else str(space)


def describe_actions(space: Space[Any]) -> str:
    try:
        return read_actions(space).describe()
    except ShieldError:
        return str(space)


def _sides(part: Any) -> Array:
    if isinstance(part, spaces.Discrete):
        return np.array([[part.start], [part.start + part.n - 1]])
    return np.stack([part.low.ravel(), part.high.ravel()])


def _indices(count: int) -> list[str]:
    return [str(index) for index in range(count)]
