"""Pendulum-v1 in its own two states, for the ground truth. It shares no code with the built-in plant."""

import numpy as np


def step(state, action):
    angle, spin = state.T
    spin = np.clip(spin + 0.05 * (15 * np.sin(angle) + 3 * action[:, 0]), -8, 8)
    return np.stack([angle + 0.05 * spin, spin], axis=1)


def observe(state):
    return np.stack([np.cos(state[:, 0]), np.sin(state[:, 0]), state[:, 1]], axis=1)
