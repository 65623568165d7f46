"""The time of a decision through each interface, and the time and memory to the first one.

python benchmarks/runtime.py [PYTHON]    PYTHON is the interpreter whose start-up is timed (Linux only)
"""

import json
import subprocess
import sys
import time

import gymnasium
import numpy as np

from shield import Shield
from shield.wrappers import ShieldWrapper, VectorShieldWrapper

FIRST_DECISION = """
from shield import Shield
Shield.load("cartpole").filter([0, 0, 0, 0], 0)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""


def microseconds(call, repeats):
    times = []
    for _ in range(repeats):
        begun = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - begun))
    return dict(zip(("median_us", "p99_us"), np.quantile(times, [0.5, 0.99]).round(1), strict=True))


def stepper(env, action):
    env.reset(seed=0)

    def step():
        if env.step(action)[2] is True:
            env.reset()

    return step


def start_up(python):
    begun = time.perf_counter()
    with subprocess.Popen([python, "-I", "-c", FIRST_DECISION], stdout=subprocess.PIPE) as process:
        kilobytes = int(process.stdout.readline())
        return time.perf_counter() - begun, kilobytes * 1024 / 1e6


if __name__ == "__main__":
    guard, rng = Shield.load("cartpole"), np.random.default_rng(0)
    state = rng.uniform(-0.05, 0.05, 4)
    single, as_list, wrapped = state.astype(np.float32), state.tolist(), guard.wrap(lambda observation: 1)
    calls = {
        "filter, float32": lambda: guard.filter(single, 1),
        "filter, list": lambda: guard.filter(as_list, 1),
        "wrap": lambda: wrapped(state),
        "CartPole-v1 step, bare": stepper(gymnasium.make("CartPole-v1", max_episode_steps=-1), 1),
        "ShieldWrapper step": stepper(ShieldWrapper(gymnasium.make("CartPole-v1", max_episode_steps=-1), guard), 1),
        "64 CartPole-v1 steps, bare": stepper(gymnasium.make_vec("CartPole-v1", 64), np.ones(64, int)),
        "VectorShieldWrapper, 64 steps": stepper(
            VectorShieldWrapper(gymnasium.make_vec("CartPole-v1", 64), guard), np.ones(64, int)
        ),
    }
    for name, call in calls.items():
        print(json.dumps({"call": name} | microseconds(call, 20_000)))
    for rows in (1, 100, 10_000, 100_000, 1_000_000):
        batch = rng.uniform(-1, 1, (rows, 4)), rng.integers(2, size=rows)
        timing = microseconds(lambda batch=batch: guard.filter_batch(*batch), max(10, 10_000 // rows))
        print(json.dumps({"call": f"filter_batch, {rows} rows"} | timing))
    seconds, megabytes = np.median([start_up([*sys.argv, sys.executable][1]) for _ in range(11)], axis=0)
    print(json.dumps({"call": "first decision", "seconds": round(seconds, 3), "megabytes": round(megabytes, 1)}))
