import numpy as np
import pytest
from conftest import ROOT
from mdps import random_table, reachable, reference_need

from shield.sim.config import Config
from shield.sim.plant import Plant
from shield.trainers.barrier import END, Barrier, PlainBarrier, solve, tries_needed
from shield.trainers.barrier.learner import BarrierLearner


def as_arrays(table):
    actions = len(table[0])
    rows = [
        (state * actions + action, END if ends else reached, reward < 0)
        for state, action in np.ndindex(len(table), actions)
        for _, reached, reward, ends in table[state][action]
    ]
    return len(table), actions, *map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize("budget", [0, 1, 4])
def test_the_solver_and_the_learner_match_the_slow_reference_in_any_order(budget):
    needs = set()
    for seed in range(150):
        table = random_table(seed)
        states, actions, *transitions = as_arrays(table)
        expected = reference_need(table, budget=budget)
        np.testing.assert_equal(solve(states, actions, *transitions, budget), expected)

        barrier = Barrier(states, actions, budget)
        for row in np.random.default_rng(seed).permutation(2 * len(transitions[0])) // 2:
            barrier.observe(*(column[row] for column in transitions))
        np.testing.assert_equal(barrier.need, expected)
        np.testing.assert_equal(barrier.earned(tries=2), expected)
        needs |= set(expected.flat)
    assert needs >= {0, 1, budget + 1}


def test_an_allowed_pair_never_leads_to_damage_or_to_a_dead_end():
    checked = 0
    for seed in range(300):
        table = random_table(seed)
        allowed = solve(*as_arrays(table)) == 0
        for state, action in np.argwhere(allowed):
            for _, reached, reward, ends in table[state][action]:
                assert reward == 0 and (ends or allowed[reached].any())
                checked += 1
    assert checked > 1000


def test_an_ending_without_damage_is_safe_and_an_unlisted_pair_is_not():
    assert solve(2, 2, [0, 1], [END, 1], [False, False]).tolist() == [[0, 1], [1, 1]]


def test_a_pass_is_earned_by_tries_and_by_what_follows():
    barrier = Barrier(2, 2)
    barrier.observe([0] * 9 + [1] * 9 + [2] * 3, [0] * 9 + [1] * 9 + [1] * 3, [False] * 21)
    assert not barrier.need.any()
    assert barrier.earned(tries=3).tolist() == [[0, 0], [0, 1]]
    assert barrier.earned(tries=4).tolist() == [[0, 1], [1, 1]]
    assert tries_needed(256, rarest=0.05, risk=1e-6) == 388


def test_one_damage_spreads_down_a_chain_at_once_where_the_plain_update_crawls():
    ours, plain = Barrier(100, 1), PlainBarrier(100, 1)
    for state in range(100):
        for barrier in (ours, plain):
            barrier.observe(state, END if state == 99 else state + 1, state == 99)
    assert (ours.need.sum(), plain.need.sum()) == (100, 1)
    plain.observe(98, 99, False)
    assert plain.need.sum() == 2


@pytest.mark.parametrize(("pair", "reached"), [(4, 0), (-1, 0), (0, 2), (0, -3), (0.5, 0), (2**32, 0)])
def test_a_transition_outside_the_table_is_refused(pair, reached):
    with pytest.raises(ValueError, match="not in the table"):
        Barrier(2, 2).observe(pair, reached, False)


@pytest.mark.slow
def test_with_the_table_hidden_episodes_find_the_exact_barrier_on_200_random_mdps():
    nontrivial = 0
    for seed in range(200):
        config = {"system": {"env": "mdps.py:Hidden", "kwargs": {"seed": seed}}, "damage": {"reward_at_most": -1}}
        learner = BarrierLearner(Plant(Config.model_validate(config), ROOT / "tests"), "episodes")
        rng = np.random.default_rng(seed)
        while not learner.finished:
            list(learner.train_round(0, rng))
        table = random_table(seed)
        exact = reference_need(table) == 0
        learned = learner.result().allows(np.arange(len(table))[:, None])
        assert not (learned & ~exact).any(), seed
        states = reachable(table, exact, start=0)
        assert (learned == exact)[states].all(), seed
        nontrivial += len(states) > 2
    assert nontrivial > 60
