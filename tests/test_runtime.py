import copy
import doctest
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from conftest import ROOT

import shield
from shield import Reason, Shield, ShieldError

UPRIGHT = [0.0, 0.0, 0.0, 0.0]
FALLING_RIGHT = [0.0, 0.0, 0.15, 0.9]
LEFT, RIGHT = 0, 1


def random_inputs(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (count, 4)) * [2.7, 2, 0.26, 1], rng.integers(2, size=count)


def test_the_package_example_runs():
    assert doctest.testmod(shield) == (0, 2)


@pytest.mark.parametrize("action", [LEFT, RIGHT])
def test_any_push_passes_when_upright(cartpole, action):
    decision = cartpole.filter(UPRIGHT, action)
    assert (decision.action, decision.overridden, decision.reason) == (action, False, Reason.PASSED)
    assert decision.value >= cartpole.threshold
    assert decision.memory is None


def test_a_push_that_drops_the_pole_is_replaced(cartpole):
    decision = cartpole.filter(FALLING_RIGHT, LEFT)
    assert (decision.action, decision.overridden, decision.reason) == (RIGHT, True, Reason.LOW_VALUE)
    assert cartpole.filter(FALLING_RIGHT, RIGHT).reason == Reason.PASSED


def test_a_doomed_mass_is_unrecoverable_and_brakes_anyway():
    decision = Shield.load("double-integrator").filter([0.8, 0.9], RIGHT)  # needs 0.405 m to stop, and has 0.2
    assert (decision.action, decision.reason) == (LEFT, Reason.UNRECOVERABLE)


@pytest.mark.parametrize("observation", [UPRIGHT, tuple(UPRIGHT), [0, 0, 0, 0], np.zeros(4), np.zeros(8)[::2]])
@pytest.mark.parametrize("action", [1, 1.0, True, np.int32(1), np.uint8(1), np.float64(1), np.array(1)])
def test_plain_and_numpy_types_give_one_answer(cartpole, observation, action):
    decision = cartpole.filter(observation, action)
    assert decision == cartpole.filter(np.zeros(4, np.float32), 1)
    assert [type(field) for field in decision[:3]] == [int, bool, float]


@pytest.mark.parametrize("action", [-1, 2, 0.7, np.nan, np.inf, 1e30, 2**32, 2**64 - 1, 10**30, None])
def test_an_impossible_action_gets_the_fallback(cartpole, action):
    assert cartpole.filter(FALLING_RIGHT, action)[:4] == (RIGHT, True, -np.inf, Reason.INVALID_ACTION)


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("reading", [np.nan, np.inf, -np.inf, 1e39, None])
def test_a_broken_reading_gets_the_emergency_action(cartpole, column, reading):
    observation = [*UPRIGHT[:column], reading, *UPRIGHT[column + 1 :]]
    expected = (cartpole.manifest.emergency_action, True, -np.inf, Reason.INVALID_OBSERVATION)
    assert [cartpole.filter(observation, action)[:4] for action in (0, 1, -1)] == [expected] * 3


@pytest.mark.parametrize("far", [[9, 0, 0, 0], [0, -5.001, 0, 0], [0, 0, 1e20, 0], [3e38] * 4])
def test_a_far_observation_gets_the_fallback_of_the_nearest_point(cartpole, far):
    nearest = np.clip(far, *cartpole.manifest.observations.bounds())
    assert cartpole.filter(far, 0)[:4] == (cartpole.fallback([nearest])[0], True, -np.inf, Reason.OUT_OF_DOMAIN)
    assert cartpole.filter(far, 5).reason == Reason.INVALID_ACTION


@pytest.mark.parametrize("file", ["shipped network", "table"])
def test_bad_rows_never_pass_bare_onnxruntime_and_leave_the_rest_alone(file, trained_tank):
    path = trained_tank / "shield.onnx" if file == "table" else ROOT / "policies" / "cartpole.onnx"
    session, manifest = onnxruntime.InferenceSession(path), Shield.load(path).manifest
    rng, (low, high) = np.random.default_rng(0), manifest.observations.bounds()
    clean = rng.uniform(low, high, (4000, len(low))).astype(np.float32), rng.integers(2, size=4000)
    observations, actions = (each.copy() for each in clean)
    observations[np.arange(0, 4000, 4), rng.integers(len(low), size=1000)] = rng.choice(
        [np.nan, np.inf, -np.inf, 1e6, -3e38], 1000
    )
    actions[1::4] = rng.choice([-1, 3, 2**32, -(2**63), 2**63 - 1], 1000)
    bad = np.arange(4000) % 4 < 2

    expected = session.run(None, dict(zip(("observation", "action"), clean, strict=True)))
    results = applied, value, reason = session.run(None, {"observation": observations, "action": actions})
    assert [each.dtype for each in results] == [np.int64, np.float32, np.int32]
    assert (reason[bad] >= 4).all() and np.isneginf(value[bad]).all()
    assert np.isin(applied, manifest.actions.numbers()).all()
    assert all((got[~bad] == want[~bad]).all() for got, want in zip(results, expected, strict=True))


@pytest.mark.parametrize(
    ("observation", "action"),
    [([0] * 6, 0), ([[0] * 4], 0), (0.0, 0), (UPRIGHT, [0, 1]), (["0"] * 4, 0), (UPRIGHT, "1"), ([0, [0], 0, 0], 0)],
)
def test_a_wrong_shape_or_type_raises(cartpole, observation, action):
    with pytest.raises(ValueError, match=r"x_dot|one number|real numbers"):
        cartpole.filter(observation, action)


@pytest.mark.parametrize(("observations", "actions"), [((3, 5), 3), ((4,), 4), ((3, 4), 2), ((3, 4), (3, 1))])
def test_a_wrong_batch_shape_raises(cartpole, observations, actions):
    with pytest.raises(ValueError, match="shape"):
        cartpole.filter_batch(np.zeros(observations), np.zeros(actions))


def test_a_masked_reading_is_a_broken_one(cartpole):
    assert cartpole.filter(np.ma.array(UPRIGHT, mask=[0, 0, 1, 0]), 0).reason == Reason.INVALID_OBSERVATION


def test_memory_is_refused_by_a_file_that_keeps_none(cartpole):
    with pytest.raises(ValueError, match="no memory"):
        cartpole.filter(UPRIGHT, 0, memory=[1.0])


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_a_batch_decides_as_single_calls_do(cartpole, count):
    observations, actions = random_inputs(count)
    batch = cartpole.filter_batch(observations, actions)
    singles = list(map(cartpole.filter, observations, actions))
    assert batch.action.tolist() == [each.action for each in singles]
    assert batch.reason.tolist() == [each.reason for each in singles]
    assert batch.overridden.tolist() == [each.overridden for each in singles]
    np.testing.assert_allclose(batch.value, [each.value for each in singles], atol=1e-4)


def test_a_replacement_passes_wherever_any_action_does(cartpole):
    observations, actions = random_inputs(50_000)
    applied = cartpole.filter_batch(observations, actions).action
    admitted = (cartpole.values(observations) >= cartpole.threshold).any(axis=1)
    assert 0.3 < admitted.mean() < 0.9
    assert (cartpole.filter_batch(observations, applied).overridden == ~admitted).all()


def test_threads_that_share_a_shield_get_their_own_answers(cartpole):
    observations, actions = random_inputs(20_000)
    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(cartpole.filter, observations, actions))
    assert shared == list(map(cartpole.filter, observations, actions))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda guard: pickle.loads(pickle.dumps(guard))])
def test_a_copy_decides_as_the_original(cartpole, clone):
    assert clone(cartpole).filter(FALLING_RIGHT, LEFT) == cartpole.filter(FALLING_RIGHT, LEFT)


def test_a_wrapped_controller_cannot_hide_the_state_from_the_shield(cartpole):
    def liar(observation):
        observation[:] = 0
        return LEFT

    safe = cartpole.wrap(liar)
    assert safe(np.array(FALLING_RIGHT, np.float32)) == RIGHT
    assert safe.last_decision.reason == Reason.LOW_VALUE
    safe.reset()
    assert safe.last_decision is None


@pytest.mark.parametrize("observation", [[np.complex128(5j), 0, 0, 0], np.zeros(4, "m8[ns]")])
def test_what_is_no_real_number_is_refused_though_it_converts_to_one(cartpole, observation):
    with pytest.raises(ShieldError, match="real numbers"):
        cartpole.filter(observation, 0)


def test_a_state_that_does_not_exist_gets_the_emergency_action_whatever_is_proposed():
    guard = Shield.load("cliff-walking")
    decisions = guard.filter_batch([-1, 0.5, 48] * 2, [0] * 3 + [9] * 3)
    assert set(decisions.action) == {guard.manifest.emergency_action}
    assert decisions.reason.tolist() == [Reason.OUT_OF_DOMAIN] * 3 + [Reason.INVALID_ACTION] * 3
