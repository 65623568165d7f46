"""How often the sign of a file's largest value is wrong, on the boxes of Fisac et al. (2019).

python benchmarks/error_rates.py      scores the shipped files
"""

import json

import numpy as np
from ground_truth import recoverable_starts

from shield import Shield

DT, SEED = 0.01, 7001
DOUBLE_INTEGRATOR_STATES, CARTPOLE_STATES = 2_000_000, 50_000


def exactly_safe(states):
    """The double integrator in steps of DT: it moves at v, v - DT, ... for as long as that is towards the wall."""
    x, v = states.T
    steps = np.ceil(np.abs(v) / DT)
    stop = x + np.sign(v) * DT * steps * (np.abs(v) - DT * (steps - 1) / 2)
    return (np.abs(x) <= 1) & (np.abs(stop) <= 1)


def within_parabolas(states):
    x, v = states.T
    return (np.abs(x) <= 1) & (np.abs(x + v * np.abs(v) / 2) <= 1)


def wrong(called_safe, safe, prefix=""):
    """As shares of all the states."""
    return {f"{prefix}false_safe": (called_safe & ~safe).mean(), f"{prefix}false_unsafe": (~called_safe & safe).mean()}


def error_rates(name, guard):
    def called_safe(states):
        return guard.values(states).max(axis=1) >= 0

    if name == "cartpole":
        states, safe = recoverable_starts(name, CARTPOLE_STATES, SEED)
        return wrong(called_safe(states), safe)
    states = np.random.default_rng(SEED).uniform([-1, -4], [1, 4], (DOUBLE_INTEGRATOR_STATES, 2))
    called = called_safe(states)
    return wrong(called, exactly_safe(states)) | wrong(called, within_parabolas(states), "continuous_")


if __name__ == "__main__":
    for each in ("double-integrator", "cartpole"):
        shield = Shield.load(each)
        print(json.dumps({"shield": each, "checksum": shield.manifest.checksum} | error_rates(each, shield)))
