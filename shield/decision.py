"""What a shield answers."""

from enum import IntEnum
from typing import Any, NamedTuple

from shield.arrays import Array


class Reason(IntEnum):
    """Why an action was replaced. Where several apply the highest wins; any but 0 means overridden."""

    PASSED = 0
    LOW_VALUE = 1
    BARRIER = 2
    UNRECOVERABLE = 3
    OUT_OF_DOMAIN = 4
    INVALID_ACTION = 5
    INVALID_OBSERVATION = 6


class Decision(NamedTuple):
    action: Any
    """The action to apply: an int if actions are discrete, and otherwise an array."""
    overridden: bool
    value: float
    """The safety value of the proposed action; -inf if it could not be judged."""
    reason: Reason
    memory: Array | None = None
    """To pass to the next call. None for a file that keeps no memory."""


class Decisions(NamedTuple):
    """The fields of `Decision`, each an array with one row for each observation."""

    action: Array
    overridden: Array
    value: Array
    reason: Array
    memory: Array | None = None
