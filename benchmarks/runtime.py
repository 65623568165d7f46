"""The median time of a decision through each interface, for each shipped shield and backend.

python benchmarks/runtime.py [NAME...]
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

from shield import Shield
from shield.wrappers import ShieldWrapper, VectorShieldWrapper

SHIPPED = sorted(path.stem for path in (Path(__file__).parent.parent / "policies").glob("*.onnx"))
STOCK = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
ROWS, COPIES, SECONDS = (1, 100, 10_000, 100_000), 64, 0.15


def microseconds(call):
    call()
    times, end = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        begun = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - begun))
    return round(np.median(times), 2)


def step_times(wrapper, make, guard):
    """With the wrapper, and of the environment alone."""

    def timed(env):
        env.reset(seed=0)
        env.action_space.seed(0)
        action = env.action_space.sample()
        return microseconds(lambda: env.step(action)[2] is True and env.reset())

    return timed(wrapper(make(), guard)), timed(make())


def measure(guard, env_id):
    rng, manifest = np.random.default_rng(0), guard.manifest
    low, high = manifest.observations.bounds()
    observations = rng.uniform(low, high, (max(ROWS), len(low)))
    observations = observations.round() if manifest.observations.kind == "discrete" else observations
    actions = manifest.actions.sample(max(ROWS), rng)
    seen, action = observations[0], actions[0] if manifest.actions.row else int(actions[0])
    wrapped, as_list = guard.wrap(lambda observation: action), seen.tolist()
    row = {
        "filter": microseconds(lambda: guard.filter(seen, action)),
        "filter, list": microseconds(lambda: guard.filter(as_list, action)),
        "wrap": microseconds(lambda: wrapped(seen)),
    }
    if env_id:
        row["ShieldWrapper"] = step_times(ShieldWrapper, lambda: gymnasium.make(env_id, **options(manifest)), guard)
        vector = lambda: gymnasium.make_vec(env_id, COPIES, **options(manifest))  # noqa: E731
        row[f"VectorShieldWrapper, {COPIES}"] = step_times(VectorShieldWrapper, vector, guard)
    for count in ROWS:
        row[f"filter_batch, {count}"] = microseconds(lambda n=count: guard.filter_batch(observations[:n], actions[:n]))
    return row


def options(manifest):
    return manifest.config["system"]["kwargs"]


if __name__ == "__main__":
    for name in sys.argv[1:] or SHIPPED:
        for backend in ("onnxruntime", "native"):
            guard = Shield.load(name, backend)
            env_id = STOCK.get(name) or guard.manifest.config["system"]["env"]
            print(json.dumps({"shield": name, "backend": backend} | measure(guard, env_id)), flush=True)
