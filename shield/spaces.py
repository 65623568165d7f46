"""What a shield reads."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from shield.arrays import Array
from shield.errors import ShieldError
from shield.inputs import as_floats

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


class Part(Record):
    """One entry of a Dict observation."""

    key: str
    shape: tuple[int, ...]
    discrete: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def part_names(parts: list[Part]) -> list[str]:
    """One for each value: its key, and its index if the key has several."""
    return [part.key + f".{i}" * (part.size > 1) for part in parts for i in range(part.size)]


def describe_parts(parts: list[Part]) -> str:
    # Entries are found by key, so their order does not matter.
    return f"a Dict of {', '.join(sorted(f'{part.key} ({part.size})' for part in parts))}"


def concatenate_parts(
    given: Mapping[str, Any], parts: list[Part], dtype: type[np.generic], batch: bool = False
) -> Array:
    """A Dict observation as one row [n], or a Dict of batches as rows [B, n]."""
    if missing := [part.key for part in parts if part.key not in given]:
        raise ShieldError(f"The observation lacks {missing}; this shield reads {describe_parts(parts)}.")
    arrays = [as_floats(given[part.key], dtype, f"observation's '{part.key}'") for part in parts]
    rows = arrays[0].shape[:1] if batch else ()
    for part, array in zip(parts, arrays, strict=True):
        if array.shape not in ((*rows, *part.shape), (*rows, part.size), *[rows] * (part.size == 1)):
            raise ShieldError(f"Got '{part.key}' of shape {array.shape}; expected {(*rows, *part.shape)}.")
    return np.concatenate([array.reshape(*rows, part.size) for part, array in zip(parts, arrays, strict=True)], axis=-1)


class Observations(Record):
    """The trained region, in raw units. A discrete observation is one whole number in [low, high]."""

    kind: Literal["box", "discrete"]
    names: list[str]
    low: list[float]
    high: list[float]
    periodic: list[bool]
    """For a periodic value, [low, high] is one period."""
    parts: list[Part] = Field(default_factory=list)
    """Of a Dict, in the order in which they are concatenated."""

    def bounds(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)

    def state_count(self) -> int:
        """Of a discrete observation."""
        return int(self.high[0] - self.low[0]) + 1

    def describe(self) -> str:
        if self.parts:
            return describe_parts(self.parts)
        if self.kind == "box":
            return describe_space("box", len(self.names))
        return describe_space("discrete", self.state_count(), int(self.low[0]))

    def domain(self) -> tuple[Array, Array]:
        """The float32 bounds outside which nothing passes."""
        low, high = self.bounds()
        turns = np.where(self.periodic, MAX_TURNS * (high - low), 0.0)
        return (low - turns).astype(np.float32), (high + turns).astype(np.float32)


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
