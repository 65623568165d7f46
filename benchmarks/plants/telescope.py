"""A space telescope turned by a reaction wheel: degrees and rpm, and one second a step.

It must not look within 35 degrees of the sun, and its wheel must not overspeed.
"""

import numpy as np

DT = 1.0  # s
SUN = 20.0  # degrees


def step(state, action):
    pointing, rate, wheel = state.T  # degrees, degrees/s, rpm
    torque = 0.05 * (action - 1) - 2e-6 * wheel  # N m on the wheel, less its friction
    gravity_gradient = 0.004 * np.sin(np.radians(2 * pointing))
    rates = [rate, np.degrees((gravity_gradient - torque) / 120), torque / 0.012 * 30 / np.pi]
    return state + DT * np.stack(rates, axis=1)


def margin(state):
    return np.cos(np.radians(35)) - np.cos(np.radians(state[:, 0] - SUN))
