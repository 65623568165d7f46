"""MultiDiscrete actions, Dict observations and a Box of any shape, through real environments."""

import runpy

import gymnasium
import numpy as np
import pytest
from conftest import QUICK_CLAIM, make_shield, refusal, shield
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from shield import Reason, Shield
from shield.wrappers import ShieldWrapper, VectorShieldWrapper

CODE = """
from gymnasium.spaces import *
class Walk(gymnasium.Env):
    "Moves by the sum of its action's parts, and falls off past 0 and 9."
    observation_space, action_space = Discrete(10), MultiDiscrete([3, 2], start=[-1, 0])
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at = int(self.np_random.integers(1, 9))
        return self.at, {}
    def step(self, action):
        assert action in self.action_space
        self.at = int(np.clip(self.at + sum(action), 0, 9))
        return self.at, 0.0, self.at in (0, 9), False, {}

class Mass(gymnasium.Env):
    "Hides its state, so it is learned from its episodes alone."
    observation_space = Dict([("x", Box(-99, 99, ())), ("rest", Box(-99, 99, (2,))), ("gear", Discrete(2))])
    action_space = Box(np.array([[0.1], [-0.35]]), np.array([[3000.1], [0.35]]), dtype=np.float64)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-0.3, 0.3, 2)
        return self.observe(), {}
    def step(self, action):
        low, high = self.action_space.low, self.action_space.high
        assert action.dtype == np.float64 and action.shape == (2, 1) and ((action >= low) & (action <= high)).all()
        self.x, self.v = self.x + 0.1 * self.v, self.v + 0.1 * (action[0, 0] / 1500 - 1)
        return self.observe(), 1.0, bool(abs(self.x) > 1), False, {}
    def observe(self):
        return {"gear": 1, "x": np.array(self.x, np.float32), "rest": np.float32([self.v, 0])}

def steer(observation):
    return [[1500 - 1500 * (observation["x"] + observation["rest"][0])], [[9, 0][observation["gear"]]]]

def odd(observation="Box(0, 1, (1,))", action="Discrete(2)"):
    env = Walk()
    env.observation_space, env.action_space = eval(observation), eval(action)
    return env
"""
WALK = "system: {env: plant.py:Walk}\nlearner: {rounds: 2}"
MASS = "system: {env: plant.py:Mass}\nconstraints: {x: [-1, 1]}\nlearner: {rounds: 4, hidden: [32, 32]}"
FULL = np.array([[3000.1], [0.35]])
pytestmark = pytest.mark.xdist_group("spaces")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaces")
    (folder / "plant.py").write_text(f"import gymnasium\nimport numpy as np\n{CODE}")
    (folder / "plant.yaml").write_text(MASS)
    make_shield(folder / "plant.yaml", folder, claim=[*QUICK_CLAIM, "--set=override.hold_steps=3"])
    return folder


@pytest.fixture
def envs(folder):
    return runpy.run_path(str(folder / "plant.py"))


@pytest.mark.parametrize(
    "how", [pytest.param("", marks=pytest.mark.slow), "\ndamage: {terminated: true}"], ids=["value", "barrier"]
)
def test_a_multi_discrete_action_passes_if_its_sum_is_safe(write_plant, tmp_path, how):
    guard = make_shield(write_plant(WALK + how, CODE), tmp_path)
    envs = runpy.run_path(str(tmp_path / "plant.py"))
    for at in range(1, 9):
        for action in ([first, second] for first in (-1, 0, 1) for second in (0, 1)):
            decision = guard.filter(at, action)
            assert decision.overridden == (not 0 < at + sum(action) < 9)
            assert 0 < at + decision.action.sum() < 9 and decision.action.dtype == np.int64
    for action in ([2, 0], [0, -1], [0.5, 0], [np.nan, 1], [-(2**63), 2**63 - 1]):
        assert guard.filter(4, action).reason == Reason.INVALID_ACTION

    env = ShieldWrapper(envs["Walk"](), guard)
    env.reset(seed=0)
    assert not any(env.step(np.array([1, 1]))[2] for _ in range(20))
    assert "MultiDiscrete([3, 2]" in shield("inspect", tmp_path / "shield.onnx").stdout
    shield("eval", tmp_path / "shield.onnx", "--config", tmp_path / "plant.yaml", "--episodes", 20)


@pytest.mark.slow
def test_nearest_changes_a_listed_action_by_the_fewest_steps(write_plant, tmp_path):
    guard = make_shield(write_plant(WALK, CODE), tmp_path, claim=[*QUICK_CLAIM, "--set=override.mode=nearest"])
    for at, proposed, steps in ((7, [1, 1], 1), (8, [1, 1], 2), (8, [1, 0], 1), (1, [-1, 0], 1)):
        applied = guard.filter(at, proposed).action
        assert np.abs(applied - proposed).sum() == steps and 0 < at + applied.sum() < 9


@pytest.mark.slow
def test_a_dict_is_read_by_key_or_as_its_concatenation(folder):
    guard = Shield.load(folder / "shield.onnx")
    assert guard.manifest.observations.names == ["x", "rest.0", "rest.1", "gear"]
    for x, v, overridden in ((0.0, 0.0, False), (0.7, 0.75, True)):
        by_key = guard.filter({"gear": 1, "rest": [v, 0], "x": x}, FULL)
        batch = guard.filter_batch({"gear": [1, 1], "rest": [[v, 0]] * 2, "x": [x, x]}, [FULL, FULL])
        assert by_key.value == guard.filter([x, v, 0, 1], FULL.ravel()).value == pytest.approx(batch.value[1], abs=1e-5)
        assert by_key.overridden == overridden and by_key.action.shape == (2, 1) and batch.action.shape == (2, 2)
    with pytest.raises(ValueError, match=r"lacks \['gear'\]"):
        guard.filter({"rest": [0, 0], "x": 0}, FULL)
    with pytest.raises(ValueError, match="'rest' of shape"):
        guard.filter({"gear": 1, "rest": [0], "x": 0}, FULL)


@pytest.mark.slow
def test_where_no_episode_went_nothing_passes(folder):
    guard = Shield.load(folder / "shield.onnx")
    states = [[0.9, 1.5, 0, 1], [-0.9, -1.5, 0, 1], [0, 0, 0, 0], [0, 0, 1, 1]]
    assert guard.filter_batch(states, guard.fallback(states)).overridden.all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_the_wrapper_keeps_the_environments_own_shape_type_and_bounds(folder, envs):
    env = ShieldWrapper(envs["Mass"](), folder / "shield.onnx")
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    for action in [FULL] * 100 + [2 * FULL, -FULL, np.nan * FULL] * 30:
        _, _, terminated, _, info = env.step(action)
        assert not terminated and "action_mask" not in info
    assert info["overridden"] and info["reason"] == Reason.INVALID_ACTION
    env.reset(seed=0)
    assert not env.step(FULL)[4]["overridden"]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.slow
def test_the_vector_wrapper_clears_the_hold_of_an_episode_that_ends(folder, envs, mode):
    def make(limit):
        return lambda: gymnasium.wrappers.TimeLimit(envs["Mass"](), limit)

    vector = VectorShieldWrapper(
        gymnasium.vector.SyncVectorEnv([make(1), make(9)], autoreset_mode=mode), folder / "shield.onnx"
    )
    vector.reset(seed=0)
    assert vector.step(np.stack([FULL, FULL]) * np.nan)[4]["overridden"].tolist() == [True, True]
    for _ in range(2):
        info = vector.step(np.stack([FULL, FULL]))[4]
        assert info["overridden"].tolist() == [False, True] and info["applied_action"].shape == (2, 2)


@pytest.mark.slow
def test_eval_hands_a_controller_the_dict(folder):
    options = "--config", folder / "plant.yaml", "--controller", f"{folder}/plant.py:steer", "--episodes", 10
    assert "Steps overridden  0.00%" in shield("eval", folder / "shield.onnx", *options).stdout


def test_other_action_bounds_are_refused():
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    with pytest.raises(ValueError, match=r"\[-1, 1\], but this shield was made for a Box of \[-2, 2\]"):
        ShieldWrapper(env, "pendulum")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ('action: "MultiBinary(2)"', "Supported: Discrete, MultiDiscrete, and a bounded Box"),
        ('action: "Dict(a=Discrete(2))"', "Supported: Discrete, MultiDiscrete, and a bounded Box"),
        ('action: "Box(0, 5, (1,), int)"', "Supported: Discrete, MultiDiscrete, and a bounded Box"),
        ('action: "Box(0, np.inf, (1,))"', "unbounded"),
        ('action: "Box(1, 1, (1,))"', "low below high"),
        ('action: "MultiDiscrete([10] * 30)"', "256 combinations"),
        ('observation: "Tuple([Discrete(2)])"', "Supported: Discrete, a Box, and a Dict"),
        ('observation: "Dict(a=Text(2))"', "Supported: Discrete, a Box, and a Dict"),
    ],
)
def test_any_other_space_gets_the_list_of_those_supported(write_plant, tmp_path, kwargs, message):
    config = write_plant(f"system: {{env: plant.py:odd, kwargs: {{{kwargs}}}}}", CODE)
    assert message in refusal("train", config, "--out", tmp_path / "run")
