"""A cart-pole shield from 200,000 logged steps, judged in the real CartPole-v1; and the cost of loading logs.

python benchmarks/logs.py shield [SEED...]
python benchmarks/logs.py loading    (Linux only)
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
from shields import EVALUATION_SEED, shield

from shield import Shield
from shield.wrappers import ShieldWrapper

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from reckless import balance

STEPS, TEST_STEPS = 200_000, 100_000
CONFIG = """
system:
  logs: {files: log.csv, time: time, episode: episode}
  dt: 0.02
  state: {x: [-2.6, 2.6], x_dot: [-5, 5], theta: [-0.25, 0.25], theta_dot: [-4, 4]}
  actions: [left, right]
constraints: {x: [-2.4, 2.4], theta: [-0.20943951, 0.20943951]}
"""
LOADING = """
import sys, time, pathlib
from shield.sim.config_file import load_config
from shield.trainers.logs.system import LogSystem
peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
before, begun = peak(), time.perf_counter()
LogSystem(*load_config(sys.argv[1]))
print(round(time.perf_counter() - begun, 2), round(peak() - before))
"""


def logged(seed):
    """Each episode's controller aims somewhere along the track, and acts at random in some share of its steps."""
    env, rng, rows, episode = gymnasium.make("CartPole-v1"), np.random.default_rng(seed), [], 0
    env.reset(seed=seed)
    while len(rows) - episode < STEPS:
        aim, careless = rng.choice([0, 1]) * rng.uniform(-3, 3), rng.choice([0, 0.2, 0.4, 0.6, 0.8, 1])
        (observation, _), step, over = env.reset(), 0, False
        while not over:
            action = int(rng.integers(2) if rng.random() < careless else balance(observation - [aim, 0, 0, 0]))
            rows.append((episode, 0.02 * step, *observation.tolist(), action))
            observation, _, terminated, truncated, _ = env.step(action)
            step, over = step + 1, terminated or truncated
        rows.append((episode, 0.02 * step, *observation.tolist(), None))
        episode += 1
    return pl.DataFrame(rows, ["episode", "time", "x", "x_dot", "theta", "theta_dot", "action"], orient="row")


def drive(guard, controller, seed):
    env = gymnasium.make("CartPole-v1")
    env, failures, episodes, overrides = ShieldWrapper(env, guard) if guard else env, 0, 0, 0
    observation, _ = env.reset(seed=seed)
    for _ in range(TEST_STEPS):
        observation, _, terminated, truncated, info = env.step(int(controller(observation)))
        failures, overrides = failures + terminated, overrides + info.get("overridden", 0)
        if terminated or truncated:
            (observation, _), episodes = env.reset(), episodes + 1
    return {"steps": TEST_STEPS, "episodes": episodes, "failures": failures, "overridden_share": overrides / TEST_STEPS}


def measure_shield(seed, folder):
    logged(seed).write_csv(folder / "log.csv")
    row, file, rng = {"seed": seed}, folder / "shield.onnx", np.random.default_rng(EVALUATION_SEED + seed)
    for name, *arguments in (
        ("train", folder / "logs.yaml", "--out", folder / "run", "--seed", seed, "--overwrite"),
        ("export", folder / "run", "--out", file, "--overwrite"),
    ):
        row[f"{name}_seconds"], result = shield(name, *arguments)
        if result.returncode:
            return row | {"error": result.stderr[-2000:]}
    guard = Shield.load(file, allow_unmeasured=True)
    row |= {"threshold": guard.threshold, "held_out_passed": round(guard.manifest.unmeasured.passed_share, 3)}
    for name, in_loop, controller in (
        ("random, unshielded", None, lambda observation: rng.integers(2)),
        ("random", guard, lambda observation: rng.integers(2)),
        ("good", guard, balance),
    ):
        row[name] = drive(in_loop, controller, EVALUATION_SEED + seed)
    hostile = json.loads(shield("eval", file, "--config", "cartpole", "--seed", EVALUATION_SEED, "--json")[1].stdout)
    shown = {key: hostile["shielded"][key] for key in ("episodes", "failures", "overridden_share")}
    return row | {"hostile": shown, "starts_admitted": hostile["starts_admitted"]}


def measure_loading(folder):
    once = logged(0)
    for copies in (1, 10):
        table = pl.concat(once.with_columns(pl.col("episode") + copy * STEPS) for copy in range(copies))
        for kind, write in (("csv", table.write_csv), ("parquet", table.write_parquet)):
            # The kind of file is told from its content.
            write(folder / "log.csv")
            seconds, megabytes = subprocess.check_output([sys.executable, "-c", LOADING, folder / "logs.yaml"]).split()
            yield {"rows": len(table), "kind": kind, "seconds": float(seconds), "megabytes": int(megabytes)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "logs.yaml").write_text(CONFIG)
        seeds = list(map(int, sys.argv[2:])) or [100, 101, 102]
        for row in measure_loading(folder) if sys.argv[1] == "loading" else (measure_shield(s, folder) for s in seeds):
            print(json.dumps(row), flush=True)
