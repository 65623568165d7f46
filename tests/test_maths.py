import numpy as np
import pytest
from scipy import stats

from shield.sim import binomial
from shield.sim.seeds import Purpose, stream
from shield.trainers.backup import (
    Arrival,
    Shaping,
    annealed_gamma,
    branch_targets,
    lambda_targets,
    one_step_targets,
    safety_backup,
)


def test_the_backup_on_known_answers():
    margin, value_next = np.array([1.0, 1.0, -1.0]), np.array([2.0, 0.0, 5.0])
    np.testing.assert_allclose(safety_backup(margin, value_next, 0.9), [1.0, 0.1, -1.0])


def test_the_backup_is_a_contraction_that_never_exceeds_the_margin():
    margin, first, second = np.random.default_rng(0).normal(size=(3, 10_000))
    one, other = safety_backup(margin, first, 0.7), safety_backup(margin, second, 0.7)
    assert (np.abs(one - other) <= 0.7 * np.abs(first - second) + 1e-12).all()
    assert (one <= margin + 1e-12).all()


def test_gamma_rises_to_its_final_value():
    gammas = [annealed_gamma(progress, 0.9999) for progress in np.linspace(0, 1, 50)]
    assert gammas == sorted(gammas)
    assert (gammas[0], gammas[-1]) == pytest.approx((0.9, 0.9999))


def path(margins):
    margins = np.array(margins)[:, None]
    return Arrival(margins, np.zeros_like(margins), np.zeros(margins.shape, dtype=bool))


def test_a_full_return_is_the_least_margin_still_to_come():
    ahead, goes_on = np.ones((4, 1, 2)), np.ones((4, 1), dtype=bool)
    targets = lambda_targets(path([0.09, 0.02, 0.05, 0.08]), ahead, goes_on, gamma=1, lam=1)
    np.testing.assert_allclose(targets[:, 0, 0], [0.02, 0.02, 0.05, 0.08])


def test_a_return_stops_where_the_path_does():
    goes_on = np.array([[True], [False], [True]])
    targets = lambda_targets(path([0.09, 0.08, -0.3]), np.full((3, 1, 2), 0.04), goes_on, gamma=1, lam=1)
    np.testing.assert_allclose(targets[:, 0, 0], [0.04, 0.04, -0.3])


def test_discounted_value_is_optimistic_for_a_doomed_state():
    doomed, ahead, goes_on = path([0.5] * 30 + [-0.1]), np.ones((31, 1, 2)), np.ones((31, 1), dtype=bool)
    assert lambda_targets(doomed, ahead, goes_on, gamma=0.9, lam=1)[0, 0, 0] > 0
    assert lambda_targets(doomed, ahead, goes_on, gamma=0.99999, lam=1)[0, 0, 0] < 0


def test_a_branch_takes_on_the_error_that_its_path_finds():
    """The path's second action was thought to be worth 0.15, and is worth 0.1."""
    margins = np.array([[[0.25, 0.25, 0.01]], [[0.1, 0.1, 0.1]]])
    arrivals = Arrival(margins, np.zeros_like(margins), np.zeros(margins.shape, dtype=bool))
    ahead = np.array([[[0.2, 0.12, 0.2]], [[1.0, 1.0, 0.0]]])[..., None].repeat(2, axis=3)
    targets = branch_targets(arrivals, ahead, np.full((2, 1, 2), 0.15), np.ones((2, 1)), 1, 1, Shaping())
    np.testing.assert_allclose(targets[:, 0, :, 0], [[0.15, 0.07, 0.01], [0.1, 0.1, 0.0]])


def test_targets_stay_bounded_whatever_the_estimates():
    rng = np.random.default_rng(0)
    arrival = Arrival(rng.uniform(-1, 1, 1000), np.zeros(1000), rng.random(1000) < 0.1)
    assert np.abs(one_step_targets(arrival, rng.normal(0, 100, (1000, 2)), 0.999)).max() <= 1


@pytest.mark.parametrize(("failures", "episodes"), [(0, 1), (0, 5296), (3, 100), (99, 100), (100, 100), (40, 10**5)])
def test_the_bounds_are_clopper_pearson(failures, episodes):
    expected = stats.binomtest(failures, episodes).proportion_ci(0.99, method="exact")
    found = binomial.lower_bound(failures, episodes, 0.005), binomial.upper_bound(failures, episodes, 0.005)
    assert found == pytest.approx(tuple(expected), rel=1e-6, abs=1e-12)


def test_the_episodes_needed_are_just_enough():
    assert binomial.episodes_needed(1e-3, 0.01) == 4603
    assert binomial.upper_bound(0, 4603, 0.01) <= 1e-3 < binomial.upper_bound(0, 4602, 0.01)


@pytest.mark.parametrize(("rate", "episodes"), [(0.02, 1000), (0.3, 50), (0.001, 100), (0.5, 10_000)])
def test_the_failures_allowed_are_the_most_that_keep_the_bound(rate, episodes):
    allowed = binomial.failures_allowed(rate, episodes, 0.005)
    assert stats.binom.cdf(allowed, episodes, rate) <= 0.005 < stats.binom.cdf(allowed + 1, episodes, rate)


def test_no_two_purposes_or_seeds_share_a_stream():
    firsts = [stream(seed, purpose, at).random() for seed in range(8) for purpose in Purpose for at in range(8)]
    assert len(set(firsts)) == len(firsts)
