"""A gas pipeline's pressure, behind a compressor that takes minutes to change its flow. SI units, 10 s a step."""

import numpy as np


def step(state, action):
    inlet, outlet, flow = state.T
    through = 0.19 * np.sign(inlet - outlet) * np.sqrt(np.abs(inlet**2 - outlet**2) / 1.4e7)
    drawn = 120 * outlet / 6.8e6
    rates = [(flow - through) * 14, (through - drawn) * 9, (action[:, 0] - flow) / 400]
    return state + 10 * np.stack(rates, axis=1)
