"""One filter in a process of its own. It reports its first decision, and then times a spell for each line of input."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from filters import DT, OURS, PEERS

STEPS, SWITCH_RATE = 2000, 0.005


def spell(decide, forces, force_of, seed):
    """A closed loop under a controller that holds each force for 2 s on average."""
    sides = np.cumsum(np.random.default_rng(seed).random(STEPS) < SWITCH_RATE) % 2
    state, times, overrides, violations = np.zeros(2), [], 0, 0
    for side in sides.tolist():
        proposed = forces[side]
        begun = time.perf_counter_ns()
        answer = decide(state, proposed)
        times.append(time.perf_counter_ns() - begun)
        force = float(force_of(answer))
        state = state + DT * np.array([state[1], force])
        overrides, violations = overrides + (abs(force - (2 * side - 1)) > 0.01), violations + (not abs(state[0]) <= 1)
    return {"nanoseconds": times, "overrides": overrides, "violations": violations}


if __name__ == "__main__":
    contender = (OURS | PEERS)[sys.argv[1]]()
    contender[0](np.zeros(2), contender[1][0])
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(int(status["VmHWM"].split()[0]) * 1024 / 1e6, flush=True)
    for line in sys.stdin:
        print(json.dumps(spell(*contender, int(line))), flush=True)
