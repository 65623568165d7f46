"""Learners and calibration, from a config to a file, against answers known in closed form."""

import gymnasium
import numpy as np
import pytest
from conftest import QUICK_CLAIM, make_shield, refusal, shield
from scipy import stats

from shield import Reason, Shield
from shield.trainers.calibration import THRESHOLDS, Calibration
from shield.trainers.critic import CriticGuard
from shield.trainers.export import open_run
from shield.wrappers import ShieldWrapper

SHORT = ["--set", "learner.rounds=4"]
TABLE = ["--set", "learner.grid=[121, 81]", "--set", "learner.rounds=6"]
BRAKING = "def step(s, a): return s + 0.05 * np.stack([s[:, 1], 2.0 * a - 1], axis=1)\n"
MASS = "system: {step: plant.py:step, dt: 0.05, state: {x: [-1.2, 1.2], v: [-2.5, 2.5]}, actions: [left, right]}\n"


def room_to_stop(x, v):
    """The double integrator's value: how far within |x| <= 1 it stays when braking at 1 m/s²."""
    return 1 - np.maximum(np.abs(x), np.abs(x + v * np.abs(v) / 2))


def assert_admits_the_parabolas(guard, to_observation=lambda states: states, slack=0.12):
    states = np.random.default_rng(0).uniform([-1, -2.2], [1, 2.2], (20_000, 2))
    admitted = (guard.values(to_observation(states)) >= guard.threshold).any(axis=1)
    room = room_to_stop(*states.T)
    assert not admitted[room < -0.02].any()
    assert admitted[room > slack].mean() > 0.98


def assert_file_and_trainer_agree(guard, run):
    trainee, rng = open_run(run), np.random.default_rng(0)
    low, high = guard.manifest.observations.bounds()
    states = rng.uniform(1.02 * low - 0.02 * high, 1.02 * high - 0.02 * low, (100_000, len(low)))
    states = states.astype(np.float32).astype(float)
    actions = rng.choice(guard.manifest.actions.numbers(), len(states))
    critic = trainee.learner.critic()
    ours = CriticGuard(critic, trainee.plant, guard.threshold).filter_batch(states, actions)
    file = guard.filter_batch(states, actions)

    values, outlooks = np.moveaxis(critic.estimate(trainee.plant.region.nearest(states)), 2, 0)
    clear = (np.minimum(np.abs(values - guard.threshold), np.abs(values)) > 1e-4).all(axis=1)
    tied = np.diff(np.sort(values + 0.3 * outlooks)[:, -2:])[:, 0] < 1e-5
    assert clear.mean() > 0.99 and {0, 1, 3, 4} == set(file.reason)
    assert (ours.reason == file.reason)[clear].all()
    assert (ours.action == file.action)[clear & ~(tied & file.overridden)].all()
    np.testing.assert_allclose(ours.value, file.value, atol=1e-4)


def test_the_table_reaches_the_analytic_set_to_within_a_cell(tmp_path):
    grid = ["--set", "learner.grid=[81, 161]"]
    guard = make_shield("double-integrator", tmp_path, *grid)
    cell = np.array([2.4 / 80, 8 / 160])
    states = np.random.default_rng(0).uniform([-1, -4], [1, 4], (100_000, 2))
    learned = guard.values(states).max(axis=1) >= 0
    around = np.array([room_to_stop(*(states + cell * [i, j]).T) >= 0 for i in (-1, 0, 1) for j in (-1, 0, 1)])
    assert learned[around.all(axis=0)].all()
    assert not learned[~around.any(axis=0)].any()
    assert_file_and_trainer_agree(guard, tmp_path / "run")


@pytest.mark.slow
def test_the_network_needs_no_scaling_for_pascals_and_microns(write_plant, tmp_path):
    offset, unit = np.array([1e5, 0]), np.array([500, 1e-6])
    code = BRAKING.replace("step", "plain")
    code += f"OFFSET, UNIT = np.array({offset.tolist()}), np.array({unit.tolist()})\n"
    code += "def step(s, a): return OFFSET + UNIT * plain((s - OFFSET) / UNIT, a)"
    config = MASS.replace("[-1.2, 1.2]", "[99400, 100600]").replace("[-2.5, 2.5]", "[-2.5e-6, 2.5e-6]")
    guard = make_shield(write_plant(config + "constraints: {x: [99500, 100500]}", code), tmp_path, *SHORT)
    assert_admits_the_parabolas(guard, lambda states: offset + unit * states)
    assert_file_and_trainer_agree(guard, tmp_path / "run")


@pytest.mark.parametrize(
    "margin",
    [
        "np.stack([1e5 * (1 - s[:, 0]), 1e-3 * (1 + s[:, 0])], axis=1)",
        "np.where(abs(s[:, 0]) <= 1, 1.0, -1.0)",
    ],
    ids=["columns in mixed units", "a cliff"],
)
@pytest.mark.slow
def test_any_margin_with_the_right_sign_gives_the_same_set(write_plant, tmp_path, margin):
    config = write_plant(MASS + "margin: plant.py:margin", f"{BRAKING}def margin(s): return {margin}")
    assert_admits_the_parabolas(make_shield(config, tmp_path, *SHORT))


@pytest.mark.parametrize(
    "learner",
    [SHORT, ["--set", "learner.grid=[361, 81]", *TABLE[2:]]],
    ids=["deep", "tabular"],
)
@pytest.mark.slow
def test_an_angle_is_the_same_on_every_turn(write_plant, tmp_path, learner):
    config = MASS.replace("[-1.2, 1.2]", "[0, 5]").replace("dt:", "periodic: [x], dt:") + "constraints: {x: [-1, 1]}"
    guard = make_shield(write_plant(config, BRAKING), tmp_path, *learner)
    for turns in (0, 1, -7):
        assert_admits_the_parabolas(guard, lambda states, turns=turns: states + np.array([5 * turns, 0]))
    assert guard.filter([1e9, 0], 0).reason == Reason.OUT_OF_DOMAIN


def test_resting_against_an_end_stop_is_safe(write_plant, tmp_path):
    """A car can only be safe by stopping, at the very edge of both its region and its limits."""
    code = "def step(s, a): return np.c_[s[:, 0] + 0.05 * s[:, 1], np.clip(s[:, 1] + 0.1 * a - 0.05, 0, 2.5)]"
    config = MASS.replace("[-2.5, 2.5]", "[0, 2.5]") + "constraints: {x: [null, 1], v: [0, 2.5]}"
    guard = make_shield(write_plant(config, code), tmp_path, *TABLE)
    assert [guard.filter([0.0, 0.0], action).overridden for action in (0, 1)] == [False, False]
    assert guard.filter([0.5, 1.2], 1).reason == Reason.UNRECOVERABLE


HIDDEN = """
class Mass(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-0.5, 0.5, 2)
        return np.float32([self.x, self.v]), {}
    def step(self, action):
        assert action in (-1, 0, 1)
        self.x, self.v = self.x + 0.05 * self.v, self.v + 0.05 * action
        return np.float32([self.x, self.v]), 1.0, False, False, {}
def make(limit): return gymnasium.wrappers.TimeLimit(Mass(), limit)
"""


@pytest.mark.slow
def test_an_environment_that_cannot_be_placed_is_learned_from_episodes(write_plant, tmp_path):
    config = write_plant("system: {env: plant.py:make, kwargs: {limit: 50}}\nconstraints: {0: [-1, 1]}", HIDDEN)
    guard = make_shield(config, tmp_path, "--set", "learner.rounds=6")
    claim = guard.manifest.claim
    assert (claim.steps, claim.timeouts) == (200 * claim.episodes, 0)
    assert [guard.filter([0, 0], action).overridden for action in (-1, 0, 1, 2)] == [False, False, False, True]
    assert guard.filter([0.6, 0.9], 1).action == -1
    # No episode goes here, so nothing here may pass.
    assert (guard.values([[0.9, 2.0], [-0.9, -2.0], [0.5, 1.8]]) < guard.threshold).all()
    shield("eval", tmp_path / "shield.onnx", "--config", config, "--episodes", 100)


@pytest.mark.slow
def test_a_claim_is_no_longer_than_the_episodes_that_the_environment_allows(write_plant, tmp_path):
    code = """
class Brief(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (2, 1)), gymnasium.spaces.Discrete(2)
    tau = 600
    def reset(self, seed=None, options=None):
        self.steps = 0
        return np.zeros((2, 1), np.float32), {}
    def step(self, action):
        self.steps += 1
        return np.zeros((2, 1), np.float32), 0.0, False, self.steps == 30, {}
def controller(observation): return int(observation[1, 0])
"""
    config = write_plant("system: {env: plant.py:Brief, dt: 1}", code)
    guard = make_shield(config, tmp_path, "--set", "learner.rounds=1")
    assert (guard.manifest.claim.horizon, guard.manifest.dt) == (30, 1)
    assert not guard.filter(np.zeros((2, 1)), 0).overridden
    controller = f"{tmp_path}/plant.py:controller"
    shield("eval", tmp_path / "shield.onnx", "--config", config, "--controller", controller, "--episodes", 9)


@pytest.mark.slow
def test_cartpole_v1_is_shielded_from_two_lines(write_plant, tmp_path):
    config = write_plant("system: {env: CartPole-v1}\nconstraints: {0: [-2.4, 2.4], 2: [-0.2094, 0.2094]}")
    env = ShieldWrapper(gymnasium.make("CartPole-v1"), make_shield(config, tmp_path, "--set", "learner.rounds=8"))
    env.reset(seed=0)
    assert not any(env.step(1)[2] for _ in range(200))
    shield("eval", tmp_path / "shield.onnx", "--episodes", 50)


LAKE = "system: {env: FrozenLake-v1, kwargs: {is_slippery: %s}}\nsafe_ending: plant.py:goal"
GOAL = "def goal(observation, action, reward, next_observation, terminated): return reward > 0"


@pytest.mark.slow
def test_on_a_frozen_lake_only_the_steps_into_holes_are_blocked(write_plant, tmp_path):
    guard = make_shield(write_plant(LAKE % "false", GOAL), tmp_path, "--set", "learner.rounds=2")
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False).unwrapped
    tiles = lake.desc.ravel()
    for state in range(16):
        # Nothing was ever tried from a hole or the goal.
        safe = [tiles[state] in b"SF" and tiles[lake.P[state][action][0][1]] != b"H" for action in range(4)]
        assert (guard.values([state])[0] >= guard.threshold).tolist() == safe
    assert guard.manifest.claim.safe_endings > 0
    for no_state in (-1, 0.5, 16):
        decision = guard.filter(no_state, 0)
        assert (decision.action, decision.reason) == (guard.manifest.emergency_action, Reason.OUT_OF_DOMAIN)


@pytest.mark.slow
def test_on_a_slippery_lake_no_passing_action_can_slip_into_a_hole(write_plant, tmp_path):
    guard = make_shield(write_plant(LAKE % "true", GOAL), tmp_path, "--set", "learner.rounds=4")
    # Only the top row can be kept safe, and only by facing the wall; the corner allows any action.
    passing = guard.values(np.arange(4)) >= guard.threshold
    assert passing[:, 3].all() and not passing[1:, :3].any()


def test_a_plant_that_cannot_be_kept_safe_gets_advice_and_no_file(write_plant, tmp_path):
    config = write_plant(MASS + "constraints: {x: [-1, 1]}", "def step(s, a): return s + [0.02, 0]")
    shield("train", config, "--out", tmp_path / "run", *TABLE)
    message = refusal("export", tmp_path / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM)
    assert "No shield holds" in message and "Things to try" in message
    assert not (tmp_path / "a.onnx").exists()


def test_the_claim_is_what_was_asked_for_and_its_bound_is_exact(trained_tank, tmp_path):
    target = ["claim.failure_rate=0.01", "claim.horizon=300", "claim.confidence=0.9", "emergency_action=open"]
    out = shield("export", trained_tank / "run", "--out", tmp_path / "a.onnx", *(f"--set={each}" for each in target))
    manifest = Shield.load(tmp_path / "a.onnx").manifest
    claim = manifest.claim
    assert (claim.failure_rate, claim.horizon, claim.confidence, manifest.emergency_action) == (0.01, 300, 0.9, 2)
    assert list(claim.controllers) == ["constant", "random", "sticky", "lowest", "steady"]
    assert (sum(claim.controllers.values()), claim.steps) == (claim.episodes, 300 * claim.episodes)
    assert claim.upper_bound == pytest.approx(stats.beta.ppf(1 - 0.1 / 2**claim.attempt, 1, claim.episodes))
    assert claim.upper_bound <= 0.01 and claim.tuning_episodes == 1000
    assert "At most 1 in 100 episodes of 300 steps" in out.stdout
    assert "only claim" in refusal("export", trained_tank / "run", "--out", tmp_path / "b.onnx", "--set=system.dt=1")


def test_the_default_emergency_action_is_the_one_that_lasts_longest(trained_tank):
    guard = Shield.load(trained_tank / "shield.onnx")
    assert guard.manifest.actions.names[guard.manifest.emergency_action] == "hold"


@pytest.mark.slow
def test_a_failed_confirmation_costs_a_share_of_the_confidence(write_plant, tmp_path, monkeypatch):
    """Tuning is made to accept a threshold that leaks, so that confirmation has to catch it."""
    code = BRAKING.replace("return s", "return np.random.uniform(-0.012, 0.012, s.shape) * [0, 1] + s")
    shield("train", write_plant(MASS + "constraints: {x: [-1, 1]}", code), "--out", tmp_path / "run", *TABLE)
    tune = Calibration.tune
    monkeypatch.setattr(Calibration, "tune", lambda self, guard, rung: rung == 0 or tune(self, guard, rung))
    shield("export", tmp_path / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM)
    manifest = Shield.load(tmp_path / "a.onnx").manifest
    assert manifest.threshold > THRESHOLDS[0] and manifest.claim.attempt > 1
    assert 0.98**manifest.claim.episodes <= 0.01 / 2**manifest.claim.attempt < 0.98 ** (manifest.claim.episodes - 1)
