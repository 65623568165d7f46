"""A mine lift on a winch. Its load is not known, and the rope's drag varies."""

import numpy as np

DT = 0.1


def step(state, action, disturbance):
    (depth, speed), (load, drag) = state.T, disturbance.T
    speed = speed + DT * (9.81 - (action[:, 0] + drag * speed) / load)
    return np.stack([depth + DT * speed, speed], axis=1)
