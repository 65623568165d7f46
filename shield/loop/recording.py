"""What the flight recorder keeps of each tick, and its file. docs/file-format.md specifies it."""

import os
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from shield.actions import Actions, ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.files import read_limited
from shield.spaces import Record

FORMAT_VERSION = 1
MAX_BYTES = 2**30


class Fault(IntEnum):
    """What went wrong around the shield in a tick."""

    NONE = 0
    CONTROLLER_ERROR = 1
    CONTROLLER_LATE = 2
    SENSOR_ERROR = 3
    SENSOR_MISSING = 4
    SENSOR_STALE = 5
    SHUTDOWN = 6


class Tick(NamedTuple):
    number: int
    """From 1."""
    time: float
    """When it was due, in seconds from the start."""
    lateness: float
    controller_time: float
    response_time: float
    """From when it was due until the actuator returned."""
    observation: Array
    proposed: Any
    applied: Any
    value: float
    reason: int
    fault: int
    memory: Array
    """As it went into the shield."""


class Header(Record):
    format_version: int = FORMAT_VERSION
    checksum: str
    """Of the shield that decided."""
    period: float
    observations: list[str]
    actions: Actions
    memory: list[str]

    def row_type(self) -> np.dtype[np.void]:
        action = "<f4" if isinstance(self.actions, ContinuousActions) else "<i8", self.actions.row
        kinds = "<i8", "<f8", "<f4", "<f4", "<f4", ("<f4", (len(self.observations),)), action, action, "<f4", "u1", "u1"
        return np.dtype(list(zip(Tick._fields, (*kinds, ("<f4", (len(self.memory),))), strict=True)))


class Recording(NamedTuple):
    header: Header
    ticks: Array
    """Oldest first, with a field for each of `Tick`'s."""

    @classmethod
    def of(cls, header: Header, ring: Array) -> "Recording":
        """Rows numbered 0 have not been written."""
        order = np.argsort(ring["number"], kind="stable")
        # As plain bytes, rows are copied without the GIL.
        rows = ring.view(np.uint8).reshape(-1, ring.itemsize)[order[ring["number"][order] > 0]]
        return cls(header, rows.reshape(-1).view(ring.dtype))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recording":
        first, _, rest = read_limited(Path(path), MAX_BYTES + 2**20).partition(b"\n")
        try:
            header = Header.model_validate_json(first)
        except ValidationError:
            raise ShieldError(f"{path} is not a flight recording, or it is damaged, or from a later release.") from None
        if header.format_version > FORMAT_VERSION:
            raise ShieldError(f"{path} has format version {header.format_version}. Upgrade controller-shield.")
        # A crash may have cut the last row short.
        kind = header.row_type()
        recording = cls.of(header, np.frombuffer(rest, kind, len(rest) // kind.itemsize))
        if (recording.ticks["fault"] > max(Fault)).any():
            raise ShieldError(f"{path} is damaged: its rows do not match its header.")
        return recording
