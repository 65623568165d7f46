"""Shields for plants with disturbances, each beside one that was trained without them.

python benchmarks/robust.py CONFIG... [--seeds 100] [--no-plain]

The robust safe set comes from a fine grid that shares no code with the learners. It suits two states.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from ground_truth import kept_on_disk
from scipy import sparse
from shields import EVALUATION_SEED, shield

from shield import Shield
from shield.sim.config_file import load_config
from shield.sim.plant import Plant

NODES, SWEEPS, STATES, SEED, EPISODES = 301, 400, 20_000, 7000, 5000


def margin(plant, states):
    limits = plant.constraints
    return (np.minimum(states - limits.low, limits.high - states) / (plant.region.high - plant.region.low)).min(axis=1)


def interpolation(plant, states):
    """The matrix that reads a grid's values at `states`, and how far outside the region each lies."""
    position = (states - plant.region.low) / (plant.region.high - plant.region.low) * (NODES - 1)
    inside = position.clip(0, NODES - 1 - 1e-9)
    corners = inside.astype(int)[:, None] + np.array(list(product((0, 1), repeat=states.shape[1])))
    weights = (1 - np.abs(inside[:, None] - corners)).prod(axis=2)
    columns = np.ravel_multi_index(corners.reshape(-1, states.shape[1]).T, (NODES,) * states.shape[1])
    rows = np.arange(0, weights.size + 1, weights.shape[1])
    shape = len(states), NODES ** states.shape[1]
    return sparse.csr_array((weights.ravel(), columns, rows), shape), np.abs(position - inside).sum(axis=1) / NODES


@kept_on_disk
def robust_reference(config):
    """States that meet the constraints, an action for each, whether that is safe, and whether any is."""
    plant, rng = Plant(*load_config(config)), np.random.default_rng(SEED)
    space, bounds, width = plant.actions, plant.disturbances, len(plant.region.low)
    levels = np.linspace(bounds.low, bounds.high, 5).T
    pushes = np.array(list(product(*levels)))
    # Only the pushes that lead furthest, in some direction and from some state, can be the worst.
    probes, tried = plant.region.sample(200, rng), space.sample(200, rng)
    spread = np.stack([plant.system.next_states(probes, tried, np.tile(push, (200, 1))) for push in pushes])
    furthest = np.einsum("psn,sn->ps", spread, rng.choice([-1, 1], (200, width)) / np.ptp(probes, axis=0))
    pushes = pushes[np.unique(furthest.argmax(axis=0))]
    moves = list(product(*np.linspace(space.low, space.high, 3).T)) if space.row else space.numbers()

    def reached(states, actions):
        after = [plant.system.next_states(states, actions, np.tile(push, (len(states), 1))) for push in pushes]
        return [interpolation(plant, each) for each in after]

    def worst(reads):
        return np.min([matrix @ value - outside for matrix, outside in reads], axis=0)

    nodes = np.indices((NODES,) * width).reshape(width, -1).T / (NODES - 1)
    nodes = plant.region.low + nodes * (plant.region.high - plant.region.low)
    options = [reached(nodes, np.array([move] * len(nodes))) for move in moves]
    value = limit = margin(plant, nodes)
    for _ in range(SWEEPS):
        value = np.minimum(limit, np.max([worst(reads) for reads in options], axis=0))
    states = rng.uniform(*plant.system.start_box, (STATES, width))
    states = states[plant.constraints.hold(states)]
    count = len(states)
    actions = rng.uniform(space.low, space.high, (count, *space.row)) if space.row else space.sample(count, rng)
    return states, actions, worst(reached(states, actions)) >= 0, interpolation(plant, states)[0] @ value >= 0


def measure(config, seed, plain, folder):
    run, file = folder / "run", folder / "shield.onnx"
    bounds = load_config(config)[0].system.disturbances
    calm = json.dumps({name: [sum(pair) / 2] * 2 for name, pair in bounds.items()})
    row = {"config": Path(config).stem, "seed": seed, "trained": "without" if plain else "with"}
    for name, *arguments in (
        ("train", config, "--out", run, "--seed", seed, *[f"--set=system.disturbances={calm}"] * plain),
        ("export", run, "--out", file),
    ):
        row[f"{name}_seconds"], result = shield(name, *arguments)
        if result.returncode:
            return row | {"error": result.stderr[result.stderr.find("Error") :]}
    guard, (states, actions, safe, recoverable) = Shield.load(file), robust_reference(config)
    check = ["--config", config, "--episodes", EPISODES // (5 if plain else 1), "--seed", EVALUATION_SEED + seed]
    shielded = json.loads(shield("eval", file, *check, "--json")[1].stdout)["shielded"]
    passes, admitted = (~guard.filter_batch(states, each).overridden for each in (actions, guard.fallback(states)))
    return (
        row
        | {"threshold": guard.threshold}
        | {key: shielded[key] for key in ("episodes", "failures", "overridden_share")}
        | {"recoverable": recoverable.mean().round(4), "coverage": admitted[recoverable].mean().round(4)}
        | {"permissiveness": passes[safe].mean().round(4), "unsafe_pairs_passed": int(passes[~safe].sum())}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100])
    parser.add_argument("--no-plain", action="store_true")
    options = parser.parse_args()
    for config, seed, plain in product(options.configs, options.seeds, [False, True][: 2 - options.no_plain]):
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(config, seed, plain, Path(folder))), flush=True)
