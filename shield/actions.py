"""What a shield may answer. In a batch, discrete actions are [B], and the other kinds [B, m]."""

import math
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from shield.arrays import Array
from shield.inputs import NO_ACTION, as_action_numbers, as_floats
from shield.spaces import Record, describe_space

Rng: TypeAlias = "np.random.Generator"


class Choices(Record):
    """Finitely many actions. Learners know each by its index into `numbers()`."""

    invalid: ClassVar[float] = NO_ACTION
    names: list[str]

    def numbers(self) -> Array:
        raise NotImplementedError

    def index(self, actions: Array) -> Array:
        raise NotImplementedError

    @property
    def count(self) -> int:
        return len(self.numbers())

    def read(self, actions: ArrayLike) -> Array:
        return as_action_numbers(actions)

    def sample(self, count: int, rng: Rng) -> Array:
        return rng.choice(self.numbers(), count)

    def admissible(self, actions: Array) -> tuple[Array, Array]:
        """The actions as a plant with no shield takes them, and whether it can [B]."""
        numbers = self.numbers()
        within = (actions >= numbers[0]) & (actions <= numbers[-1])
        return actions, within.reshape(len(actions), -1).all(axis=1)

    def difference(self, first: Array, second: Array) -> Array:
        """[B], from 0 to 1: the share of an action's parts that differ."""
        return (first != second).reshape(len(first), -1).mean(axis=1)


class DiscreteActions(Choices):
    """`names` are those of the actions, which are numbered from `start`."""

    kind: Literal["discrete"] = "discrete"
    start: int = 0
    row: ClassVar[tuple[int, ...]] = ()
    shape: ClassVar[tuple[int, ...]] = ()

    def numbers(self) -> Array:
        return np.arange(self.start, self.start + len(self.names))

    def index(self, actions: Array) -> Array:
        return actions - self.start

    def describe(self) -> str:
        return describe_space(self.kind, self.count, self.start)

    def label(self, action: Any) -> str:
        return self.names[action - self.start]


class _Vector(Record):
    """`names` are those of an action's parts."""

    names: list[str]
    shape: tuple[int, ...]
    """Of one action, as the plant takes it."""

    @property
    def row(self) -> tuple[int, ...]:
        return (len(self.names),)

    def label(self, action: Any) -> str:
        if all(name.isdecimal() for name in self.names):
            return f"[{', '.join(f'{part:.6g}' for part in action)}]"
        return ", ".join(f"{name}={part:.6g}" for name, part in zip(self.names, action, strict=True))


class MultiDiscreteActions(_Vector, Choices):
    kind: Literal["multi-discrete"] = "multi-discrete"
    counts: list[int]
    starts: list[int]

    def numbers(self) -> Array:
        return np.indices(self.counts).reshape(len(self.counts), -1).T + self.starts

    def index(self, actions: Array) -> Array:
        return (actions - self.starts) @ self.strides()

    def strides(self) -> list[int]:
        return [math.prod(self.counts[part + 1 :]) for part in range(len(self.counts))]

    def describe(self) -> str:
        return f"MultiDiscrete({self.counts}, start={self.starts})"


class ContinuousActions(_Vector):
    kind: Literal["continuous"] = "continuous"
    low: list[float]
    high: list[float]
    invalid: ClassVar[float] = math.nan

    @classmethod
    def within(cls, names: list[str], low: Array, high: Array) -> "ContinuousActions":
        """The bounds are rounded inwards, so that a float32 action on one is within the plant's own."""

        def inwards(bound: Array, other: Array) -> list[float]:
            rounded = bound.astype(np.float32)
            outside = (rounded - bound) * (other - bound) < 0
            return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded).ravel().tolist()

        low, high = low.astype(float), high.astype(float)
        return cls(names=names, shape=low.shape, low=inwards(low, high), high=inwards(high, low))

    def scale(self) -> tuple[Array, Array]:
        """The centre, and half the range."""
        low, high = np.array(self.low), np.array(self.high)
        return (low + high) / 2, (high - low) / 2

    def to_unit(self, actions: Array) -> Array:
        """In units that put the bounds at ±1."""
        centre, half = self.scale()
        return (actions - centre) / half

    def from_unit(self, unit: Array) -> Array:
        centre, half = self.scale()
        return np.clip(centre + half * unit, self.low, self.high)

    def read(self, actions: ArrayLike) -> Array:
        return as_floats(actions, np.float32, "actions")

    def corners(self, count: int, rng: Rng) -> Array:
        return np.where(rng.random((count, *self.row)) < 0.5, self.low, self.high)

    def sample(self, count: int, rng: Rng) -> Array:
        """Half are uniform. The others are corners, which do the most harm."""
        uniform = rng.uniform(self.low, self.high, (count, *self.row))
        return np.where(rng.random((count, 1)) < 0.5, uniform, self.corners(count, rng))

    def admissible(self, actions: Array) -> tuple[Array, Array]:
        return np.clip(actions, self.low, self.high), np.logical_and.reduce(np.isfinite(actions), axis=1)

    def difference(self, first: Array, second: Array) -> Array:
        """[B], from 0 to 1: the mean distance between parts, as a share of their range. From NaN it is 1."""
        apart = np.abs(np.clip(first, self.low, self.high) - second) / (2 * self.scale()[1])
        return np.fmin(apart, 1).mean(axis=1)

    def describe(self) -> str:
        return "a Box of " + " by ".join(f"[{a:.6g}, {b:.6g}]" for a, b in zip(self.low, self.high, strict=True))


Actions = Annotated[DiscreteActions | MultiDiscreteActions | ContinuousActions, Field(discriminator="kind")]
