"""The rollout check on the cart-pole, beside the threshold alone: failures, coverage and latency.

python benchmarks/rollout.py [STEPS...]
"""

import json
import sys
import time

import numpy as np
from ground_truth import accuracy

from shield import Shield
from shield.sim.builtin import cartpole
from shield.sim.evaluation import evaluate, plant_for

SEED, EPISODES, TIMED_EPISODES, TIMED_STEPS = 9000, 5300, 10, 300


def microseconds(guard):
    """In a loop under a controller that holds random actions, which keeps the plant near the edge."""
    rng, times = np.random.default_rng(SEED), []
    for _ in range(TIMED_EPISODES):
        state = rng.uniform(-0.05, 0.05, (1, 4))
        for action in (np.cumsum(rng.random(TIMED_STEPS) < 0.05) % 2).tolist():
            begun = time.perf_counter()
            decision = guard.filter(state[0], action)
            times.append(1e6 * (time.perf_counter() - begun))
            state = cartpole(state, np.array([decision.action]))
    return np.quantile(times, [0.5, 0.99]).round().tolist()


if __name__ == "__main__":
    alone = Shield.load("cartpole")
    for steps in [None, *(map(int, sys.argv[1:]) if sys.argv[1:] else [50])]:
        guard = alone if steps is None else alone.with_rollout(cartpole, steps)
        shielded = evaluate(guard, plant_for(alone), episodes=EPISODES, seed=SEED).shielded
        row = {"steps": steps} | shielded.model_dump(include={"episodes", "failures", "overridden_share"})
        print(json.dumps(row | accuracy(guard, "cartpole") | {"us_median_p99": microseconds(guard)}), flush=True)
