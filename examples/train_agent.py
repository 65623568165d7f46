"""Train a Stable-Baselines3 agent on CartPole-v1 with and without the shield, and count its failures.

pip install stable-baselines3
python examples/train_agent.py [STEPS]
"""

import sys

import gymnasium
import torch
from stable_baselines3 import PPO

from shield import Shield
from shield.wrappers import ShieldWrapper


class Count(gymnasium.Wrapper):
    steps = failures = overrides = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.failures += terminated
        self.overrides += info.get("overridden", False)
        return observation, reward, terminated, truncated, info


def train(env, steps):
    counted = Count(env)
    PPO("MlpPolicy", counted, seed=0, device="cpu").learn(steps)
    return counted


if __name__ == "__main__":
    torch.set_num_threads(1)
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
    # Without a penalty, the agent would learn to lean on the shield.
    shielded = ShieldWrapper(gymnasium.make("CartPole-v1"), Shield.load("cartpole"), override_penalty=1.0)
    for name, env in (("Without the shield", gymnasium.make("CartPole-v1")), ("With the shield", shielded)):
        run = train(env, steps)
        print(f"{name}: {run.failures} failures in {run.steps} steps, {run.overrides / run.steps:.1%} overridden")
