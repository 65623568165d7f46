"""A pendulum with a delay and sensor noise: its own shield, beside the plain one.

shield train benchmarks/plants/pendulum-late.yaml --out runs/late --seed 100
shield export runs/late --out runs/late.onnx
python benchmarks/late.py runs/late.onnx
"""

import json
import sys
from pathlib import Path

import numpy as np
from ground_truth import GroundTruth
from plants.pendulum_angle import observe

from shield import Shield
from shield.sim.config_file import load_config
from shield.sim.delay import facing
from shield.sim.evaluation import evaluate, plant_for
from shield.sim.plant import Episodes, Plant
from shield.sim.rollout import Tally, roll_out

PLANTS, SEED, STARTS, GOOD_EPISODES = Path(__file__).parent / "plants", 9000, 4000, 200


def recoverable_states(delay):
    """Uniform among those that can be kept safe, with exact readings, after `delay` steps of no torque."""
    plant = Plant(*load_config(PLANTS / "pendulum-angle.yaml"))
    starts = states = np.random.default_rng(SEED).uniform(*plant.allowed_box(), (STARTS, 2))
    held = np.ones(STARTS, dtype=bool)
    for _ in range(delay):
        states = plant.system.next_states(states, np.zeros((STARTS, 1)))
        held &= plant.constraints.hold(states)
    return observe(starts[held][GroundTruth(plant).recoverable(states[held])])


def good(rows, readings):
    return -10 * readings[:, [1]] - 2.5 * readings[:, [2]]


if __name__ == "__main__":
    given = load_config(PLANTS / "pendulum-late.yaml")
    states = recoverable_states(given[0].system.delay)
    for name, episodes in ((sys.argv[1], 10_000), ("pendulum", 1000)):
        guard, rng = Shield.load(name), np.random.default_rng(SEED)
        plant, memory, calm = plant_for(guard, given), guard.initial_memory(len(states)), Tally()
        shielded = evaluate(guard, plant, episodes=episodes, seed=SEED).shielded
        upright = np.tile([1.0, 0, 0, 0, 0], (GOOD_EPISODES, 1))
        roll_out(plant, Episodes(plant, GOOD_EPISODES, rng, upright), good, facing(plant, guard), 1000, calm)
        admitted = ~guard.filter_batch(states, guard.fallback(states, memory), memory).overridden
        row = {"shield": Path(name).stem, "seed": guard.manifest.seed, "threshold": guard.threshold}
        row |= shielded.model_dump(include={"episodes", "failures", "overridden_share"})
        print(json.dumps(row | {"coverage": admitted.mean().round(4), "good": [calm.failures, calm.overridden_share]}))
