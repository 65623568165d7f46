"""Continuous actions, from a config to a file, against the double integrator's closed form."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import QUICK_CLAIM, make_shield, refusal, shield
from scipy import stats

from shield import Reason, Shield
from shield.trainers.actor_critic import ActorCritic
from shield.wrappers import ShieldWrapper

# Two actuators with uneven bounds, which together give a push from -1 to 1.
MASS = """
system:
  step: plant.py:step
  dt: 0.05
  state: {x: [-1.2, 1.2], v: [-2.5, 2.5]}
  actions: {thrust: [0, 3000], vane: [-0.35, 0.35]}
constraints: {x: [-1, 1]}
learner: {rounds: 4, hidden: [48, 48, 48]}
"""
STEP = """
def step(s, a):
    assert ((a >= [0, -0.35]) & (a <= [3000, 0.35])).all()
    return s + 0.05 * np.c_[s[:, 1], 0.7 * (a[:, 0] / 1500 - 1) + 0.3 * a[:, 1] / 0.35]
def eager(observation): return [3000 if observation[0] < 2 else 0, 0.35]
def eager_batch(observations): return np.tile([3000, 0.35], (len(observations), 1))
"""
LOW, HIGH = np.array([0, -0.35]), np.array([3000, 0.35])
RUSHING = [0.5, 0.9]
VARIANTS = {
    "switch": ["override.mode=switch"],
    "smooth": ["override.mode=smooth", "override.max_fall=0.01"],
    "hold": ["override.hold_steps=10"],
}
pytestmark = pytest.mark.xdist_group("continuous")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the plant, its run, and a file for each way to override."""
    folder = tmp_path_factory.mktemp("mass")
    (folder / "plant.py").write_text(f"import numpy as np\n{STEP}")
    (folder / "plant.yaml").write_text(MASS)
    shield("train", folder / "plant.yaml", "--out", folder / "run")
    for name, settings in {"nearest": [], **VARIANTS}.items():
        shield(
            "export", folder / "run", "--out", folder / f"{name}.onnx", *QUICK_CLAIM, *(f"--set={s}" for s in settings)
        )
    return folder


@pytest.fixture
def load(folder):
    return lambda name="nearest": Shield.load(folder / f"{name}.onnx")


def random_inputs(count=20_000):
    rng = np.random.default_rng(0)
    return rng.uniform([-1, -2.2], [1, 2.2], (count, 2)), rng.uniform(LOW, HIGH, (count, 2)).astype(np.float32)


def room_to_stop(x, v):
    return 1 - np.maximum(np.abs(x), np.abs(x + v * np.abs(v) / 2))


def evaluation(folder, name, *options):
    arguments = "--config", folder / "plant.yaml", "--episodes", 100, "--json", *options
    return json.loads(shield("eval", folder / f"{name}.onnx", *arguments).stdout)


def assert_passes_the_parabolas(guard, slack):
    states, actions = random_inputs()
    push = 0.7 * (actions[:, 0] / 1500 - 1) + 0.3 * actions[:, 1] / 0.35
    room = room_to_stop(*(states + 0.05 * np.c_[states[:, 1], push]).T)
    passes = ~guard.filter_batch(states, actions).overridden
    assert not passes[room < -0.02].any()
    assert passes[room > slack].mean() > 0.97


def test_safety_sac_passes_what_leaves_room_to_stop(load):
    assert load().manifest.override.mode == "nearest"
    assert_passes_the_parabolas(load(), slack=0.12)
    np.testing.assert_allclose(load().fallback([RUSHING])[0], LOW, atol=0.02 * (HIGH - LOW).min())


@pytest.mark.slow
def test_safety_reinforce_learns_the_same_set(write_plant, tmp_path):
    guard = make_shield(write_plant(MASS, STEP), tmp_path, "--set", "learner.kind=reinforce")
    assert_passes_the_parabolas(guard, slack=0.25)


def test_switch_applies_the_proposal_or_the_fallback(load):
    guard, (states, actions) = load("switch"), random_inputs()
    decisions = guard.filter_batch(states, actions)
    assert (decisions.action == np.where(decisions.overridden[:, None], guard.fallback(states), actions)).all()


def test_nearest_stops_at_the_first_action_that_passes_on_the_way_to_the_fallback(load):
    guard, (states, actions) = load(), random_inputs(100_000)
    fallback = guard.fallback(states)
    room = guard.filter_batch(states, fallback).value - guard.threshold
    decisions = guard.filter_batch(states, actions)
    assert (decisions.action == fallback)[room < 0].all() and (decisions.value <= room + guard.threshold + 1e-6).all()

    chosen = decisions.overridden & (room > 0.005)
    states, actions, fallback, applied = (each[chosen] for each in (states, actions, fallback, decisions.action))
    assert len(states) > 100 and not guard.filter_batch(states, applied).overridden.any()
    shares = np.linspace(0, 1, 201)
    line = np.array([actions + share * (fallback - actions) for share in shares])
    first = np.array([guard.filter_batch(states, each).overridden for each in line]).argmin(axis=0)
    assert (np.abs(applied - line[first, np.arange(len(first))]) < 0.03 * (HIGH - LOW)).all()


def test_smooth_lets_the_value_fall_no_faster_than_asked(load):
    guard, (states, actions) = load("smooth"), random_inputs()
    best = guard.filter_batch(states, guard.fallback(states))
    decisions, room = guard.filter_batch(states, actions), best.value - guard.threshold
    assert (best.overridden == (room < 0)).all()
    applied = guard.filter_batch(states, decisions.action).value
    assert (applied >= guard.threshold + 0.99 * room - 1e-5)[room > 0].all()
    too_fast = decisions.overridden & (decisions.value > guard.threshold)
    assert too_fast.sum() > 100 and (decisions.reason[too_fast] == Reason.LOW_VALUE).all()


def test_an_override_lasts_for_the_hold_and_a_reset_clears_it(load):
    guard, calm = load("hold"), [0.0, 0.0]
    safe = guard.wrap(lambda observation: HIGH)
    reasons = []
    for observation in [calm, [0.5, 1.1], *[calm] * 10]:
        action = safe(observation)
        reasons.append(safe.last_decision.reason)
        assert not safe.last_decision.overridden or (action == guard.fallback([observation])[0]).all()
    assert reasons == [Reason.PASSED, Reason.UNRECOVERABLE, *[Reason.LOW_VALUE] * 9, Reason.PASSED]

    safe([0.5, 1.1])
    assert safe.memory == [9]
    safe.reset()
    safe(calm)
    assert not safe.last_decision.overridden and not guard.filter(calm, HIGH).overridden


@pytest.mark.parametrize("count", [np.nan, np.inf, 1e9])
def test_a_hold_that_makes_no_sense_holds_and_then_runs_out(load, count):
    decision = load("hold").filter([0, 0], HIGH, [count])
    assert decision.overridden and decision.memory == [9]


def test_eval_shows_gentler_corrections_and_fewer_switches(folder):
    runs = {name: evaluation(folder, name, "--controller", "random")["shielded"] for name in ("nearest", *VARIANTS)}
    assert runs["nearest"]["mean_override"] < runs["switch"]["mean_override"]
    assert runs["hold"]["switches"] < runs["switch"]["switches"]
    for run in runs.values():
        assert run["mean_correction"] == pytest.approx(run["mean_override"] * run["overridden_share"])


def test_eval_takes_a_controller_of_one_observation_or_of_a_batch(folder):
    one, batch = (
        evaluation(folder, "nearest", "--controller", f"{folder}/plant.py:{n}") for n in ("eager", "eager_batch")
    )
    assert one["shielded"] == batch["shielded"]
    assert one["unshielded"]["failures"] == 100 and one["shielded"]["failures"] <= 2


@pytest.mark.parametrize("name", ["nearest", *VARIANTS])
def test_bad_rows_give_finite_actions_within_bounds_from_bare_onnxruntime(folder, load, name):
    session, guard, rng = onnxruntime.InferenceSession(folder / f"{name}.onnx"), load(name), np.random.default_rng(0)
    clean = [each.astype(np.float32) for each in random_inputs(5000)]
    states, actions = (each.copy() for each in clean)
    kind = np.arange(5000) % 5
    broken, far = [np.nan, np.inf, -np.inf], [1e4, -3e38, 3e38]
    for row, (array, values) in enumerate([(states, broken), (states, far), (actions, broken), (actions, far)]):
        array[kind == row, rng.integers(2, size=1000)] = rng.choice(values, 1000)

    def run(states, actions):
        return session.run(["safe_action", "value", "reason"], {"observation": states, "action": actions})

    results = applied, value, reason = run(states, actions)
    assert applied.dtype == np.float32 and ((applied >= LOW) & (applied <= HIGH)).all()
    assert [set(reason[kind == row]) for row in range(3)] == [{6}, {4}, {5}] and np.isneginf(value[kind < 3]).all()
    assert (applied[kind == 0] == np.float32(guard.manifest.emergency_action)).all()
    nearest = np.clip(states, *guard.manifest.observations.bounds())
    np.testing.assert_allclose(
        applied[(kind == 1) | (kind == 2)], guard.fallback(nearest[(kind == 1) | (kind == 2)]), atol=0.01
    )
    for rows, expected in ((kind == 3, run(states, np.float32(actions.clip(LOW, HIGH)))), (kind == 4, run(*clean))):
        assert all((got[rows] == want[rows]).all() for got, want in zip(results, expected, strict=True))
    assert (reason[kind == 3] == Reason.PASSED).any()


@pytest.mark.parametrize("torque", [[2.0], -5, np.float32([np.nan])])
def test_the_shipped_pendulum_keeps_the_stock_one_within_30_degrees(torque):
    env = ShieldWrapper(gymnasium.make("Pendulum-v1"), "pendulum")
    env.reset(seed=0, options={"x_init": 0.1, "y_init": 0.3})
    assert min(env.step(torque)[0][0] for _ in range(200)) >= np.cos(np.radians(30))


def test_a_wrong_action_shape_names_the_parts(load):
    with pytest.raises(ValueError, match="thrust, vane"):
        load().filter([0, 0], 1.0)
    with pytest.raises(ValueError, match=r"expected \(3, 2\)"):
        load().filter_batch(np.zeros((3, 2)), np.zeros((2, 3)))
    with pytest.raises(ValueError, match="cannot be listed"):
        load().values([[0, 0]])


@pytest.mark.parametrize("given", ["[1500, 0.35]", "{vane: 0.35, thrust: 1500}"])
def test_an_emergency_action_is_given_in_order_or_by_name(folder, tmp_path, given):
    out = shield(
        "export", folder / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM, f"--set=emergency_action={given}"
    )
    assert "thrust=1500, vane=0.35" in out.stdout
    np.testing.assert_allclose(Shield.load(tmp_path / "a.onnx").filter([np.nan, 0], LOW).action, [1500, 0.35])


@pytest.mark.slow
def test_a_weak_target_tolerates_failures_and_states_them(write_plant, tmp_path):
    """One episode in fifty fails whatever the shield does."""
    code = STEP.replace("return s +", "return s + (np.random.rand(len(s), 1) < 1e-4) * [5, 0] +")
    target = ["--set=claim.failure_rate=0.08", "--set=claim.horizon=200"]
    claim = make_shield(write_plant(MASS, code), tmp_path, claim=[*target, "--set=claim.episodes=1000"]).manifest.claim
    assert claim.episodes == 1000 and claim.failures > 5
    exact = stats.beta.ppf(1 - 0.01 / 2**claim.attempt, claim.failures + 1, 1000 - claim.failures)
    assert claim.upper_bound == pytest.approx(exact) and exact <= 0.08


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("emergency_action=[4000, 0]", "outside the plant's actions"),
        ("emergency_action=3", "a number for each of thrust, vane"),
        ("learner.kind=tabular", "for discrete actions"),
        ("damage=plant.py:step", "must be discrete"),
        ("override.mode=nearst", "nearest"),
        ("override.max_fall=0.5", "applies to the mode smooth"),
        ("system.actions={thrust: [0, .inf]}", "system.actions.thrust"),
        ("system.actions={thrust: [0, null]}", "system.actions.thrust"),
        ("system.actions={thrust: [3000, 0]}", "reversed"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(write_plant, tmp_path, setting, message):
    assert message in refusal("train", write_plant(MASS, STEP), "--out", tmp_path / "run", "--set", setting)
    assert not (tmp_path / "run").exists()


def break_after_first_round(monkeypatch, run, fault):
    surfaces = ActorCritic.surfaces
    monkeypatch.setattr(
        ActorCritic,
        "surfaces",
        lambda *given: fault(surfaces(*given)) if (run / "checkpoint.npz").exists() else surfaces(*given),
    )


@pytest.mark.slow
def test_training_that_turns_to_nan_stops_and_resumes_as_if_it_had_not(write_plant, tmp_path, monkeypatch):
    arguments = "train", write_plant(MASS, STEP), "--set", "learner.rounds=2", "--set", "learner.hidden=[8]", "--out"
    shield(*arguments, tmp_path / "whole")
    with monkeypatch.context() as patch:
        break_after_first_round(patch, tmp_path / "broken", lambda surfaces: surfaces * torch.nan)
        assert "turned to NaN" in refusal(*arguments, tmp_path / "broken")
    assert np.load(tmp_path / "broken" / "checkpoint.npz")["rounds_done"] == 1
    shield(*arguments, tmp_path / "broken", "--resume")
    whole, resumed = (np.load(tmp_path / name / "checkpoint.npz") for name in ("whole", "broken"))
    assert all((whole[name] == resumed[name]).all() for name in whole)


@pytest.mark.slow
def test_a_step_that_diverges_stops_training_and_keeps_the_checkpoint(write_plant, tmp_path):
    checkpoint = tmp_path / "run" / "checkpoint.npz"
    code = STEP.replace("return s +", f"return s * (np.nan if os.path.exists({str(checkpoint)!r}) else 1) +")
    assert "simulator diverged" in refusal("train", write_plant(MASS, f"import os\n{code}"), "--out", tmp_path / "run")
    assert np.load(checkpoint)["rounds_done"] == 1
