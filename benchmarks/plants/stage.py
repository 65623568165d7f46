"""A voice-coil stage, in millimetres, that is controlled at 1 kHz."""

import numpy as np

DT = 0.001
MOST_ACCELERATION, DAMPING = 4000.0, 2.0


def step(state, action):
    position, speed = state.T
    speed = speed + DT * (MOST_ACCELERATION * (action - 1) - DAMPING * speed)
    return np.stack([position + DT * speed, speed], axis=1)
