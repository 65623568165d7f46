"""Train a shipped config, and watch its fallback after each round. Then score it, and calibrate it.

python benchmarks/learning_curves.py double-integrator|cartpole|lunar-lander [--seeds 100-109] [--set key=value]

The runs stay in runs/paper, where paper_plots.py finds them.
"""

import argparse
import json
import time
from pathlib import Path

from error_rates import error_rates
from ground_truth import accuracy

from shield import Shield
from shield.sim.config_file import load_config
from shield.sim.evaluation import evaluate, kept_safe_by_fallback, plant_for
from shield.sim.plant import Plant
from shield.trainers.export import export
from shield.trainers.run_folder import RunFolder
from shield.trainers.sweep.plan import read_seeds
from shield.trainers.training import Trainee, new_run

RUNS = Path(__file__).parent.parent / "runs" / "paper"
EVALUATION_SEED, EPISODES = 9000, 5000
WATCHED_EPISODES, WATCHED_STEPS = 1000, 300


def train_by_rounds(name, seed, settings, path):
    """Yields the trainee after each round, and the seconds of training so far. It trains as `shield train` does."""
    begun, (config, code), folder = time.perf_counter(), load_config(name, settings), RunFolder(path)
    plant = Plant(config, code)
    trainee, done, seconds = Trainee(new_run(plant, code, settings, seed), plant), 0, 0
    path.mkdir(parents=True, exist_ok=True)
    folder.begin(trainee.run, code, overwrite=True)
    while done < 1:
        done = trainee.train(folder, pause=lambda: True)
        seconds += time.perf_counter() - begun
        yield trainee, seconds
        begun = time.perf_counter()


def hostile_figures(guard, seed):
    found = evaluate(guard, plant_for(guard), episodes=EPISODES, seed=EVALUATION_SEED + seed)
    figures = found.shielded.model_dump(include={"episodes", "failures", "left_region"})
    return {"threshold": guard.threshold, **figures, "overridden_share": round(found.shielded.overridden_share, 3)}


def measure(name, seed, settings):
    path, violations = RUNS / f"{name}-{seed}", []
    for trainee, seconds in train_by_rounds(name, seed, settings, path):  # noqa: B007
        draft = trainee.uncalibrated()
        kept = kept_safe_by_fallback(draft, trainee.plant, WATCHED_EPISODES, WATCHED_STEPS, EVALUATION_SEED + seed)
        violations.append(round(1 - kept, 3))
    row = {"config": name, "settings": settings, "seed": seed, "train_seconds": round(seconds)}
    export(path, path / "shield.onnx", overwrite=True)
    guard = Shield.load(path / "shield.onnx")
    row |= hostile_figures(guard, seed)
    if name == "lunar-lander":
        row["starts_admitted"] = guard.manifest.claim.starts_admitted
        row["fallback_keeps"] = kept_safe_by_fallback(guard, plant_for(guard), EPISODES, 1000, EVALUATION_SEED + seed)
    else:
        row |= accuracy(guard, name) | error_rates(name, guard)
    return row | {"violations": violations}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--seeds", default="100-109")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for each in read_seeds(options.seeds):
        print(json.dumps(measure(options.name, each, options.set)), flush=True)
