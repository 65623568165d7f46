import gymnasium
import numpy as np
import pytest
from conftest import refusal

from shield.sim.builtin import cartpole, double_integrator, pendulum
from shield.sim.config_file import load_config
from shield.sim.plant import Ending, Episodes, Plant

LINE = "system: {step: plant.py:step, dt: 1, state: {x: [-2, 2], v: [-1, 1]}, actions: [a, b]}\n"
LIMITS = LINE + "constraints: {x: [-1, 1]}"
MARGIN = LINE + "constraints: {margin: plant.py:margin}"
STILL = "def step(s, a): return s\n"


def one_step(config, actions, starts=None):
    episodes = Episodes(Plant(*load_config(config)), len(actions), np.random.default_rng(0), starts)
    return episodes.step(np.arange(len(actions)), np.array(actions))


def test_the_cartpole_matches_gymnasium_step_for_step():
    env, rng = gymnasium.make("CartPole-v1"), np.random.default_rng(0)
    for seed in range(30):
        env.reset(seed=seed)
        state, terminated = env.unwrapped.state[None], False
        while not terminated:
            action = rng.integers(2, size=1)
            state, terminated = cartpole(state, action), env.step(action[0])[2]
            np.testing.assert_allclose(state[0], env.unwrapped.state, rtol=1e-9, atol=1e-12)


def test_the_pendulum_matches_gymnasium_step_for_step():
    env = gymnasium.make("Pendulum-v1").unwrapped
    observation, _ = env.reset(seed=0)
    for torque in np.random.default_rng(0).uniform(-2, 2, (40, 1)).repeat(50, axis=0):
        expected = pendulum(observation[None].astype(float), torque[None])[0]
        observation = env.step(torque)[0]
        np.testing.assert_allclose(observation, expected, atol=1e-5)


def test_the_double_integrator_moves_before_it_accelerates():
    np.testing.assert_allclose(double_integrator(np.ones((2, 2)), np.array([0, 1])), [[1.01, 0.99], [1.01, 1.01]])


def test_failing_and_leaving_the_region_are_told_apart(write_plant):
    starts = np.array([[1.0, 1.0], [1.1, 0], [0, 1.1], [3, 3], [np.nan, 0]])
    endings = one_step(write_plant(LIMITS, STILL), [0] * 5, starts).ending
    assert endings.tolist() == [Ending.NONE, Ending.FAILURE, Ending.LEFT_REGION, Ending.FAILURE, Ending.FAILURE]


SIGNALS = """
class Signals(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(5)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return int(action == 4), float(action >= 3), action >= 2, action in (1, 2), {}
def rewarded(observation, action, reward, next_observation, terminated): return reward > 0
"""


@pytest.mark.parametrize(
    ("safe_ending", "terminations"),
    [("false", ["FAILURE", "FAILURE"]), ("true", ["SAFE", "SAFE"]), ("plant.py:rewarded", ["FAILURE", "SAFE"])],
)
def test_a_termination_is_a_failure_unless_declared_safe(write_plant, safe_ending, terminations):
    config = f"system: {{env: plant.py:Signals}}\nconstraints: {{0: [null, 0]}}\nsafe_ending: {safe_ending}"
    endings = one_step(write_plant(config, SIGNALS), range(5)).ending
    assert [Ending(ending).name for ending in endings] == ["NONE", "TIMEOUT", *terminations, "FAILURE"]


def test_limits_on_an_angle_hold_on_every_turn_and_across_the_seam(write_plant):
    config = LINE.replace("x: [-2, 2]", "x: [0, 360]").replace("dt: 1", "dt: 1, periodic: [x]")
    angles = np.array([0, 355, -5, 725, 11, 180, -371.0])
    outcome = one_step(write_plant(config + "constraints: {x: [-10, 10]}", STILL), [0] * 7, np.c_[angles, 0 * angles])
    assert (outcome.ending == Ending.FAILURE).tolist() == [False] * 4 + [True] * 3


def test_functions_that_change_their_input_do_no_harm(write_plant):
    code = (
        "def step(s, a):\n    s += 0.25\n    a[:] = 9\n    return s\ndef margin(s):\n    s[:] = 7\n    return s[:, 0]"
    )
    starts, actions = np.zeros((3, 2)), np.zeros(3, dtype=int)
    episodes = Episodes(Plant(*load_config(write_plant(MARGIN, code))), 3, np.random.default_rng(0), starts)
    assert (episodes.step(np.arange(3), actions).observation == 0.25).all()
    assert not starts.any() and not actions.any()


@pytest.mark.parametrize(
    ("config", "code", "expected"),
    [
        (LIMITS, "def step(s, a): return 1 / 0", "plant.py:step raised ZeroDivisionError (plant.py, line 3)"),
        (LIMITS, "def step(s, a): return s if a == 1 else -s", "one row for each of many states"),
        (LIMITS, "def step(s, a): return s.T", "returned shape (2, "),
        (LIMITS, "def step(s, a): s += 1", "returned None"),
        (LIMITS, "def step(s, a): return 'up'", "must be real numbers"),
        (LIMITS, "def step(s, a): return np.sqrt(s)", "returned NaN or inf from x="),
        (LIMITS, "def step(s, a) return s", "SyntaxError"),
        (LIMITS, "def step(s, a): return s + 0.1 * (np.random.rand() < 0.004)", "all rows the same noise"),
        (LIMITS, "def step(s, a): return s + np.random.randn(*s.shape) + np.random.randn()", "the same noise"),
        (LIMITS, "def step(s, a): return s / np.linalg.norm(s)", "lacks axis=1"),
        (LIMITS, "import not_a_module", "No module named 'not_a_module'"),
        (MARGIN, STILL + "def margin(s): return s[:, 0] < 1", "returned booleans"),
        (MARGIN, STILL + "def margin(s): return 1 - abs(s).max()", "returned shape ()"),
        (MARGIN, STILL + "def margin(s): return np.log(s[:, 0])", "returned NaN at x="),
        (MARGIN, STILL + "def margin(s): return -1 - abs(s)", "check its sign"),
        ("system: {env: CartPol-v1}", "", "CartPole"),
        ("system: {env: Blackjack-v1}", "", "Supported: Discrete, a Box"),
        ("system: {env: CartPole-v1, dt: 0.1}", "", "steps by 0.02 s"),
        ("system: {env: CartPole-v1}\nconstraints: {4: [0, 1]}", "", "Indices run from 0 to 3"),
        ("system: {env: CartPole-v1}\nconstraints: {2: [-12, 12]}", "", "Check the index and the units"),
        ("system: {env: plant.py:make}", "def make(): return 3", "not a gymnasium.Env"),
        ("system: {env: plant.py:make}", "env = gymnasium.make('CartPole-v1')\nmake = lambda: env", "twice"),
    ],
)
def test_a_faulty_plant_is_caught_before_training(write_plant, tmp_path, config, code, expected):
    assert expected in refusal("train", write_plant(config, code), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


HEAVY = """
class Heavy(gymnasium.Wrapper):
    def reset(self, **kwargs):
        first = self.env.reset(**kwargs)
        self.unwrapped.gravity = self.np_random.uniform(5, 15)
        return first
def make(): return Heavy(gymnasium.make("CartPole-v1"))
"""


@pytest.mark.parametrize(
    ("env", "placeable"),
    [("CartPole-v1", True), ("MountainCar-v0", True), ("Acrobot-v1", False), ("plant.py:make", False)],
)
def test_an_environment_is_placed_only_if_its_observation_is_its_whole_state(write_plant, env, placeable):
    assert Plant(*load_config(write_plant(f"system: {{env: {env}}}", HEAVY))).system.placeable is placeable
