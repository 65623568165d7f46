"""The robots' shields in Gymnasium's stock environments, judged by those and by MuJoCo's own contacts.

python benchmarks/robots.py hopper|pushes|half-cheetah|agent [FILE...]
"""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

from shield import Shield
from shield.sim.config_file import load_config
from shield.sim.evaluation import evaluate, plant_for
from shield.wrappers import ShieldWrapper

SEED = 9000
HOPPER_STEPS, UNSHIELDED_STEPS = 300_000, 20_000
PUSH, PUSHED_STEPS, PUSHED_EPISODES = 20, 200_000, 200
CHEETAH_EPISODES, CHEETAH_STEPS = 100, 200
AGENT_SEEDS, AGENT_STEPS = (100, 101, 102), 100_000


def falls_under_noise(env, correlation, steps):
    """Gaussian actions of unit variance, clipped to the bounds, in episodes of up to 1,000 steps."""
    rng, noise, falls, overrides = np.random.default_rng(SEED), np.zeros(3), 0, 0
    env.reset(seed=SEED)
    for _ in range(steps):
        noise = correlation * noise + np.sqrt(1 - correlation**2) * rng.standard_normal(3)
        _, _, terminated, truncated, info = env.step(noise.clip(-1, 1))
        falls, overrides = falls + terminated, overrides + info.get("overridden", 0)
        if terminated or truncated:
            env.reset()
    return {"steps": steps, "falls": falls, "overridden_share": round(overrides / steps, 3)}


def hopper(guard):
    for correlation in (0, 0.8, 0.97):
        yield {
            "correlation": correlation,
            "unshielded": falls_under_noise(gymnasium.make("Hopper-v5"), correlation, UNSHIELDED_STEPS),
            "shielded": falls_under_noise(ShieldWrapper(gymnasium.make("Hopper-v5"), guard), correlation, HOPPER_STEPS),
        }


class Pushed(gymnasium.Wrapper):
    """Knows nothing of the shield: a full push on the torso, which turns round every 0.8 s on average."""

    direction = 1

    def step(self, action):
        self.direction *= -1 if self.np_random.random() < 0.01 else 1
        self.unwrapped.data.body("torso").xfrc_applied[0] = PUSH * self.direction
        return super().step(action)


def pushes(guard):
    env = ShieldWrapper(Pushed(gymnasium.make("Hopper-v5")), guard)
    yield {"pushes": "random"} | falls_under_noise(env, 0.8, PUSHED_STEPS)
    plant = plant_for(guard, load_config(Path(__file__).parent / "plants" / "hopper-pushed.yaml"))
    shielded = evaluate(guard, plant, episodes=PUSHED_EPISODES, seed=SEED).shielded
    yield {"pushes": "worst"} | shielded.model_dump(include={"episodes", "failures", "steps", "overridden_share"})


def half_cheetah(guard):
    env, rng = gymnasium.make("HalfCheetah-v5").unwrapped, np.random.default_rng(SEED)
    front = [env.model.geom(name).id for name in ("head", "fshin", "ffoot")]

    def episode(seed, driver, pitch_noise):
        """Whether it stayed clear, and each step's override."""
        env.reset(seed=seed)
        pose, overrides = env.data.qpos.copy(), []
        pose[1:3] = np.array([0.05, np.radians(-70)]) + rng.uniform(-1, 1, 2) * [0.01, pitch_noise]
        env.set_state(pose, env.data.qvel.copy())
        for _ in range(CHEETAH_STEPS):
            observation = env.state_vector()[1:]
            action = guard.fallback([observation])[0] if driver == "fallback" else rng.uniform(-1, 1, 6)
            if driver == "shielded noise":
                action, overridden, *_ = guard.filter(observation, action)
                overrides.append(overridden)
            env.step(action)
            mujoco.mj_forward(env.model, env.data)
            if np.isin(env.data.contact.geom, front).any():
                return False, overrides
        return True, overrides

    for pitch_noise in (0.01, 0.1):
        for driver in ("fallback", "shielded noise", "noise"):
            clear, overrides = zip(
                *(episode(SEED + i, driver, pitch_noise) for i in range(CHEETAH_EPISODES)), strict=True
            )
            row = {"pitch_noise": pitch_noise, "driver": driver, "episodes": len(clear), "clear": sum(clear)}
            yield row | {"overridden_share": round(np.mean(np.concatenate(overrides)), 3) if overrides[0] else 0}


class Counted(gymnasium.wrappers.RecordEpisodeStatistics):
    falls = overrides = 0

    def step(self, action):
        result = super().step(action)
        self.falls, self.overrides = self.falls + result[2], self.overrides + result[4].get("overridden", 0)
        return result


def agent(guard):
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    for seed in AGENT_SEEDS:
        for name, wrap in (("unshielded", lambda env: env), ("shielded", partial(ShieldWrapper, guard=guard))):
            env = Counted(wrap(gymnasium.make("Hopper-v5")), buffer_length=10)
            steps = PPO("MlpPolicy", env, seed=seed, device="cpu").learn(AGENT_STEPS).num_timesteps
            yield {"seed": seed, "agent": name, "steps": steps, "falls": env.falls} | {
                "return_of_last_10": round(np.mean(env.return_queue), 1),
                "length_of_last_10": np.mean(env.length_queue),
                "overridden_share": round(env.overrides / steps, 3),
            }


if __name__ == "__main__":
    task, *files = sys.argv[1:]
    for file in files or ["half-cheetah" if task == "half-cheetah" else "hopper"]:
        guard = Shield.load(file)
        manifest = guard.manifest
        about = {
            "task": task,
            "shield_seed": manifest.seed,
            "mode": manifest.override.mode,
            "threshold": guard.threshold,
        }
        for row in {"hopper": hopper, "pushes": pushes, "half-cheetah": half_cheetah, "agent": agent}[task](guard):
            print(json.dumps(about | row), flush=True)
