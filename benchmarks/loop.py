"""The supervisory loop in real time: a minute at 1 kHz under a controller that goes wrong, and CPU use at 50 Hz.

shield train benchmarks/plants/stage.yaml --out runs/stage && shield export runs/stage --out runs/stage.onnx
python benchmarks/loop.py runs/stage.onnx [BACKEND]    (Linux only)
"""

import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from plants import stage

from shield import Shield, Supervisor
from shield.loop import Recording
from shield.sim.builtin import cartpole

SECONDS = 60


def failing_controller():
    """It always pushes. For a fifth of the time each, it is sound, raises, gives NaN, stalls, and hangs."""
    begun, rng = time.monotonic(), np.random.default_rng(0)

    def control(observation):
        phase, unlucky = int(5 * (time.monotonic() - begun) / SECONDS), rng.random() < 0.2
        if phase >= 4:
            threading.Event().wait()
        if unlucky and phase == 1:
            raise RuntimeError("a controller's own fault")
        if unlucky and phase == 3:
            time.sleep(rng.exponential(0.005))
        return np.nan if unlucky and phase == 2 else 2

    return control


class Simulated:
    """It follows the clock: through any skipped tick, the last action goes on."""

    def __init__(self, step, width):
        self._step, self.state, self._action, self._steps = step, np.zeros((1, width)), 1, 0
        self.actions, self.furthest, self.loop = 0, 0.0, None

    def sense(self):
        counters = self.loop.counters
        while self._steps < counters.ticks + counters.skipped_ticks:
            self.state, self._steps = self._step(self.state, np.array([self._action])), self._steps + 1
            self.furthest = max(self.furthest, abs(self.state[0, 0]))
        return self.state[0]

    def act(self, action):
        self._action, self.actions = action, self.actions + 1


def megabytes():
    return round(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6, 1)


def measure(guard, plant, controller, seconds, folder):
    plant.loop = loop = Supervisor(guard, plant.sense, controller, plant.act, record=folder / f"{seconds}.flight")
    memory = []
    for share in (0.1, 0.5, 0.98):
        threading.Timer(share * seconds, lambda: memory.append(megabytes())).start()
    cpu = time.process_time()
    counters = loop.run(seconds)
    cpu = (time.process_time() - cpu) / seconds
    ticks = Recording.load(folder / f"{seconds}.flight").ticks
    return {
        "hertz": round(1 / loop.period),
        "backend": guard.backend,
        "ticks": counters.ticks,
        "skipped": counters.skipped_ticks,
        "actions": plant.actions,
        "furthest": round(plant.furthest, 4),
        "faults": {fault.name: count for fault, count in counters.faults.items() if count},
        "reasons": {reason.name: count for reason, count in counters.reasons.items() if count},
        "megabytes": memory,
        "cpu_share": round(cpu, 4),
    } | {
        f"{name}_us_median_p99_max": (1e6 * np.quantile(ticks[name], [0.5, 0.99, 1])).round().tolist()
        for name in ("lateness", "response_time")
    }


if __name__ == "__main__":
    backend = [*sys.argv, "onnxruntime"][2]
    with tempfile.TemporaryDirectory() as folder:
        for file, plant, controller, seconds in (
            (sys.argv[1], Simulated(stage.step, 2), failing_controller(), SECONDS),
            ("cartpole", Simulated(cartpole, 4), lambda observation: 1, 10),
        ):
            print(json.dumps(measure(Shield.load(file, backend), plant, controller, seconds, Path(folder))), flush=True)
