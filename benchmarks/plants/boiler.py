"""A steam boiler: pascals and kelvin, and five seconds a step. Its furnace stays hot long after the fire drops."""

import numpy as np

DT = 5.0  # s
FIRING = np.array([0.0, 1.5e6, 3.0e6, 4.5e6])  # W


def step(state, action):
    pressure, furnace, fire = state.T  # Pa, K, W
    boiling_point = 373.15 * (pressure / 101_325) ** 0.085
    into_water = 9.0e3 * (furnace - boiling_point)
    drawn_as_steam = 2.0 * pressure
    rates = [(into_water - drawn_as_steam) / 600, (fire - into_water) / 2.5e6, (FIRING[action] - fire) / 40]
    return state + DT * np.stack(rates, axis=1)
