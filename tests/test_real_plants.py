"""Disturbances, sensor noise and delay, against the double integrator's closed form."""

import json
import pickle

import numpy as np
import pytest
from conftest import QUICK_CLAIM, make_shield, refusal, shield
from test_native import assert_same_decisions

from shield import Reason, Shield, ShieldError
from shield.sim.config_file import load_config
from shield.sim.plant import Episodes, Plant
from shield.trainers.export import open_run
from shield.trainers.run_folder import RunFolder
from shield.trainers.training import Trainee

MASS = """
system:
  step: plant.py:step
  dt: 0.05
  state: {x: [-1.2, 1.2], v: [-2.5, 2.5]}
  actions: [left, right]
constraints: {x: [-1, 1]}
"""
STEP = """
def step(s, a, d=None, mass=1):
    push = (a[:, 0] if a.ndim > 1 else 2 * a - 1) / mass + (0 if d is None else d.sum(axis=1))
    return s + 0.05 * np.c_[s[:, 1], push]
def veering(s, a, d): return step(s, a, d[:, [0]] * np.sin(d[:, [1]]))
"""
TABLE = "--set=learner.grid=[81, 81]", "--set=learner.rounds=3"
SMALL = "--set=learner.hidden=[48, 48, 48]", "--set=learner.rounds=5"
WIND = "--set=system.disturbances={wind: [-0.4, 0.4]}"
GUSTS = "--set=system.disturbances={a: [-0.1, 0.1], b: [-0.2, 0], c: [0, 0.2], d: [-0.1, 0.1]}"
STATES = np.random.default_rng(0).uniform([-1, -2], [1, 2], (5000, 2))


def room_to_stop(states, braking):
    x, v = states.T
    return 1 - np.sign(v) * x - v**2 / (2 * braking) - 0.025 * np.abs(v)


def admitted(guard, states, memory=None):
    return ~guard.filter_batch(states, guard.fallback(states, memory), memory).overridden


def evaluation(file, config, *options, status=0):
    arguments = "eval", file, "--config", config, "--episodes", 300, "--json", *options
    return json.loads(shield(*arguments, status=status).stdout)["shielded"]


@pytest.mark.parametrize(
    "settings",
    [
        (WIND, *TABLE),
        pytest.param((WIND, *SMALL), marks=pytest.mark.slow),
        pytest.param((GUSTS, *SMALL), marks=pytest.mark.slow),
        pytest.param((GUSTS, *SMALL, "--set=system.actions={push: [-1, 1]}"), marks=pytest.mark.slow),
    ],
    ids=["table", "enumerated", "learned adversary", "continuous"],
)
def test_the_safe_set_is_that_of_the_worst_disturbance(settings, write_plant, tmp_path):
    guard = make_shield(write_plant(MASS, STEP), tmp_path, *settings)
    room, passes = room_to_stop(STATES, braking=0.6), admitted(guard, STATES)
    assert not passes[room < -0.02].any() and passes[room > 0].mean() > 0.8
    assert "the worst found within" in shield("inspect", tmp_path / "shield.onnx").stdout
    plant = [each for each in settings if "system" in each]
    assert evaluation(tmp_path / "shield.onnx", tmp_path / "plant.yaml", *plant)["failures"] <= 6


def test_eval_tries_a_plain_shield_under_what_it_was_not_made_for(write_plant, tmp_path):
    config, file = write_plant(MASS, STEP), tmp_path / "shield.onnx"
    make_shield(config, tmp_path, *TABLE)
    assert evaluation(file, config)["failures"] <= 6
    for change in (WIND, "--set=system.delay=3", "--set=system.noise.v=0.3", "--set=system.kwargs.mass=1.5"):
        assert evaluation(file, config, change, status=1)["failures"] > 60
    text = shield("eval", "cartpole", "--episodes", 50, "--set", "system.kwargs.push=6", status=1).stdout
    assert 'With system.kwargs = {"push": 6}, where the file has none' in text
    assert "the file fixes this" in refusal("eval", "cartpole", "--set", "override.mode=smooth")
    assert "never trusted" in refusal("eval", "cartpole", "--set", "margin=evil.py:margin")


def test_the_search_finds_a_worst_case_that_lies_between_the_bounds_and_needs_two_disturbances(write_plant):
    settings = "system.step=plant.py:veering", "system.disturbances={wind: [0, 0.4], bearing: [-3, 3]}"
    plant, rows, worst = Plant(*load_config(write_plant(MASS, STEP), settings)), np.arange(200), None
    episodes, pushes = Episodes(plant, 200, np.random.default_rng(0), STATES[:200]), []
    for _ in range(20):
        worst = plant.search.worst(episodes, rows, np.ones(200, int), lambda outcome: -outcome.observation[:, 1], worst)
        pushes.append(worst[:, 0] * np.sin(worst[:, 1]) / 0.4)
    assert pushes[0].mean() > 0.7 and pushes[-1].min() > 0.997
    np.testing.assert_array_equal(episodes.observations, STATES[:200])


@pytest.mark.slow
def test_training_against_a_learned_adversary_resumes_exactly(write_plant, tmp_path):
    config, settings = write_plant(MASS, STEP), (GUSTS, "--set=learner.hidden=[8]", "--set=learner.rounds=2")
    shield("train", config, "--out", tmp_path / "run", *settings)
    whole = open_run(tmp_path / "run")
    expected, folder = whole.learner.state(), RunFolder(tmp_path / "run")
    (tmp_path / "run" / "checkpoint.npz").unlink()
    Trainee(whole.run, whole.plant).train(folder, pause=lambda: True)
    shield("train", config, "--out", tmp_path / "run", "--resume")
    assert any(name.startswith("adversary") for name in expected)
    np.testing.assert_equal(open_run(tmp_path / "run").learner.state(), expected)


def test_an_environments_attribute_can_be_uncertain(write_plant):
    config = write_plant("system: {env: CartPole-v1, disturbances: {force_mag: [5, 10]}}")
    episodes = Episodes(Plant(*load_config(config)), 2, np.random.default_rng(0), np.zeros((2, 4)))
    speeds = episodes.step(np.arange(2), np.ones(2, int), np.array([[5.0], [10.0]])).observation[:, 1]
    assert speeds[1] == pytest.approx(2 * speeds[0])
    assert "Did you mean 'gravity'" in refusal("check", config, "--set", "system.disturbances={gravty: [9, 10]}")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (MASS + "disturbances: {wind: [1, 0]}", "reversed"),
        (MASS.replace("  dt", "  noise: {z: 1}\n  dt"), "system.noise.z: No such observation"),
        (MASS.replace("  dt", "  noise: {x: -1}\n  dt"), "greater than or equal to 0"),
        (MASS.replace("  dt", "  delay: 0.1\n  dt"), "valid integer"),
        (MASS.replace("  dt", "  delay: 1\n  idle_action: up\n  dt"), "system.idle_action: No such action"),
        (MASS.replace("  dt", "  delay: 1\n  dt") + "damage: plant.py:step", "A barrier needs exact"),
        ("system: {env: FrozenLake-v1, delay: 1}", "not numbered states"),
        ("system: {env: Acrobot-v1, disturbances: {torque_noise_max: [0, 1]}}", "cannot be saved and restored"),
    ],
)
def test_a_condition_that_cannot_be_met_is_refused(config, message, write_plant):
    assert message in refusal("check", write_plant(config, STEP))


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    (folder / "plant.py").write_text(f"import numpy as np\n{STEP}")
    (folder / "plant.yaml").write_text(MASS.replace("  dt", "  delay: 2\n  noise: {v: 0.01}\n  dt"))
    make_shield(folder / "plant.yaml", folder, *SMALL, claim=[*QUICK_CLAIM, "--set=override.hold_steps=1"])
    return folder


@pytest.mark.xdist_group("late")
def test_a_shield_with_a_delay_holds_on_a_plant_written_here(late):
    guard, rng = Shield.load(late / "shield.onnx"), np.random.default_rng(0)
    for side in (0, 1):
        safe, state, waiting, positions = guard.wrap(lambda seen, side=side: side), np.zeros(2), [0, 0], []
        for _ in range(300):
            waiting.append(safe(state + rng.normal(0, [0, 0.01])))
            state = state + 0.05 * np.array([state[1], 2 * waiting.pop(0) - 1])
            positions.append(abs(state[0]))
            assert safe.memory[1:].tolist() == waiting
        assert 0.7 < max(positions) < 1


@pytest.mark.xdist_group("late")
def test_the_actions_in_flight_decide_and_are_never_guessed(late):
    guard = pickle.loads(pickle.dumps(Shield.load(late / "shield.onnx")))
    rushing = STATES[STATES[:, 1] > 0.5]
    braking, pushing = (admitted(guard, rushing, np.tile([0, a, a], (len(rushing), 1))).sum() for a in (0, 1))
    assert braking > 1.15 * pushing > 0
    assert guard.filter([0, 0], 1, [0, np.nan, 0]).reason == Reason.INVALID_OBSERVATION
    assert guard.filter([0, 0], 1, [0, 0, 7]).reason == Reason.OUT_OF_DOMAIN
    for call in (lambda: guard.filter([0, 0], 1), lambda: guard.filter_batch([[0, 0]], [1])):
        with pytest.raises(ShieldError, match="needs the actions in flight"):
            call()
    assert_same_decisions(late / "shield.onnx", 5000)


@pytest.mark.xdist_group("late")
def test_every_command_takes_a_file_with_a_delay(late, tmp_path):
    file, config = late / "shield.onnx", ("--config", late / "plant.yaml")
    text = shield("inspect", file).stdout
    assert "Delay             2 steps" in text and "v 0.01" in text and "a Box of 2 values" in text
    assert evaluation(file, config[1], "--set=system.delay=6", status=1)["failures"] > 60
    shield("run", file, *config, "--seconds", 0.3, "--record", tmp_path / "flight")
    shield("replay", tmp_path / "flight", file)
    (tmp_path / "prompt.yaml").write_text(MASS.replace("plant.py", str(late / "plant.py")))
    shield("report", file, "--config", tmp_path / "prompt.yaml", "--episodes", 20, "--out", tmp_path / "a.html")
    assert "system.delay = 0, where the file has 2" in (tmp_path / "a.html").read_text()


def test_noise_at_an_end_stop_overrides_nothing(tank, tmp_path):
    noisy = "--set=system.noise.inflow=0.01", "--set=learner.grid=[45, 41]", "--set=learner.rounds=4"
    narrow = "--set=system.state.level=[0, 22]", "--set=constraints.level=[0.2, 20]"
    guard = make_shield(tank, tmp_path, *noisy, *narrow)
    assert [guard.filter([10, inflow], 1).reason for inflow in (1.03, 1.2)] == [Reason.PASSED, Reason.OUT_OF_DOMAIN]
