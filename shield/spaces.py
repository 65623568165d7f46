"""What a shield reads and what it may answer."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from shield.arrays import Array

# Further out, float32 no longer tells one angle from another to a thousandth of a radian.
MAX_TURNS = 1000


def describe_space(kind: str, count: int, start: int = 0) -> str:
    """Words that are equal exactly when two spaces are alike."""
    if kind == "box":
        return f"a Box of {count} values"
    return f"Discrete({count}, start={start})" if start else f"Discrete({count})"


class Record(BaseModel):
    """Stored data. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Observations(Record):
    """The trained region, in raw units. A discrete observation is one whole number in [low, high]."""

    kind: Literal["box", "discrete"]
    names: list[str]
    low: list[float]
    high: list[float]
    periodic: list[bool]
    """For a periodic value, [low, high] is one period."""

    def bounds(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)

    def state_count(self) -> int:
        """Of a discrete observation."""
        return int(self.high[0] - self.low[0]) + 1

    def describe(self) -> str:
        if self.kind == "box":
            return describe_space("box", len(self.names))
        return describe_space("discrete", self.state_count(), int(self.low[0]))

    def domain(self) -> tuple[Array, Array]:
        """The float32 bounds outside which nothing passes."""
        low, high = self.bounds()
        turns = np.where(self.periodic, MAX_TURNS * (high - low), 0.0)
        return (low - turns).astype(np.float32), (high + turns).astype(np.float32)


class Actions(Record):
    """Discrete actions, numbered from `start`."""

    kind: Literal["discrete"] = "discrete"
    names: list[str]
    start: int = 0

    @property
    def count(self) -> int:
        return len(self.names)

    def describe(self) -> str:
        return describe_space(self.kind, self.count, self.start)

    def numbers(self) -> Array:
        return np.arange(self.start, self.start + self.count)


class DeclaredBounds(Record):
    """The bounds of the Box that an environment declared. None is unbounded."""

    shape: tuple[int, ...]
    low: list[float | None]
    high: list[float | None]

    @classmethod
    def of(cls, low: Array, high: Array) -> "DeclaredBounds":
        def side(bounds: Array) -> list[float | None]:
            # Some environments write "unbounded" as the largest float32.
            return [x if abs(x) < 1e38 else None for x in bounds.astype(np.float32).ravel().tolist()]

        return cls(shape=low.shape, low=side(low), high=side(high))
