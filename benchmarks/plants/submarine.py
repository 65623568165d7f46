"""A small submarine that is a little heavy. Its planes bite only with speed. SI units and rpm, 0.5 s a step."""

import numpy as np


def step(state, action):
    _, pitch, pitch_rate, speed = state.T
    rpm, planes = action.T
    rates = [
        0.04 - speed * np.sin(pitch),
        pitch_rate,
        0.02 * speed**2 * planes - 0.12 * pitch_rate - 0.01 * np.sin(pitch),
        0.27 * (rpm / 1200) ** 2 - 0.03 * speed**2,
    ]
    return state + 0.5 * np.stack(rates, axis=1)
