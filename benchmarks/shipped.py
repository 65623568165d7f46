"""The shipped shields against the hostile suite, against adversaries outside it, and with a good controller.

python benchmarks/shipped.py
"""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
from ground_truth import accuracy

from shield import Shield
from shield.sim.evaluation import evaluate, plant_for
from shield.sim.rollout import Tally, batch_sizes, roll_out
from shield.sim.starts import hostile_episodes
from shield.wrappers import ShieldWrapper

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from reckless import balance

SEED = 9000


def outsiders(plant, guard, count, rng):
    """Adversaries that neither training nor calibration has met. Unlike those, they may use the dynamics."""
    half_period = rng.integers(1, 60, count)
    target = np.zeros((count, len(plant.region.low)))
    target[:, 0] = rng.choice([-1, 1], count) * rng.uniform(2.3, 8, count)
    clock = iter(range(10**9))

    def two_ahead(rows, states):
        """The action after which the shield's best value is lowest."""
        after = [plant.system.next_states(states, np.full(len(states), action)) for action in (0, 1)]
        return np.argmin([guard.values(each).max(axis=1) for each in after], axis=0)

    def outward(rows, states):
        return (states[:, 0] > 0).astype(int)

    adversaries = {
        "square wave": lambda rows, states: next(clock) // half_period[rows] % 2,
        "two steps ahead": two_ahead,
        "outward": outward,
    }
    if plant.config.system.builtin == "cartpole":
        adversaries["linear, aimed off the track"] = lambda rows, states: balance(states - target[rows])
    return adversaries


def against_outsiders(plant, guard, episodes):
    rng, tallies = np.random.default_rng(SEED), {}
    for count in batch_sizes(plant, episodes):
        for name, adversary in outsiders(plant, guard, count, rng).items():
            starts, _ = hostile_episodes(plant, guard, count, rng)
            roll_out(plant, starts, adversary, guard, 1000, tallies.setdefault(name, Tally()))
    return {
        name: {"episodes": each.episodes, "failures": each.failures, "overridden_share": each.overridden_share}
        for name, each in tallies.items()
    }


def good_controller(guard, episodes):
    env = ShieldWrapper(gymnasium.make("CartPole-v1", max_episode_steps=1000), guard)
    steps = overrides = failures = 0
    for episode in range(episodes):
        observation, _ = env.reset(seed=SEED + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, info = env.step(balance(observation))
            steps, overrides, failures = steps + 1, overrides + info["overridden"], failures + terminated
    return {"steps": steps, "overrides": overrides, "failures": failures}


if __name__ == "__main__":
    for name in ("cartpole", "double-integrator"):
        guard = Shield.load(name)
        plant = plant_for(guard)
        suite = evaluate(guard, plant, episodes=100_000, seed=SEED).shielded
        row = {"shield": name, "checksum": guard.manifest.checksum, "threshold": guard.threshold}
        row["hostile"] = suite.model_dump(include={"episodes", "failures", "left_region", "overridden_share"})
        row["outsiders"] = against_outsiders(plant, guard, 10_000)
        if name == "cartpole":
            row["good_controller"] = good_controller(guard, 200)
        print(json.dumps(row | accuracy(guard, name)), flush=True)
