"""Turning what callers pass into the arrays that the graph reads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shield.arrays import Array
from shield.errors import ShieldError

NO_ACTION = np.iinfo(np.int64).min
"""Stands for a proposal that is no whole number. The graph answers it with the fallback."""


def as_floats(values: ArrayLike, dtype: type[np.generic], what: str) -> Array:
    try:
        array = _unmasked(values)
        if array.dtype == dtype:
            return array
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got {array.dtype.name}")
        return _cast(array, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ShieldError(f"The {what} must be real numbers, in a regular array ({error}).") from error


@np.errstate(over="ignore")
def _cast(array: Array, dtype: type[np.generic]) -> Array:
    """A reading too large for the type becomes inf, which the graph refuses."""
    return array.astype(dtype)


def as_action_numbers(actions: ArrayLike) -> Array:
    """int64 of the same shape. A plain cast would turn 0.7 into the valid action 0."""
    array = _unmasked(actions)
    if array.dtype.kind in "ib":
        return array.astype(np.int64, copy=False)
    array = as_floats(array, np.float64, "actions")
    whole = (array == np.floor(array)) & (np.abs(array) < 2**53)
    return np.where(whole, array, NO_ACTION).astype(np.int64)


def _unmasked(values: Any) -> Array:
    """np.asarray would read the stale number behind a masked entry."""
    return np.asarray(values.astype(float).filled(np.nan) if hasattr(values, "filled") else values)
