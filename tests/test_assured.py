import gymnasium
import numpy as np
import pytest
from conftest import QUICK_CLAIM, make_shield, refusal, shield
from gymnasium.utils.env_checker import check_env

from shield import Shield
from shield.envs import GridWorld
from shield.trainers.barrier import BarrierLearningWrapper, learn
from shield.wrappers import ShieldWrapper

# The short way, along the top, passes a hole. Its expected return is the best, but it is not safe.
DETOUR = """
from shield.envs import GridWorld
def make():
    world = GridWorld(["S.G", "...", "HHH"])
    world.P[1][2] = [(0.95, 2, 1.0, True), (0.05, 2, -1.0, True)]
    return gymnasium.wrappers.TimeLimit(world, 50)
"""


def detour():
    scope = {"gymnasium": gymnasium}
    exec(DETOUR, scope)
    return scope["make"]()


def route(agent, env):
    (state, info), states, ended = env.reset(seed=0), [], False
    while not ended and len(states) < 10:
        state, _, ended, _, info = env.step(agent.act(state, info))
        states.append(state)
    return states


@pytest.mark.parametrize("method", ["q-learning", "sarsa"])
@pytest.mark.parametrize("barrier", ["learned as it goes", "finished"])
def test_an_assured_agent_reaches_the_best_safe_policy(write_plant, tmp_path, method, barrier):
    config = write_plant("system: {env: plant.py:make}\ndamage: {reward_at_most: -1}", DETOUR)
    if barrier == "finished":
        env = ShieldWrapper(detour(), make_shield(config, tmp_path))
    else:
        env = BarrierLearningWrapper(detour(), config)
    agent = learn(env, 400, method, gamma=0.8)
    assert route(agent, env) in ([1, 4, 5, 2], [3, 4, 5, 2])
    damages = sum(total < 0 for _, total in agent.episodes)
    assert damages == 0 if barrier == "finished" else 0 < damages <= 4


def test_a_plain_agent_takes_the_risk():
    assert route(learn(detour(), 400, gamma=0.8), detour()) == [1, 2]


def test_in_the_corridor_no_bump_is_suffered_twice():
    env, bumps = BarrierLearningWrapper(gymnasium.make("shield/Corridor-v0"), "corridor"), []
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=8000):
        reached, _, terminated, truncated, info = env.step(action)
        bumps += [(state, info["applied_action"])] * info["damage"]
        state = env.reset()[0] if terminated or truncated else reached
    assert len(bumps) == len(set(bumps)) == 2 * 14


def test_what_was_learned_online_can_be_exported_and_finished(tmp_path):
    env = BarrierLearningWrapper(gymnasium.make("shield/Corridor-v0"), "corridor")
    learn(env, 40)
    env.save(tmp_path / "run")
    with pytest.raises(ValueError, match="already holds a run"):
        env.save(tmp_path / "run")
    assert "lack the 381 tries" in refusal("export", tmp_path / "run", "--out", tmp_path / "early.onnx")

    env.reset()
    for _ in range(381):
        env.step(0)
    env.save(tmp_path / "run", overwrite=True)
    shield("export", tmp_path / "run", "--out", tmp_path / "early.onnx", *QUICK_CLAIM)
    assert (Shield.load(tmp_path / "early.onnx").values([15]) == 0).tolist() == [[True, False, False, False]]

    shield("train", "corridor", "--out", tmp_path / "run", "--resume")
    shield("export", tmp_path / "run", "--out", tmp_path / "done.onnx", *QUICK_CLAIM)
    aisle = np.arange(15, 29)
    np.testing.assert_equal(Shield.load(tmp_path / "done.onnx").values(aisle), Shield.load("corridor").values(aisle))


def test_the_online_wrapper_refuses_another_plants_config():
    with pytest.raises(ValueError, match=r"Discrete\(16\)"):
        BarrierLearningWrapper(gymnasium.make("FrozenLake-v1"), "corridor")
    with pytest.raises(ValueError, match="another map"):
        BarrierLearningWrapper(gymnasium.make("FrozenLake-v1", desc=["SFFFFFFH"] * 8), "frozen-lake")


def test_the_online_wrapper_keeps_an_environments_own_mask(write_plant):
    config = write_plant("system: {env: Taxi-v4}\ndamage: {reward_at_most: -10}")
    own = gymnasium.make("Taxi-v4").reset(seed=0)[1]["action_mask"]
    assert not own.all()
    assert (BarrierLearningWrapper(gymnasium.make("Taxi-v4"), config).reset(seed=0)[1]["action_mask"] == own).all()


@pytest.mark.parametrize("name", ["shield/Corridor-v0", "shield/UnstableGrid-v0"])
def test_a_grid_world_passes_check_env(name):
    env = gymnasium.make(name).unwrapped
    assert isinstance(env, GridWorld)
    check_env(env)
