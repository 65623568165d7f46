"""A decision on the double integrator, beside the peers': in one run, on one core, taking turns (Linux only).

python benchmarks/peers/compare.py PEERS_PYTHON [OUR_PYTHON]    `make peers` installs both, and runs this
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from filters import OURS, PEERS

SPELLS, STARTS, SEED = 25, 5, 9000


def start(python, name):
    """The process, and the seconds and megabytes to its first decision."""
    command, begun = [python, Path(__file__).with_name("contender.py"), name], time.perf_counter()
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    megabytes = float(process.stdout.readline())
    return process, time.perf_counter() - begun, megabytes


def start_up(python, name):
    process, *cost = start(python, name)
    process.communicate()
    return cost


def ask(process, seed):
    print(seed, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pythons = dict.fromkeys(OURS, [*sys.argv, sys.executable][2]) | dict.fromkeys(PEERS, sys.argv[1])
    # This first start fills the caches: our compiled C, the grid solution, and everyone's bytecode.
    processes = {name: start(python, name)[0] for name, python in pythons.items()}
    spells = [{name: ask(process, SEED + turn) for name, process in processes.items()} for turn in range(SPELLS)]
    for name, process in processes.items():
        process.communicate()
        times = np.concatenate([spell[name]["nanoseconds"] for spell in spells]) / 1000
        seconds, megabytes = np.median([start_up(pythons[name], name) for _ in range(STARTS)], axis=0)
        row = dict(zip(("median_us", "p99_us", "max_us"), np.quantile(times, [0.5, 0.99, 1]).round(2), strict=True))
        row |= {"first_decision_s": round(seconds, 3), "megabytes": round(megabytes), "steps": len(times)}
        row |= {key: sum(spell[name][key] for spell in spells) for key in ("overrides", "violations")}
        print(json.dumps({"filter": name} | row), flush=True)
