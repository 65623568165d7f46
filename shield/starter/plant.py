"""The plant: a cart on a rail 2 m long, with a motor that drives it either way. Replace it with yours."""

import numpy as np

DT = 0.02  # seconds for each step, as system.dt in plant.yaml


def step(state: np.ndarray, action: np.ndarray, *, mass: float = 2.0) -> np.ndarray:
    """The next states, for many states at once.

    `state` has a row for each, and a column for each name under system.state. `action` has each row's index
    into system.actions. Work on whole columns, as here, and never mix the rows.
    """
    position, speed = state.T
    force = 4.0 * (action - 1)  # N: 0 is left, 1 coasts, and 2 is right
    speed = speed + DT * (force - 0.5 * speed) / mass
    return np.stack([position + DT * speed, speed], axis=1)
