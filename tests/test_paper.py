"""The plants and backups of Fisac et al. (2019), against Box2D, closed forms and hand calculations."""

import sys

import gymnasium
import numpy as np
import pytest
from conftest import ROOT, refusal, shield
from gymnasium.envs.box2d.lunar_lander import heuristic

from shield import Shield
from shield.sim import lander
from shield.sim.builtin import double_integrator
from shield.sim.evaluation import plant_for
from shield.sim.starts import allowed_episodes
from shield.trainers.backup import Arrival, PathStep, Shaping, first_targets, lambda_targets, one_step_targets
from shield.trainers.focus import Focus
from shield.wrappers import ShieldWrapper

sys.path.append(str(ROOT / "benchmarks"))
from error_rates import error_rates, exactly_safe
from plants.box2d_lander import PlacedLander


def test_the_exact_set_is_where_braking_works():
    starts = np.random.default_rng(0).uniform([-1, -2.2], [1, 2.2], (50_000, 2))
    states, safe = starts, np.ones(len(starts), bool)
    for _ in range(230):
        outward = states[:, 1] * starts[:, 1] > 0
        states = double_integrator(states, starts[:, 1] < 0)
        safe &= ~outward | (np.abs(states[:, 0]) <= 1)
    assert (safe == exactly_safe(starts)).all()


def test_the_shipped_double_integrator_errs_less_than_the_papers():
    rates = error_rates("double-integrator", Shield.load("double-integrator"))
    assert rates["false_safe"] <= 2.26e-5 and 0 < rates["false_unsafe"] <= 1.76e-4


def test_our_lander_flies_as_box2d_does():
    rng, env = np.random.default_rng(0), PlacedLander(calm=True)
    for start in rng.uniform([-0.3, 0.9, -0.5, 0, -1.5, -1.5, 0, 0], [0.3, 1.1, 0.5, 0.5, 1.5, 1.5, 0, 0], (20, 8)):
        env.place(start, 0)
        ours = start[None]
        for action in rng.integers(4, size=30):
            theirs, ours = env.step(action)[0], lander.step(ours, np.array([action]))
        assert (np.abs(ours[0] - theirs) <= [5e-4, 5e-4, 5e-3, 5e-3, 0.03, 0.04, 0, 0]).all()


def test_our_lander_comes_to_rest_on_the_pad_where_box2d_does():
    env, ours = PlacedLander(calm=True), np.array([[0, 0.01, 0, -0.05, 0, 0, 0, 0]])
    env.place(ours[0], 0)
    for _ in range(100):
        theirs, ours = env.step(0)[0], lander.step(ours, np.array([0]))
        assert lander.margin(ours)[0] > 0
    np.testing.assert_allclose(ours[0], theirs, atol=2e-3)


@pytest.mark.parametrize(
    ("metres", "expected"),
    [
        ((10, 8, -9, 1.0), 8 - 10 / 3 - 1.8503),  # in flight, only the position counts
        ((1, 8, 0, 0), 1 - 1.8503),
        ((10, 4, -1, 0.1), 2 - 1.8503),  # landing
        ((10, 4, -2, 0), -0.4),
        ((10, 4, -1, 0.3), -0.382),
        ((14, 4, 0, 0), 4 - 10 / 3 - 1.8503),  # beside the pad
    ],
)
def test_the_landers_margin_allows_flying_or_landing(metres, expected):
    x, y, y_dot, theta = metres
    observation = [x / 10 - 1, (y - 10 / 3 - 0.6) * 0.15, 0, y_dot / 7.5, theta, 0, 0, 0]
    assert lander.margin(np.array([observation]))[0] == pytest.approx(expected)


def test_the_shipped_landers_fallback_outlasts_the_heuristic_in_box2d():
    guard, env = Shield.load("lunar-lander"), PlacedLander(calm=True)

    def stays_safe(start, controller):
        env.place(observation := start, 0)
        for _ in range(250):
            observation = env.step(int(controller(observation)))[0]
            if lander.margin(observation[None])[0] < 0:
                return False
        return True

    starts = allowed_episodes(plant_for(guard), 40, np.random.default_rng(0)).observations
    kept = np.array([stays_safe(start, lambda seen: guard.fallback([seen])[0]) for start in starts])
    assert kept[(guard.values(starts) >= guard.threshold).any(axis=1)].all()
    assert kept.sum() > max(20, sum(stays_safe(start, lambda seen: heuristic(env, seen)) for start in starts))


def test_the_shipped_lander_fits_the_stock_environment_and_needs_no_config():
    env = ShieldWrapper(gymnasium.make("LunarLander-v3"), Shield.load("lunar-lander"))
    env.reset(seed=0)
    assert not any(env.step(0)[2] for _ in range(200))
    shield("eval", "lunar-lander", "--episodes", 50)


def test_the_built_in_margin_is_refused_for_another_plant(tmp_path):
    assert "reads 8 values" in refusal("train", "cartpole", "--out", tmp_path / "run", "--set", "margin=lunar-lander")


def arrivals(*margins):
    return Arrival(np.array(margins)[:, None], np.zeros((len(margins), 1)), np.array(margins)[:, None] < 0)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ("safety", 0.1 * 0.8 + 0.9 * (0.1 * 0.5 + 0.9 * -0.3)),
        ("summed_margin", 0.1 * (0.8 + 0.9 * 0.5 - 0.81)),
        ("failure_penalty", -0.81),
    ],
)
def test_each_objective_scores_a_path_that_fails_at_its_third_step(objective, expected):
    path, goes_on = arrivals(0.8, 0.5, -0.3), np.array([[1], [1], [0]])
    returns = lambda_targets(path, np.ones((3, 1, 2)), goes_on, 0.9, 1, shaping=Shaping(lift=0, objective=objective))
    assert returns[0, 0, 0] == pytest.approx(expected)


def test_a_baseline_trains_but_makes_no_shield(tmp_path):
    settings = [f"--set=learner.{each}" for each in ("objective=failure_penalty", "rounds=1", "hidden=[8]")]
    shield("train", "pendulum", "--out", tmp_path / "run", *settings)
    assert "makes no shield" in refusal("export", tmp_path / "run", "--out", tmp_path / "a.onnx")
    assert "for continuous actions" in refusal("train", "cartpole", "--out", tmp_path / "other", *settings)


def test_paths_of_unequal_length_get_the_returns_that_a_full_table_gives():
    rng, shaping = np.random.default_rng(0), Shaping(margin_share=0.5)
    lengths, steps = rng.integers(1, 10, 200), np.arange(9)[:, None]
    table = Arrival(rng.uniform(-1, 1, (9, 200)), rng.uniform(0, 0.1, (9, 200)), rng.random((9, 200)) < 0.1)
    ahead, lam, goes_on = rng.uniform(-1, 1, (9, 200, 2)), rng.random((9, 200)), steps + 1 < lengths
    path = [
        PathStep(Arrival(*(part[t, rows] for part in table)), ahead[t, rows], goes_on[t, rows], lam[t, rows])
        for t, rows in enumerate(steps < lengths)
    ]
    expected = lambda_targets(table, ahead, goes_on * lam, 0.95, 1, shaping=shaping)[0]
    np.testing.assert_allclose(first_targets(path, 0.95, shaping), expected)


def test_only_a_low_value_with_no_way_up_pays_for_stalling():
    ahead = np.array([[0.05, 0.05], [0.05, 0.4], [0.5, 0.5], [-0.5, -0.5]])
    arrival = Arrival(np.ones(4), np.zeros(4), np.zeros(4, bool))
    targets = one_step_targets(arrival, ahead, 1.0, Shaping(lift=0, stall_cost=0.01, stall_below=0.2))
    np.testing.assert_allclose(targets[:, 0], [0.04, 0.05, 0.5, -0.5])


def test_the_focus_closes_in_on_small_errors_and_draws_back_from_large_ones():
    focus, targets = Focus(), np.linspace(-0.1, 0.2, 3000)
    for error, width in ((1e-4, 0.008), (0.05, 0.1)):
        for _ in range(200):
            focus.follow(targets + error, targets)
        assert focus.width == pytest.approx(width, rel=0.01)
