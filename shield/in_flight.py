"""With a delay, the actions that are sent but not yet applied are part of the state. The oldest comes first."""

import numpy as np

from shield.actions import Actions, ContinuousActions
from shield.arrays import Array
from shield.spaces import Observations


def in_flight_names(actions: Actions, delay: int) -> list[str]:
    parts = actions.names if actions.row else ["action"]
    return [f"{part} in flight {step + 1}" for step in range(delay) for part in parts]


def in_flight_bounds(actions: Actions, delay: int) -> Array:
    """[2, delay × parts]"""
    if isinstance(actions, ContinuousActions):
        return np.tile([actions.low, actions.high], delay)
    first, last = actions.numbers()[[0, -1]].reshape(2, -1)
    # A part with one choice still needs a range, to be scaled by.
    return np.tile([first, np.maximum(last, first + 1)], delay).astype(float)


def with_in_flight(observations: Observations, actions: Actions, delay: int) -> Observations:
    (low, high), names = in_flight_bounds(actions, delay).tolist(), in_flight_names(actions, delay)
    more = {"names": names, "low": low, "high": high, "periodic": [False] * len(names)}
    return observations.model_copy(update={key: getattr(observations, key) + more[key] for key in more})


def first_values(observations: Observations, count: int) -> Observations:
    keys = "names", "low", "high", "periodic"
    return observations.model_copy(update={key: getattr(observations, key)[:count] for key in keys})
