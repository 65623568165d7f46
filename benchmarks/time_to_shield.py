"""The cart-pole's coverage against the time spent on its value: ours, and hj-reachability's on a grid.

taskset -c 0 python benchmarks/time_to_shield.py [--seeds 100-109] [--rounds 4 8] [--grids 21:medium 31:medium]

Both are calibrated by the same code, to the default claim. Neither's time includes its imports, or calibration.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import hj_reachability as hj
import jax.numpy as jnp
import numpy as np
import torch  # noqa: F401  (so that no run is timed with this import)
from ground_truth import accuracy
from learning_curves import train_by_rounds
from scipy import ndimage

from shield import ShieldError
from shield.sim.builtin import cartpole
from shield.sim.config_file import load_config
from shield.sim.plant import Plant
from shield.trainers.calibration import Calibration
from shield.trainers.critic import CriticGuard
from shield.trainers.export import export
from shield.trainers.margin import magnify
from shield.trainers.sweep.plan import read_seeds
from shield.trainers.training import Trainee, new_run

DEFAULT_CLAIM = ["claim.failure_rate=0.001", "claim.clearance=0.1"]
SECONDS_AHEAD = 2.0


class CartPole(hj.ControlAndDisturbanceAffineDynamics):
    """The same equations in continuous time, with the force as a share of 10 N."""

    def __init__(self):
        super().__init__("max", "min", hj.sets.Box(-jnp.ones(1), jnp.ones(1)), hj.sets.Box(jnp.zeros(1), jnp.zeros(1)))

    def rates(self, state, force):
        _, velocity, angle, spin = state
        thrust = (force + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
        spin_rate = (9.8 * jnp.sin(angle) - jnp.cos(angle) * thrust) / (0.5 * (4 / 3 - jnp.cos(angle) ** 2 / 11))
        return jnp.array([velocity, thrust - 0.05 * spin_rate * jnp.cos(angle) / 1.1, spin, spin_rate])

    def open_loop_dynamics(self, state, time):
        return self.rates(state, 0)

    def control_jacobian(self, state, time):
        return (self.rates(state, 10) - self.rates(state, 0))[:, None]

    def disturbance_jacobian(self, state, time):
        return jnp.zeros((4, 1))


class GridValue:
    """The solution, read at each action's true next state. So unlike ours, it has the model at run time."""

    def __init__(self, trainee, nodes, order):
        self.region = region = trainee.plant.region
        grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(
            hj.sets.Box(region.low, region.high), (nodes,) * 4
        )
        margin = trainee.margin.distance(np.asarray(grid.states, float).reshape(-1, 4)).reshape(grid.shape)
        settings = hj.SolverSettings.with_accuracy(
            order, value_postprocessor=lambda t, value: jnp.minimum(value, margin)
        )
        solved = hj.step(settings, CartPole(), grid, 0.0, jnp.asarray(margin), -SECONDS_AHEAD, progress_bar=False)
        self.values, self.distance = np.asarray(solved), trainee.margin.distance

    def estimate(self, observations):
        reached = cartpole(observations.repeat(2, axis=0), np.tile([0, 1], len(observations)))
        position = (reached - self.region.low) / (self.region.high - self.region.low) * (len(self.values) - 1)
        value = ndimage.map_coordinates(self.values, position.T, order=1, mode="nearest")
        return magnify(np.minimum(value, self.distance(reached))).reshape(-1, 2, 1).repeat(2, axis=2)


def scored(make_guard):
    begun = time.perf_counter()
    try:
        guard, claim = make_guard()
    except ShieldError as error:
        return {"coverage": 0, "error": str(error).splitlines()[0]}
    row = {"calibration_seconds": round(time.perf_counter() - begun), "threshold": guard.threshold}
    row |= claim.model_dump(include={"episodes", "failures"}) | {"overridden_share": round(claim.overridden_share, 3)}
    return row | accuracy(guard, "cartpole")


def ours(rounds, seed):
    def exported():
        guard = export(path, path / "shield.onnx")
        return guard, guard.manifest.claim

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder)
        *_, (_, seconds) = train_by_rounds("cartpole", seed, [*DEFAULT_CLAIM, f"learner.rounds={rounds}"], path)
        return {"method": "shield", "rounds": rounds, "seed": seed, "seconds": round(seconds, 1)} | scored(exported)


def peer(nodes, order, seed):
    def calibrated():
        calibration = Calibration(trainee.plant, trainee.margin, config.claim, seed, lambda line: None)
        threshold, claim = calibration.run(lambda threshold: CriticGuard(value, trainee.plant, threshold))
        return CriticGuard(value, trainee.plant, threshold), claim

    config, code = load_config("cartpole", DEFAULT_CLAIM)
    plant = Plant(config, code)
    trainee, begun = Trainee(new_run(plant, code, [], seed), plant), time.perf_counter()
    value = GridValue(trainee, nodes, order)
    row = {
        "method": "hj-reachability",
        "nodes": nodes,
        "accuracy": order,
        "seconds": round(time.perf_counter() - begun, 1),
    }
    at_zero = accuracy(CriticGuard(value, trainee.plant, 0), "cartpole")["coverage"]
    return row | {"coverage_at_threshold_0": at_zero} | scored(calibrated)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="100-109")
    parser.add_argument("--rounds", nargs="*", type=int, default=[4, 8])
    parser.add_argument("--grids", nargs="*", default=["21:medium", "31:medium"])
    options = parser.parse_args()
    seeds = read_seeds(options.seeds)
    for given in options.grids:
        print(json.dumps(peer(int(given.split(":")[0]), given.split(":")[1], seeds[0])), flush=True)
    for count in options.rounds:
        for each in seeds:
            print(json.dumps(ours(count, each)), flush=True)
