"""A drone's height, under gusts and with a payload that is not known."""

import numpy as np

DT = 0.02


def step(state, action, disturbance):
    (height, climb), (gust, mass) = state.T, disturbance.T
    climb = climb + DT * ((action[:, 0] + gust) / mass - 9.81)
    return np.stack([height + DT * climb, climb], axis=1)
