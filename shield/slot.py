"""The memory for one decision, which a backend reads and writes in place. One call at a time may use it."""

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.manifest import Manifest

Layout = dict[str, tuple[str, tuple[int, ...]]]
"""For each tensor, its type as a code that both struct and numpy know, and the shape of one row."""


class Backend(Protocol):
    def run(self, inputs: dict[str, Array]) -> list[Array]:
        """The graph's outputs, in order, for a batch."""

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Callable[[], object]:
        """A call that runs the graph on these arrays of one row, for as long as the caller keeps them."""


def layouts(manifest: Manifest) -> tuple[Layout, Layout]:
    """Of the graph's inputs and outputs."""
    action = "f" if isinstance(manifest.actions, ContinuousActions) else "q", manifest.actions.row
    inputs: Layout = {"observation": ("f", (len(manifest.observations.names),)), "action": action}
    outputs: Layout = {"safe_action": action, "value": ("f", ()), "reason": ("i", ())}
    if manifest.memory:
        inputs["memory"] = outputs["next_memory"] = "f", (len(manifest.memory),)
    return inputs, outputs


class Slot:
    """struct copies a few numbers faster than numpy does, and refuses a wrong count, type or size as it goes."""

    __slots__ = ("action", "inputs", "next_memory", "read", "run", "write_action", "write_memory", "write_observation")

    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        taken, given = layouts(manifest)
        self.inputs = {name: np.zeros((1, *row), code) for name, (code, row) in taken.items()}
        self.write_observation, self.write_action, *memory = (
            partial(struct.Struct(f"{math.prod(row)}{code}").pack_into, array.data, 0)
            for (code, row), array in zip(taken.values(), self.inputs.values(), strict=True)
        )
        self.write_memory = memory[0] if memory else None

        record = np.zeros(1, np.dtype([(name, code, row) for name, (code, row) in given.items()], align=True))
        self.run = backend.bind(self.inputs, {name: record[name] for name in given})
        self.action = record["safe_action"].reshape(manifest.actions.shape)
        self.next_memory = record["next_memory"][0] if memory else None
        # The action if it is one number, then the value and the reason.
        head = f"{self.action.nbytes}s" if manifest.actions.row else "q"
        self.read: Callable[[], Any] = partial(struct.Struct(f"{head}fi").unpack_from, record.view(np.uint8).data)
