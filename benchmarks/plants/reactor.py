"""A vessel whose reaction runs away with heat. The jacket that cools it lags, and the feed's own heat varies."""

import numpy as np

DT = 2.0


def step(state, action, disturbance):
    (vessel, jacket), feed = state.T, disturbance[:, 0]
    heating = 0.3 * np.exp((np.minimum(vessel, 390) - 350) / 25) + feed - 0.012 * (vessel - jacket)
    return state + DT * np.stack([heating, (np.array([285.0, 320.0, 360.0])[action] - jacket) / 60], axis=1)
