"""A steel ball under an electromagnet: millimetres, and half a millisecond a step. It is unstable."""

import numpy as np

DT = 0.0005  # s
VOLTS = np.array([0.0, 12.0, 24.0])


def step(state, action):
    gap, speed, current = state.T  # m below the magnet, m/s downwards, A
    pull = 6.5e-5 * (current / gap) ** 2 / 0.068
    return state + DT * np.stack([speed, 9.81 - pull, (VOLTS[action] - 11.0 * current) / 0.15], axis=1)
