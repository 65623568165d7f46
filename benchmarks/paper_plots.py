"""The plots of Fisac et al. (2019), redrawn into docs/plots from the shipped files and benchmarks/results.

python benchmarks/paper_plots.py [gamma margins violations safe-sets lander coverage]
"""

import json
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from error_rates import CARTPOLE_STATES, SEED, exactly_safe, within_parabolas
from ground_truth import recoverable_starts
from learning_curves import train_by_rounds

from shield import Shield
from shield.sim import lander
from shield.sim.evaluation import plant_for
from shield.sim.starts import allowed_episodes
from shield.trainers.backup import annealed_gamma
from shield.trainers.margin import ScaledMargin
from shield.trainers.survey import survey_plant

PLOTS, RESULTS = Path(__file__).parent.parent / "docs" / "plots", Path(__file__).parent / "results"
PLANTS = ("double-integrator", "cartpole", "lunar-lander")
COLOURS = {"cmap": "RdBu", "vmin": -1, "vmax": 1, "origin": "lower", "aspect": "auto"}


def rows(name):
    return [json.loads(line) for line in (RESULTS / f"{name}.jsonl").read_text().splitlines()]


def plane(box, nodes=400):
    """Points [nodes², 2] of (left, right, bottom, top), and their two coordinates as [nodes, nodes]."""
    grid = np.meshgrid(np.linspace(*box[:2], nodes), np.linspace(*box[2:], nodes))
    return np.stack(grid, axis=-1).reshape(-1, 2), grid


def draw_value(axis, guard, observations, grid):
    value = guard.values(observations).max(axis=1).clip(-1).reshape(grid[0].shape)
    axis.contour(*grid, value, [0], colors="black", linewidths=1)
    return axis.imshow(value, extent=[each.flat[end] for each in grid for end in (0, -1)], **COLOURS)


def gamma():
    """One run on the double integrator, stopped along the way."""
    figure, axes = plt.subplots(1, 5, figsize=(13, 2.9), sharey=True, layout="constrained")
    (points, grid), panels = plane((-1.2, 1.2, -3, 3)), dict(zip((1, 3, 5, 8, 18), axes, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for done, (trainee, _) in enumerate(train_by_rounds("double-integrator", 100, [], Path(folder)), 1):
            if axis := panels.get(done):
                image, learner = draw_value(axis, trainee.uncalibrated(), points, grid), trainee.run.config.learner
                axis.contour(*grid, exactly_safe(points).reshape(grid[0].shape), [0.5], colors="lime", linewidths=1)
                axis.set(
                    title=f"1 - γ = {1 - annealed_gamma(done / learner.rounds, learner.final_gamma):.1g}", xlabel="x"
                )
            if done == max(panels):
                break
    axes[0].set_ylabel("v")
    figure.colorbar(image, label="value")


def margins():
    _, axes = plt.subplots(1, 3, figsize=(11, 3.5), sharey=True, layout="constrained")
    for axis, name in zip(axes, PLANTS, strict=True):
        guard, rng = Shield.load(name), np.random.default_rng(9000)
        plant = plant_for(guard)
        margin, episodes = ScaledMargin(plant, survey_plant(plant, rng)), allowed_episodes(plant, 8000, rng)
        predicted, achieved = guard.values(episodes.observations).max(axis=1), np.ones(8000)
        for _ in range(500):
            going = np.flatnonzero(achieved > -0.5)
            outcome = episodes.step(going, guard.fallback(episodes.observations[going]))
            achieved[going] = np.minimum(achieved[going], margin.after(outcome))
        axis.plot(predicted.clip(-0.5), achieved.clip(-0.5), ".", markersize=1, alpha=0.4)
        axis.axline((0, 0), slope=1, color="red", linewidth=0.8)
        axis.set(title=name, xlabel="Predicted: the value", xlim=(-0.52, 1.05), ylim=(-0.52, 1.05))
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("Achieved: the least margin")


def violations():
    _, axes = plt.subplots(1, 3, figsize=(11, 3), sharey=True, layout="constrained")
    doomed = {
        "double-integrator": 1 - exactly_safe(plane((-1, 1, -4, 4), 2000)[0]).mean(),
        "cartpole": 1 - recoverable_starts("cartpole", CARTPOLE_STATES, SEED)[1].mean(),
    }
    for axis, name in zip(axes, PLANTS, strict=True):
        curves = np.array([row["violations"] for row in rows("learning-curves") if row["config"] == name])
        rounds = np.arange(1, curves.shape[1] + 1)
        axis.plot(rounds, curves.mean(axis=0), label=f"seeds: {len(curves)}; mean and range")
        axis.fill_between(rounds, curves.min(axis=0), curves.max(axis=0), alpha=0.3)
        if name in doomed:
            axis.axhline(doomed[name], color="black", linestyle=":", label="ground truth")
        axis.set(title=name, xlabel="Rounds", ylim=(0, 1))
        axis.legend()
    axes[0].set_ylabel("Starts that end in a violation")


def safe_sets():
    with tempfile.TemporaryDirectory() as folder:
        *_, (table, _) = train_by_rounds("double-integrator", 100, ["learner.kind=tabular"], Path(folder))
    _, axes = plt.subplots(1, 4, figsize=(13, 3.2), layout="constrained")
    guards = {"tabular": table.uncalibrated(), "deep": Shield.load("double-integrator")}
    for pair, (name, guard) in zip(axes.reshape(2, 2), guards.items(), strict=True):
        for axis, box, title in zip(
            pair, ((-1.2, 1.2, -2.4, 2.4), (0.45, 0.53, 0.98, 1.02)), (name, "close up"), strict=True
        ):
            points, grid = plane(box)
            learned = (guard.values(points).max(axis=1) >= 0) & (np.abs(points[:, 0]) <= 1)
            axis.contourf(*grid, learned.reshape(grid[0].shape), [0.5, 1], colors="lightskyblue")
            for truth, style in ((exactly_safe, "solid"), (within_parabolas, "dotted")):
                axis.contour(
                    *grid, truth(points).reshape(grid[0].shape), [0.5], colors="black", linestyles=style, linewidths=1
                )
            axis.set(title=title, xlabel="x")
    axes[0].set_ylabel("v")


def lander_slices():
    figure, axes = plt.subplots(2, 3, figsize=(11, 5), sharex=True, sharey=True, layout="constrained")
    guard, points = Shield.load("lunar-lander"), plane((-0.9, 0.9, -0.04, 1.2), 200)[0]
    for axis, (x_dot, y_dot) in zip(axes.flat, [(x, y) for y in (0, -6) for x in (-4, 0, 4)], strict=True):
        observations = np.column_stack([points, np.tile([x_dot / 5, y_dot / 7.5, 0, 0, 0, 0], (len(points), 1))])
        grid = lander.in_metres(observations)[:2].reshape(2, 200, 200)
        image = draw_value(axis, guard, observations, grid)
        axis.contour(*grid, lander.margin(observations).reshape(200, 200), [0], colors="lime", linewidths=1)
        axis.set(title=f"x_dot = {x_dot}, y_dot = {y_dot} m/s")
    figure.supxlabel("x, m")
    figure.supylabel("y, m")
    figure.colorbar(image, ax=axes, label="value")


def coverage():
    _, axis = plt.subplots(figsize=(7, 3.6), layout="constrained")
    ours, theirs = ([row for row in rows("time-to-shield") if ("rounds" in row) == side] for side in (True, False))

    full = [row for row in rows("learning-curves") if row["config"] == "cartpole"]
    ours += [row | {"seconds": row["train_seconds"], "rounds": len(row["violations"])} for row in full]

    def points(chosen):
        return np.array([(row["seconds"], 100 * row["coverage"]) for row in chosen]).T

    groups = [[row for row in ours if row["rounds"] == count] for count in sorted({row["rounds"] for row in ours})]
    axis.plot(*points(ours), ".", color="C0", alpha=0.4)
    axis.plot(
        *np.transpose([np.median(points(group), axis=1) for group in groups]), "o-", label="shield: seeds and median"
    )
    axis.plot(*points(theirs), "s", color="C1", label="hj-reachability")
    for row, place in zip(theirs, points(theirs).T, strict=True):
        axis.annotate(
            f"{row['nodes']}⁴, {row['accuracy']}", place, xytext=(0, 6), textcoords="offset points", ha="center"
        )
    axis.axhline(90, color="grey", linestyle=":")
    axis.set(
        xscale="log",
        xlabel="Seconds on one core",
        ylabel="Coverage at the default claim, %",
        xlim=(5, 250),
        ylim=(0, 102),
    )
    axis.legend(loc="center left")


if __name__ == "__main__":
    drawings = {"gamma": gamma, "margins": margins, "violations": violations, "safe-sets": safe_sets}
    drawings |= {"lander": lander_slices, "coverage": coverage}
    for wanted in sys.argv[1:] or drawings:
        drawings[wanted]()
        plt.savefig(PLOTS / f"{wanted}.png", dpi=80)
