"""The lander's shield in its training world, in the paper's world in Box2D, and in the stock LunarLander-v3.

python benchmarks/lander.py [FILE] [--episodes 300]
"""

import argparse
import json

import gymnasium
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic
from plants.box2d_lander import PlacedLander

from shield import Shield
from shield.sim import lander
from shield.sim.evaluation import plant_for
from shield.sim.hostile import HOSTILE, Hostile
from shield.sim.starts import admits, allowed_episodes
from shield.wrappers import ShieldWrapper

SEED, HORIZON = 9000, 1000
STOCK = gymnasium.make("LunarLander-v3")


def stepper(world, starts):
    """step(rows, observations, actions) -> next observations, which crashed, and which came to rest."""
    if world == "training":
        return lambda rows, observations, actions: (lander.step(observations, actions), *np.zeros((2, len(rows)), bool))
    copies = [PlacedLander(calm=world == "paper") for _ in starts]
    for index, (copy, start) in enumerate(zip(copies, starts, strict=True)):
        copy.place(start, SEED + index)

    def step(rows, observations, actions):
        results = [copies[row].step(int(action))[:3] for row, action in zip(rows, actions, strict=True)]
        reached, reward, over = map(np.array, zip(*results, strict=True))
        return reached.astype(float), over & (reward < 0), over & (reward > 0)

    return step


def fly(world, starts, controller, guard=None):
    """For each episode, whether it failed and whether it crashed; and the share of steps overridden.

    A failure is a negative margin or a crash. In the stock world a flight goes on after the first.
    """
    step, rows, observations = stepper(world, starts), np.arange(len(starts)), starts.copy()
    (failed, crashed), overrides = np.zeros((2, len(starts)), bool), []
    for _ in range(HORIZON):
        actions = controller(rows, observations.copy())
        if guard is not None:
            actions, overridden, *_ = guard.filter_batch(observations, actions)
            overrides.append(overridden)
        observations, crashed[rows], at_rest = step(rows, observations, actions)
        failed[rows] |= crashed[rows] | (lander.margin(observations) < 0)
        going = ~(at_rest | (crashed if world == "stock" else failed)[rows])
        rows, observations = rows[going], observations[going]
        if not len(rows):
            break
    return failed, crashed, float(np.concatenate(overrides).mean()) if overrides else 0


def from_the_papers_starts(guard, world, episodes):
    plant, rng = plant_for(guard), np.random.default_rng(SEED)
    starts = allowed_episodes(plant, episodes, rng).observations
    kept = ~fly(world, starts, lambda rows, observations: guard.fallback(observations))[0]
    by_heuristic = ~fly(world, starts, lambda rows, seen: np.array([heuristic(STOCK, each) for each in seen]))[0]
    admitted = admits(plant, guard, starts)
    row = {"world": world, "starts": episodes, "fallback_keeps": kept.mean(), "heuristic_keeps": by_heuristic.mean()}
    row |= {"admitted_of_those_kept": round(admitted[kept].mean(), 4), "hostile_episodes": int(admitted.sum())}
    for name, in_loop in (("shielded", guard), ("unshielded", None)):
        hostile = Hostile(tuple(HOSTILE), plant, guard, int(admitted.sum()), rng)
        failed, crashed, overridden = fly(world, starts[admitted], hostile, in_loop)
        row[name] = {
            "failures": int(failed.sum()),
            "crashes": int(crashed.sum()),
            "overridden_share": round(overridden, 3),
        }
    return row


def from_the_stock_resets(guard, name, episodes):
    """Through the wrapper. These begin outside the region, so the first steps are always overridden."""
    rng, row = np.random.default_rng(SEED), {"world": "stock, from its own resets", "controller": name}
    for label, env in (("shielded", ShieldWrapper(STOCK, guard)), ("unshielded", STOCK)):
        rewards, overrides = [], []
        for episode in range(episodes):
            (observation, _), terminated, truncated = env.reset(seed=SEED + episode), False, False
            while not (terminated or truncated):
                action = heuristic(env, observation) if name == "heuristic" else int(rng.integers(4))
                observation, reward, terminated, truncated, info = env.step(action)
                overrides.append(info.get("overridden", False))
            rewards.append(reward * terminated)
        row[label] = {"episodes": episodes, "crashes": rewards.count(-100), "landings": rewards.count(100)}
        row[label]["overridden_share"] = round(np.mean(overrides), 3)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default="lunar-lander")
    parser.add_argument("--episodes", type=int, default=300)
    options = parser.parse_args()
    shield = Shield.load(options.file)
    for each, count in (("training", 10 * options.episodes), ("paper", options.episodes), ("stock", options.episodes)):
        print(json.dumps(from_the_papers_starts(shield, each, count)), flush=True)
    for each in ("random", "heuristic"):
        print(json.dumps(from_the_stock_resets(shield, each, options.episodes // 5)), flush=True)
