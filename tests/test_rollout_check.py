"""The rollout check, against the double integrator's closed form."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
from conftest import refusal, shield

from shield import Reason, Shield, ShieldError
from shield.sim import builtin
from shield.wrappers import ShieldWrapper


def test_it_passes_more_than_the_threshold_does_and_nothing_that_cannot_stop():
    guard, rng = Shield.load("double-integrator"), np.random.default_rng(0)
    checked = pickle.loads(pickle.dumps(guard.with_rollout(builtin.double_integrator, steps=300)))
    speed = 0.01 * rng.integers(10, 150, 2000)
    room = rng.uniform(-0.004, 0.004, 2000)
    states = np.c_[1 - room - speed * (speed + 0.01) / 2, speed]
    alone, decisions = (
        guard.filter_batch(states, np.zeros(2000, int)),
        checked.filter_batch(states, np.zeros(2000, int)),
    )
    assert decisions.overridden[room < 0].all()
    assert (~decisions.overridden).sum() > 1.5 * (~alone.overridden).sum() > 0
    assert ((decisions.value >= checked.threshold) == ~decisions.overridden).all()
    assert [checked.filter(state, 0).reason for state in states[:20]] == decisions.reason[:20].tolist()


def test_the_model_can_refuse_what_the_file_passes_and_bad_inputs_never_reach_it(cartpole):
    def broken(states, actions):
        assert np.isfinite(states).all() and set(actions) <= {0, 1}
        return states * np.nan

    decisions = cartpole.with_rollout(broken).filter_batch(
        [[0, 0, 0, 0]] * 2 + [[9, 0, 0, 0], [np.nan] * 4], [1, 7, 1, 1]
    )
    assert decisions.reason.tolist() == [Reason.LOW_VALUE, 5, 4, 6]
    assert decisions.action[0] == cartpole.fallback([[0, 0, 0, 0]])[0]


def test_it_works_in_a_wrapper_and_with_continuous_actions(cartpole):
    env = ShieldWrapper(gymnasium.make("CartPole-v1"), cartpole.with_rollout(builtin.cartpole))
    env.reset(seed=0)
    assert not any(env.step(1)[2] for _ in range(150))
    pendulum = Shield.load("pendulum").with_rollout(builtin.pendulum)
    assert pendulum.filter([1, 0, 0], 5).action == [2] and pendulum.filter([0.92, 0.39, 1], [2]).overridden


def test_a_plant_that_one_path_cannot_speak_for_is_refused(cartpole):
    with pytest.raises(ShieldError, match="one exact path"):
        Shield.load("corridor").with_rollout(builtin.cartpole)
    with pytest.raises(ShieldError, match="Pass margin="):
        Shield.load("hopper").with_rollout(builtin.cartpole)
    with pytest.raises(ShieldError, match="returned shape"):
        cartpole.with_rollout(lambda states, actions: states[:, 0]).filter([0, 0, 0, 0], 1)
    assert "step function" in refusal("eval", "corridor", "--rollout", 5)


def test_eval_measures_it():
    options = "--rollout", 20, "--episodes", 100, "--horizon", 50, "--json"
    result = json.loads(shield("eval", "cartpole", *options).stdout)
    assert result["changes"] == ["a rollout check of 20 steps"]
    assert result["shielded"]["failures"] == 0 < result["unshielded"]["failures"]
