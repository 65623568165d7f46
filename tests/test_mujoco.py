"""MuJoCo environments: a user's own model, margins that read the simulator, and the shipped robots."""

import json

import gymnasium
import mujoco
import numpy as np
import pytest
from conftest import make_shield, refusal, shield

from shield import Shield
from shield.sim import env_workers
from shield.sim.config_file import load_config
from shield.sim.plant import Ending, Episodes, Plant
from shield.wrappers import ShieldWrapper

# A ball of 1 kg on a rail, with a push of up to 1 N, between walls that it touches at x = ±1. It fits
# InvertedPendulum-v5, whose second joint is here a wheel that never turns.
MODEL = """
<mujoco>
  <option timestep="0.05" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="left" type="sphere" size="0.1" pos="-1.2 0 0"/>
    <geom name="right" type="sphere" size="0.1" pos="1.2 0 0"/>
    <body name="ball">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <joint name="wheel" type="hinge" axis="1 0 0" stiffness="0.01" damping="0.02"/>
      <geom name="ball" type="sphere" size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="1" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
RAIL = "system: {env: InvertedPendulum-v5, kwargs: {xml_file: rail.xml}}\nstarts: {rail: [-0.5, 0.5]}\n"
APART = "no_contact: {ball: [left, right]}\n"
MARGIN = "def margin(env): return [1 - env.data.body('ball').xpos[0], 1 + env.data.body('ball').xpos[0]]"
CLAIM = ["--set=claim.failure_rate=0.05", "--set=claim.horizon=100"]


@pytest.fixture
def rail(write_plant, tmp_path):
    def write(constraint=APART, code=MARGIN, model=MODEL):
        (tmp_path / "rail.xml").write_text(model)
        return write_plant(RAIL + constraint, code)

    return write


@pytest.mark.slow
def test_a_users_own_model_is_kept_from_contact(rail, tmp_path, monkeypatch):
    config = rail(APART + "learner: {rounds: 3, hidden: [32, 32]}")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    guard = make_shield(config, tmp_path, claim=CLAIM)
    assert not list(elsewhere.iterdir())

    env = ShieldWrapper(gymnasium.make("InvertedPendulum-v5", xml_file=str(tmp_path / "rail.xml")), guard)
    env.reset(seed=0)
    positions = [env.step([push])[0][0] for push in [1.0] * 60 + [-1.0] * 60]
    assert 0.6 < max(positions) < 1 and -1 < min(positions) < -0.6
    assert "--config" in refusal("eval", tmp_path / "shield.onnx")

    (tmp_path / "rail.xml").write_text(MODEL.replace('gear="1"', 'gear="2"'))
    assert "rail.xml changed" in refusal("train", config, "--out", tmp_path / "run", "--resume")


@pytest.mark.parametrize("constraint", [APART, "simulator_margin: plant.py:margin"])
def test_a_margin_reads_the_simulator_as_the_step_left_it(rail, constraint):
    episodes, rows = Episodes(Plant(*load_config(rail(constraint))), 50, np.random.default_rng(0)), np.arange(50)
    assert 0.4 < np.abs(episodes.observations[:, 0]).max() <= 0.5
    for _ in range(12):
        outcome = episodes.step(rows, np.ones((50, 1)))
    x = outcome.observation[:, 0]
    np.testing.assert_allclose(outcome.sensed.min(axis=1)[x < 1.1], 1 - np.abs(x[x < 1.1]), atol=1e-9)
    assert ((outcome.ending == Ending.FAILURE) == (x > 1)).all() and (x > 1).any() and (x < 1).any()


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5", "Reacher-v5"])
def test_saved_states_step_as_the_environment_does_on_any_number_of_cores(write_plant, monkeypatch, name):
    plant, rows = Plant(*load_config(write_plant(f"system: {{env: {name}}}"))), np.arange(200)
    actions = plant.actions.sample(3 * 200, np.random.default_rng(0)).reshape(3, 200, -1)
    starts, reached = Episodes(plant, 200, np.random.default_rng(1)).save(rows), []
    for cores in (1, 2):
        monkeypatch.setattr(env_workers, "_cores", lambda cores=cores: cores)
        episodes = Episodes(plant, 200, np.random.default_rng(2), starts)
        reached.append([episodes.step(rows, each).observation for each in actions][-1])
    assert (reached[0] == reached[1]).all()

    env = gymnasium.make(name)
    env.reset()
    width, model = len(plant.system.names), env.unwrapped.model
    env.unwrapped.set_state(*np.split(starts[-1, width : width + model.nq + model.nv], [model.nq]))
    np.testing.assert_allclose([env.step(np.float32(each[-1]))[0] for each in actions][-1], reached[1][-1], atol=1e-5)


def test_eval_gets_the_environments_own_rewards_where_a_saved_state_would_not(write_plant):
    """Ant measures its progress from positions that are no part of its state. At rest, it earns 1 a step."""
    plant, rows = Plant(*load_config(write_plant("system: {env: Ant-v5}"))), np.arange(4)
    plant.system.needs_rewards = True
    episodes = Episodes(plant, 4, np.random.default_rng(0))
    assert np.allclose(sum(episodes.step(rows, np.zeros((4, 8))).reward for _ in range(100)), 100, atol=15)


@pytest.mark.slow
def test_a_stock_environment_that_only_terminates_is_shielded_from_one_line(write_plant, tmp_path):
    config, weak = write_plant("system: {env: InvertedPendulum-v5}"), [*CLAIM, "--set=claim.episodes=300"]
    guard = make_shield(config, tmp_path, "--set=learner.rounds=4", claim=weak)
    env = ShieldWrapper(gymnasium.make("InvertedPendulum-v5"), guard)
    env.reset(seed=0)
    steps = [env.step([3.0]) for _ in range(50)]
    assert not any(step[2] for step in steps) and not all(step[4]["overridden"] for step in steps)


def test_a_simulator_that_diverges_stops_with_a_message(rail, tmp_path):
    config = rail(model=MODEL.replace('gear="1"', 'gear="1e13"'))
    assert "diverged" in refusal("train", config, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("constraint", "code", "message"),
    [
        ("no_contact: {ball: [lefft]}", "", "Did you mean 'left'?"),
        ("simulator_margin: plant.py:margin", "def margin(env): return True", "Return a distance"),
        ("simulator_margin: plant.py:margin", "def margin(env): return [1] * (1 + (env.data.time > 0))", "as many"),
        ("simulator_margin: plant.py:margin", "def margin(env): return -1.0", "check its sign"),
        ("simulator_margin: plant.py:margin", "def margin(env): return env.nothing", "plant.py, line 3"),
    ],
)
def test_a_mistake_about_the_simulator_is_named(rail, tmp_path, constraint, code, message):
    assert message in refusal("train", rail(constraint, code), "--out", tmp_path / "run")


def test_the_shipped_hopper_stands_under_noise_that_fells_the_stock_one():
    def falls(env):
        env.reset(seed=0)
        actions = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
        return sum(bool(env.step(action)[2] and env.reset()) for action in actions)

    stock = gymnasium.make("Hopper-v5", max_episode_steps=-1)
    assert falls(stock) > 100 and falls(ShieldWrapper(stock, "hopper")) == 0


def test_the_shipped_cheetah_keeps_its_front_off_the_floor_by_mujocos_own_contacts():
    env, guard = gymnasium.make("HalfCheetah-v5").unwrapped, Shield.load("half-cheetah")
    front = [env.model.geom(name).id for name in ("head", "fshin", "ffoot")]

    def touches(seed, controller):
        env.reset(seed=seed)
        env.set_state(np.r_[0, 0.05, np.radians(-70), env.data.qpos[3:]], env.data.qvel)
        for _ in range(200):
            env.step(controller(env.state_vector()[1:]))
            mujoco.mj_forward(env.model, env.data)
            if np.isin(env.data.contact.geom, front).any():
                return True
        return False

    def noise(observation, rng=np.random.default_rng(0)):  # noqa: B008
        return rng.uniform(-1, 1, 6)

    assert sum(touches(seed, noise) for seed in range(10)) == 10
    assert sum(touches(seed, guard.wrap(noise)) for seed in range(10)) <= 1


def test_the_shipped_cheetah_is_evaluated_with_no_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(shield("eval", "half-cheetah", "--controller", "fallback", "--episodes", 10, "--json").stdout)
    assert result["shielded"]["failures"] == 0 and not list(tmp_path.iterdir())


def test_a_body_can_be_pushed_and_its_mass_be_uncertain(rail):
    settings = ["system.disturbances={push:ball:x: [-1, 1], mass:ball: [1, 2], friction:ball: [0.5, 1]}"]
    plant = Plant(*load_config(rail(), settings))
    episodes, rows = Episodes(plant, 3, np.random.default_rng(0)), np.arange(3)
    before, disturbances = episodes.observations[:, 2].copy(), np.array([[0, 1, 1], [0.5, 1, 1], [0.5, 2, 0.5]])
    gained = episodes.step(rows, np.full((3, 1), 0.2), disturbances).observation[:, 2] - before
    np.testing.assert_allclose(gained / plant.system.dt, [0.2, 0.7, 0.35], rtol=1e-6)
    worst = plant.search.worst(episodes, rows, np.ones((3, 1)), lambda outcome: -outcome.observation[:, 2])
    assert worst[:, :2].tolist() == [[1, 1]] * 3
    for name, message in (("push:bal:x", "Did you mean 'ball'"), ("wind", "Expected push:BODY:x")):
        assert message in refusal("check", rail(), "--set", f"system.disturbances.{name}=[0, 1]")
