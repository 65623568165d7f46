"""Environments whose state can be saved, and those that only seem so."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import make_shield

from shield.sim import env_workers
from shield.sim.config_file import load_config
from shield.sim.plant import Episodes, Plant

CODE = """
class Drift(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-2, 2, (1,)), gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, limit=None): self.limit = limit
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-0.1, 0.1, 1), 0
        return np.float32(self.state), {}
    def step(self, action):
        self.state, self.steps = 1.2 * self.state + 0.25 * action, self.steps + 1
        return np.float32(self.state), 0.0, bool(abs(self.state[0]) > 1), self.steps == self.limit, {}
"""
CONFIG = "system: {env: plant.py:Drift, kwargs: {limit: %s}}\nlearner: {rounds: 1, hidden: [16]}"


@pytest.mark.slow
def test_an_environment_with_a_clock_of_its_own_keeps_one_for_each_episode(write_plant, tmp_path):
    guard = make_shield(write_plant(CONFIG % 150, CODE), tmp_path)
    assert guard.manifest.claim.horizon == 150
    assert not guard.filter([0.0], 1).overridden and guard.filter([0.7], 1).overridden


def test_workers_run_the_code_that_the_plant_was_opened_with(write_plant, monkeypatch):
    monkeypatch.setattr(env_workers, "_cores", lambda: 2)
    plants = {}
    for gain in (0.25, 0.5):
        plants[gain] = Plant(*load_config(write_plant(CONFIG % "null", CODE.replace("0.25", str(gain)))))
        assert plants[gain].system.batch > 256
    for gain, plant in plants.items():
        episodes = Episodes(plant, 200, np.random.default_rng(0), np.zeros((200, 1)))
        assert (episodes.step(np.arange(200), np.ones((200, 1))).observation == gain).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_does_not_outlive_a_killed_parent():
    code = "import os, time; from shield.sim import env_workers as w; w._cores = lambda: 2\n"
    code += "print(w._workers().submit(os.getpid).result(), flush=True); w._workers().submit(time.sleep, 60).result()"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = Path(f"/proc/{int(parent.stdout.readline())}/cwd")
        assert worker.exists()
        parent.kill()
    deadline = time.monotonic() + 15
    while worker.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)
