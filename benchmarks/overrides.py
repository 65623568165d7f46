"""The shipped pendulum, and then each override mode calibrated to the default claim, under the same controllers.

make shield-pendulum
python benchmarks/overrides.py runs/pendulum
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from ground_truth import accuracy, reference

from shield import Shield
from shield.sim.evaluation import evaluate, plant_for
from shield.trainers.export import export

SEED = 9000
TRUTH = str(Path(__file__).parent / "plants" / "pendulum-angle.yaml")
CLAIM = ["claim.failure_rate=0.001"]
VARIANTS = {
    "switch": ["override.mode=switch"],
    "nearest": ["override.mode=nearest"],
    "smooth": ["override.mode=smooth"],
    "switch, hold 20": ["override.mode=switch", "override.hold_steps=20"],
    "nearest, hold 20": ["override.mode=nearest", "override.hold_steps=20"],
}


def balance(observations):
    return (-10 * np.arctan2(observations[:, 1], observations[:, 0]) - 2 * observations[:, 2]).clip(-2, 2)


def glitching(observations):
    """Balances well, but one torque in five is random."""
    count = len(observations)
    return np.where(np.random.rand(count) < 0.2, np.random.uniform(-2, 2, count), balance(observations))


def noisy(observations):
    return balance(observations) + np.random.normal(0, 1, len(observations))


def measure(name, guard):
    controllers = {"hostile": "hostile", "random": "random"}
    controllers |= {each.__name__: f"{__file__}:{each.__name__}" for each in (noisy, glitching, balance)}
    row = {"override": name, "threshold": guard.threshold} | accuracy(guard, TRUTH)
    for label, controller in controllers.items():
        episodes = 10_000 if label == "hostile" else 500
        measured = evaluate(guard, plant_for(guard), controller, episodes, seed=SEED).shielded
        wanted = {"episodes", "failures", "overridden_share", "mean_correction", "mean_override", "switches"}
        row[label] = measured.model_dump(include=wanted)
    return row


def on_the_same_inputs(guard):
    """The mean size of an override, by this file's mode and by the fallback, at admitted states of the ground truth."""
    states, space = reference(TRUTH)[0].repeat(50, axis=0), guard.manifest.actions
    actions, fallback = np.random.default_rng(SEED).uniform(-2, 2, (len(states), 1)), guard.fallback(states)
    decisions = guard.filter_batch(states, actions)
    counted = decisions.overridden & ~guard.filter_batch(states, fallback).overridden
    applied = {guard.manifest.override.mode: decisions.action, "switch": fallback}
    return {"same_inputs": {mode: space.difference(actions, each)[counted].mean() for mode, each in applied.items()}}


if __name__ == "__main__":
    shipped = Shield.load("pendulum")
    print(json.dumps(measure("shipped", shipped) | on_the_same_inputs(shipped)), flush=True)
    for name, settings in VARIANTS.items():
        with tempfile.TemporaryDirectory() as folder:
            guard = export(Path(sys.argv[1]), Path(folder) / "shield.onnx", CLAIM + settings)
        print(json.dumps(measure(name, guard)), flush=True)
