import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from conftest import ROOT
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from shield import Reason
from shield.wrappers import ShieldWrapper, VectorShieldWrapper

KEYS = ["proposed_action", "applied_action", "overridden", "safety_value", "reason"]


def vector(mode, wrappers=(), how="sync"):
    settings = {"autoreset_mode": mode}
    return gymnasium.make_vec("CartPole-v1", 3, how, settings, wrappers, max_episode_steps=25)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_wrapper_passes_check_env_and_can_be_remade(cartpole):
    env = ShieldWrapper(gymnasium.make("CartPole-v1"), cartpole, override_penalty=0.5)
    check_env(env, skip_render_check=True)
    assert gymnasium.make(env.spec).override_penalty == pickle.loads(pickle.dumps(env)).override_penalty == 0.5


@pytest.mark.parametrize("action", [0, 1, np.nan])
def test_a_constant_push_lasts_the_whole_episode_and_pays_for_overrides(cartpole, action):
    env = ShieldWrapper(gymnasium.make("CartPole-v1"), cartpole, override_penalty=0.25)
    observation, _ = env.reset(seed=0)
    for _ in range(500):
        expected = cartpole.filter(observation, action)
        observation[:] = 0  # an agent that scribbles on what it is handed
        observation, reward, terminated, truncated, info = env.step(action)
        assert [info[key] for key in KEYS[1:]] == pytest.approx(list(expected[:4]), abs=1e-5)
        assert reward == 1 - 0.25 * info["overridden"]
        assert not terminated
    assert truncated


def test_the_mask_marks_the_actions_that_are_applied_as_proposed(cartpole):
    env, rng, restricted = ShieldWrapper(gymnasium.make("CartPole-v1"), "cartpole"), np.random.default_rng(0), 0
    _, info = env.reset(seed=0)
    for _ in range(400):
        mask, action = info["action_mask"], int(rng.random() < 0.8)
        assert mask.dtype == np.int8 and mask.any() and (mask == env.action_masks()).all()
        restricted += not mask.all()
        info = env.step(action)[4]
        assert (info["proposed_action"], info["applied_action"] == action) == (action, mask[action])
    assert restricted > 20


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_wrapper_matches_single_wrappers_in_each_autoreset_mode(cartpole, mode):
    ours = VectorShieldWrapper(vector(mode), cartpole, override_penalty=0.5)
    reference = vector(mode, [lambda env: ShieldWrapper(env, cartpole, override_penalty=0.5)])
    ours.reset(seed=1), reference.reset(seed=1)
    rng, overrides = np.random.default_rng(0), 0
    for step in range(120):
        actions = rng.choice([1, 1, 1, 0, 7], 3)
        (*results, info), (*expected, single) = ours.step(actions), reference.step(actions)
        np.testing.assert_equal(results, expected)
        np.testing.assert_equal(info["action_mask"], single["action_mask"])
        for got, want in ((info, single), (info.get("final_info", {}), single.get("final_info", {}))):
            for key in set(KEYS) & set(want):
                np.testing.assert_allclose(got[key][want[f"_{key}"]], want[key][want[f"_{key}"]], atol=1e-4)
        if mode is AutoresetMode.NEXT_STEP:
            assert (info["_reason"] == single.get("_reason", False)).all()
        overrides += info["overridden"].sum()
        # Staggered episodes, and the resets that DISABLED leaves to the caller.
        chosen = (results[3] & (mode is AutoresetMode.DISABLED)) | (np.arange(3) == step - 5)
        if chosen.any():
            ours.reset(options={"reset_mask": chosen.copy()}), reference.reset(options={"reset_mask": chosen.copy()})
    assert overrides > 50


@pytest.mark.parametrize("how", ["async", "vector_entry_point"])
def test_other_vector_environments_are_shielded_too(cartpole, how):
    env = VectorShieldWrapper(gymnasium.make_vec("CartPole-v1", 2, how), cartpole)
    env.reset(seed=0)
    steps = [env.step([1, 0]) for _ in range(100)]
    env.close()
    assert not np.any([step[2] for step in steps])
    assert Reason.LOW_VALUE in np.concatenate([step[4]["reason"] for step in steps])


def slowed(env):
    env.unwrapped.tau = 0.05
    return env


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gymnasium.make("Acrobot-v1"), "observation space is a Box of 6 values"),
        (lambda: gymnasium.make("FrozenLake-v1"), r"observation space is Discrete\(16\)"),
        (lambda: slowed(gymnasium.make("CartPole-v1")), "time step is 0.05 s.*0.02 s"),
        (lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), "rescales"),
        (lambda: gymnasium.wrappers.MaxAndSkipObservation(gymnasium.make("CartPole-v1"), 4), "repeats actions"),
        (
            lambda: gymnasium.wrappers.TransformAction(
                gymnasium.make("CartPole-v1"), lambda action: action - 1, gymnasium.spaces.Discrete(2, start=1)
            ),
            "action space is Discrete.2, start=1",
        ),
    ],
)
def test_another_plant_is_refused(cartpole, make, cause):
    with pytest.raises(ValueError, match=cause):
        ShieldWrapper(make(), cartpole)


@pytest.mark.parametrize(
    ("wrapper", "cause"), [(slowed, "time step"), (gymnasium.wrappers.NormalizeObservation, "rescales")]
)
def test_another_plant_is_refused_inside_a_vector_environment(cartpole, wrapper, cause):
    with pytest.raises(ValueError, match=cause):
        VectorShieldWrapper(vector(AutoresetMode.NEXT_STEP, [wrapper]), cartpole)


def test_a_step_before_any_reset_is_refused(cartpole):
    with pytest.raises(gymnasium.error.ResetNeeded):
        ShieldWrapper(gymnasium.make("CartPole-v1"), cartpole).step(0)


@pytest.mark.slow
def test_the_example_agent_fails_only_without_the_shield():
    script = [sys.executable, ROOT / "examples" / "train_agent.py", "2048"]
    without, shielded = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
    assert int(without.split()[3]) > 50
    assert shielded.startswith("With the shield: 0 failures in 2048 steps")
