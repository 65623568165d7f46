"""The experiments of Castellano, Min, Bazerque and Mallada's slides (2021). Each draws a plot into docs/plots.

python benchmarks/barrier_experiments.py corridor|spread|samples
"""

import json
import sys
from pathlib import Path

import gymnasium
import matplotlib.pyplot as plt
import numpy as np

from shield.trainers.barrier import END, Barrier, BarrierLearningWrapper, PlainBarrier, learn, solve

PLOTS = Path(__file__).parent.parent / "docs" / "plots"
SEEDS = range(100, 200)
DELTA = 0.01


def corridor():
    """Bumps and steps until the goal is first reached. Both agents get a reward of -1 for a bump."""
    episodes, results = 300, {}
    for name in ("plain", "assured"):
        runs = []
        for seed in SEEDS:
            env = gymnasium.make("shield/Corridor-v0")
            env = BarrierLearningWrapper(env, "corridor") if name == "assured" else env
            lengths, returns = np.array(learn(env, episodes, seed=seed).episodes).T
            first = np.argmax(returns > 0) if (returns > 0).any() else episodes
            runs.append(((returns[: first + 1] < 0).sum(), lengths[: first + 1].sum(), (returns > 0).any()))
        results[name] = np.array(runs, dtype=int).T
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2))
    for column, (axis, label) in enumerate(zip(axes, ("Wall bumps", "Steps"), strict=True)):
        axis.hist([runs[column] for runs in results.values()], 20, label=[f"{name} Q-learning" for name in results])
        axis.set(xlabel=f"{label} until the goal", ylabel="Seeds")
    axes[0].legend()
    keys = ("bumps", "steps", "reached_goal")
    return figure, {name: dict(zip(keys, runs.tolist(), strict=True)) for name, runs in results.items()}


class Model:
    """A generative model of a transition table in which a negative reward is damage."""

    def __init__(self, table):
        self.shape = len(table), len(table[0])
        outcomes = [table[state][action] for state, action in np.ndindex(self.shape)]
        self.pair = np.arange(len(outcomes)).repeat([len(each) for each in outcomes])
        self.chance, reached, reward, ends = np.concatenate(outcomes).T
        self.reached, self.damage = np.where(ends, END, reached).astype(int), reward < 0
        self.need = solve(*self.shape, self.pair, self.reached, self.damage)

    def samples(self, rng):
        """Transitions of uniformly random pairs, without end."""
        while True:
            rows = rng.choice(len(self.pair), 1000, p=self.chance / self.chance.sum())
            yield from zip(self.pair[rows], self.reached[rows], self.damage[rows], strict=True)

    def samples_to_learn(self, barrier, seed):
        for count, sample in enumerate(self.samples(np.random.default_rng(seed)), 1):
            barrier.observe(*sample)
            if np.array_equal(barrier.need, self.need):
                return count

    def bounds(self):
        """On the mean, and with probability 1 - δ. The lag is the number of synchronous sweeps that reach B*."""
        barred, lag = np.zeros(self.need.size, dtype=bool), 0
        while not np.array_equal(barred, self.need.ravel()):
            dead = np.append(barred.reshape(self.shape).all(axis=1), False)
            barred[self.pair[self.damage | dead[self.reached]]] = True
            lag += 1
        mean = (lag + 1) * barred.size / self.chance.min() * (1 / np.arange(1, barred.size + 1)).sum()
        return round(mean), round(mean * np.log(1 / DELTA))


def spread():
    world = gymnasium.make("shield/UnstableGrid-v0").unwrapped
    model, counts = Model(world.P), (5_000, 15_000, 25_000, 40_000, 60_000)
    learners = {"plain update": PlainBarrier(*model.shape), "our learner": Barrier(*model.shape)}
    figure, axes = plt.subplots(2, len(counts), figsize=(11, 3.6))
    barred = {name: {} for name in learners}
    for row, (name, barrier) in zip(axes, learners.items(), strict=True):
        samples = model.samples(np.random.default_rng(SEEDS[0]))
        for axis, count, before in zip(row, counts, (0, *counts), strict=False):
            for _ in range(count - before):
                barrier.observe(*next(samples))
            picture = axis.imshow(barrier.need.sum(axis=1).reshape(world.desc.shape), cmap="Reds", vmin=0, vmax=4)
            axis.scatter(*np.argwhere(world.desc == b"H").T[::-1], c="white", edgecolors="black")
            axis.set(title=f"{count:,} samples" * (row[0] is axes[0][0]), xticks=[], yticks=[])
            barred[name][count] = int(barrier.need.sum())
        row[0].set_ylabel(name)
    figure.colorbar(picture, ax=axes, label="Actions barred", ticks=range(5))
    return figure, {"pairs": model.need.size, "barred": barred}


def chain(length):
    """Both actions lead on to the next state, and the last step does damage."""
    return [[[(1.0, state + 1, -(state == length - 1), state == length - 1)]] * 2 for state in range(length)]


def samples():
    results = {}
    for length in (5, 10, 20, 50, 100):
        model = Model(chain(length))
        results[length] = dict(zip(("bound on the mean", f"bound with δ = {DELTA}"), model.bounds(), strict=True))
        for name, learner in (("plain update", PlainBarrier), ("our learner", Barrier)):
            results[length][name] = [model.samples_to_learn(learner(*model.shape), seed) for seed in SEEDS[:20]]
    figure, axis = plt.subplots(figsize=(6, 3.8))
    for name in results[100]:
        means = [np.mean(each[name]) for each in results.values()]
        axis.loglog(list(results), means, "--" if "bound" in name else "o-", label=name)
    axis.set(xlabel="States in the chain", ylabel="Samples until B*")
    axis.legend()
    return figure, results


if __name__ == "__main__":
    plt.rcParams["figure.constrained_layout.use"] = True
    figure, results = {"corridor": corridor, "spread": spread, "samples": samples}[sys.argv[1]]()
    PLOTS.mkdir(exist_ok=True)
    figure.savefig(PLOTS / f"{sys.argv[1]}.png", dpi=90, metadata={"Software": None})
    print(json.dumps({"experiment": sys.argv[1], "results": results}))
