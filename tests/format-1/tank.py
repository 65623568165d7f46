"""A leaking tank, filled or drained by a pump that is slow to change its flow."""

import numpy as np

DT = 0.1  # s


def step(state, action):
    """state [B, 2]: level in m, inflow in m/s. action [B]: 0 closes, 1 holds, 2 opens."""
    level, inflow = state.T
    leak = 0.2 * np.sqrt(np.maximum(level, 0))
    return np.stack([level + DT * (inflow - leak), np.clip(inflow + DT * 0.5 * (action - 1), -1, 1)], axis=1)
