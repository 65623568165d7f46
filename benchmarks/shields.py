"""Train and export configs through the commands, and score each shield on seeds that it has not met.

python benchmarks/shields.py CONFIG... [--seeds 100 101 102] [--truth CONFIG] [--set key=value]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ground_truth import accuracy

from shield import Shield

EVALUATION_SEED = 9000


def shield(*arguments):
    """Seconds taken, and the result."""
    begun = time.perf_counter()
    result = subprocess.run([sys.executable, "-m", "shield", *map(str, arguments)], capture_output=True, text=True)
    return round(time.perf_counter() - begun), result


def measure(config, seed, options, folder):
    run, file = folder / "run", folder / "shield.onnx"
    row = {"config": Path(config).stem, "settings": options.set, "seed": seed}
    settings = [f"--set={each}" for each in options.set]
    for name, *arguments in (
        ("train", config, "--out", run, "--seed", seed, *settings),
        ("export", run, "--out", file),
    ):
        row[f"{name}_seconds"], result = shield(name, *arguments)
        if result.returncode:
            return row | {"error": result.stderr[result.stderr.find("Error") :]}
    guard = Shield.load(file)
    check = ["--config", config, "--episodes", options.episodes, "--seed", EVALUATION_SEED + seed, "--json"]
    shielded = json.loads(shield("eval", file, *check)[1].stdout)["shielded"]
    return (
        row
        | {"threshold": guard.threshold, "attempt": guard.manifest.claim.attempt}
        | {key: shielded[key] for key in ("episodes", "failures", "left_region", "overridden_share")}
        | accuracy(guard, options.truth or config)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--truth", help="a config of the same plant as a step function, for an environment")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for config in options.configs:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps(measure(config, seed, options, Path(folder))), flush=True)
