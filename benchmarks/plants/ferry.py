"""A ferry that holds its lane in a channel, against five things that push it sideways."""

import numpy as np

DT = 0.2


def step(state, action, disturbance):
    (offset, drift), (wind, bearing, wash, current, thrust) = state.T, disturbance.T
    drift = drift + DT * (thrust * (action - 1) + wind * np.sin(bearing) + wash - 0.02 * drift)
    return np.stack([offset + DT * (drift + current), drift], axis=1)
