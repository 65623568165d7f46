"""Barriers through the commands, the runtime and the wrappers."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
from conftest import QUICK_CLAIM, ROOT, make_shield, refusal, shield
from gymnasium.vector import AutoresetMode
from mdps import reachable, reference_need

from shield import Reason, Shield
from shield.wrappers import ShieldWrapper, VectorShieldWrapper

HOLES = np.flatnonzero(gymnasium.make("FrozenLake8x8-v1").unwrapped.desc == b"H")
CLIFF = {"id": "CliffWalking-v1", "is_slippery": True}
LAKE = "system:\n  env: FrozenLake-v1\n  kwargs: {desc: [SFFF, FFFF, FFHF, FFFG]}\ndamage: plant.py:hole\n"
HOLE = "def hole(observation, action, reward, reached, terminated): return reached[:, 0] == 10\n"
RIGHT = 1


def fell(reached, reward):
    return reward == -100


def passing(guard, budget=None):
    states = np.arange(guard.manifest.observations.high[0] + 1)
    return guard.values(states, None if budget is None else np.full((len(states), 1), budget)) == 0


@pytest.mark.parametrize(
    ("name", "env", "is_damage", "start"),
    [
        ("frozen-lake", {"id": "FrozenLake8x8-v1"}, lambda reached, reward: reached in HOLES, 0),
        ("cliff-walking", CLIFF, fell, 36),
        ("corridor", {"id": "shield/Corridor-v0"}, lambda reached, reward: reward < 0, 15),
    ],
)
def test_a_shipped_barrier_is_exact_wherever_safe_play_goes(name, env, is_damage, start):
    guard, table = Shield.load(name), gymnasium.make(**env).unwrapped.P
    exact, allowed = reference_need(table, is_damage) == 0, passing(guard)
    states = reachable(table, exact, start)
    assert not (allowed & ~exact).any()
    assert (allowed == exact)[states].all() and len(states) > 10

    pairs = np.argwhere(np.ones_like(allowed))
    decisions = guard.filter_batch(*pairs.T)
    expected = np.where(allowed, Reason.PASSED, np.where(allowed.any(axis=1), Reason.BARRIER, 3)[:, None])
    np.testing.assert_equal(decisions.reason, expected.ravel())
    assert (allowed[pairs[:, 0], decisions.action] == (decisions.reason != Reason.UNRECOVERABLE)).all()

    result = json.loads(shield("eval", name, "--episodes", 50, "--horizon", 200, "--json").stdout)
    assert result["shielded"]["damages"] == 0 < result["unshielded"]["damages"]
    ShieldWrapper(gymnasium.make(**env), guard)


def test_the_unstable_grid_is_unrecoverable_everywhere_and_ships_only_when_asked(tmp_path):
    guard = Shield.load("unstable-grid")
    assert (guard.filter_batch(*np.argwhere(np.ones((150, 4))).T).reason == Reason.UNRECOVERABLE).all()
    assert guard.filter(47, 2).action != 2  # the best effort is not the step into the hole at 48
    assert "admits no start" in refusal("eval", "unstable-grid")

    shield("train", "unstable-grid", "--out", tmp_path / "run", "--set", "barrier.allow_empty=false")
    export = ["export", tmp_path / "run", "--out", tmp_path / "a.onnx"]
    assert "allows 0 of 600 pairs" in refusal(*export)
    assert not (tmp_path / "a.onnx").exists()
    assert "admits no start" in shield(*export, "--set", "barrier.allow_empty=true").stdout


def test_a_state_that_does_not_exist_reads_no_other_cell():
    session = onnxruntime.InferenceSession(ROOT / "policies" / "frozen-lake.onnx")
    states = np.float32([0, -1, -64, 0.5, -1e-30, 64, 2**32, np.nan, np.inf])[:, None]
    applied, value, reason = session.run(None, {"observation": states, "action": np.full(9, 3)})
    assert reason.tolist() == [0] + [4] * 6 + [6] * 2 and value.tolist() == [0] + [-np.inf] * 8
    assert (applied[1:] == Shield.load("frozen-lake").manifest.emergency_action).all()


def test_a_barrier_is_refused_on_another_map():
    with pytest.raises(ValueError, match="another map"):
        ShieldWrapper(gymnasium.make("FrozenLake-v1", desc=["SFFFFFFH"] * 8), "frozen-lake")


def test_inspect_draws_the_barrier():
    lines = shield("inspect", "corridor").stdout.splitlines()
    assert [line.split()[:2] for line in lines[-3:]] == [["H----", "H----"], ["S<->-", ".<->-"], ["H----", "H----"]]


@pytest.mark.parametrize("source", ["auto", "episodes"])
def test_a_users_lake_comes_from_four_lines(write_plant, tmp_path, source):
    guard = make_shield(write_plant(LAKE, HOLE), tmp_path, "--set", f"barrier.source={source}")
    table = gymnasium.make("FrozenLake-v1", desc=["SFFF", "FFFF", "FFHF", "FFFG"]).unwrapped.P
    exact = reference_need(table, lambda reached, reward: reached == 10) == 0
    states = reachable(table, exact, 0)
    assert (passing(guard) == exact)[states].all()
    words = " ".join(shield("inspect", tmp_path / "shield.onnx").stdout.split())
    assert (
        "is exact" if source == "auto" else "mu = 0.05, one was missed with probability at most delta = 1e-06"
    ) in words


def test_a_table_that_a_wrapper_has_made_untrue_is_not_used(write_plant, tmp_path):
    code = "import shield.envs\ndef make(): return gymnasium.wrappers.TransformAction("
    code += "gymnasium.make('shield/Corridor-v0'), lambda action: (action + 1) % 4, None)"
    guard = make_shield(write_plant("system: {env: plant.py:make}\ndamage: {reward_at_most: -1}", code), tmp_path)
    assert not guard.manifest.barrier.exact
    assert passing(guard)[20].tolist() == [False, True, False, True]


@pytest.mark.slow
def test_a_subclass_with_a_hazard_of_its_own_is_learned_and_refutes_the_tables_shield(write_plant, tmp_path):
    code = """
from shield.envs import GridWorld
class Lava(GridWorld):
    def __init__(self): super().__init__(["H" * 15, "S" + "." * 13 + "G", "H" * 15])
    def step(self, action):
        state, *rest = super().step(action)
        return (state, -1.0, True, False, {}) if state == 27 else (state, *rest)
"""
    config = write_plant("system: {env: plant.py:Lava}\ndamage: {reward_at_most: -1}", code)
    assert passing(make_shield(config, tmp_path))[26].tolist() == [True, False, False, False]
    result = shield(
        "eval", "corridor", "--config", config, "--controller", "constant", "--episodes", 30, "--json", status=1
    )
    assert json.loads(result.stdout)["barrier_broken"] is True


def test_a_run_that_stops_at_its_step_limit_says_so_and_can_go_on(write_plant, tmp_path):
    train = ["train", write_plant(LAKE, HOLE), "--out", tmp_path / "run", "--set", "barrier.source=episodes"]
    assert "barrier.max_steps" in shield(*train, "--set", "barrier.max_steps=1000").stderr
    assert "Note" not in shield(*train, "--resume", "--set", "barrier.max_steps=1000000").stderr
    shield("export", tmp_path / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM)


CROOKED = """
def make():
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.P[3][1] = %s
    return env
"""
BY_TABLE = "system: {env: plant.py:make}\ndamage: {terminated: true}"
LINE = "system: {step: plant.py:step, dt: 1, state: {x: [0, 1]}, actions: [a, b]}\ndamage: plant.py:hole\n"


@pytest.mark.parametrize(
    ("config", "code", "expected"),
    [
        (LAKE, "def hole(o, a, r, n, t): return True", "returned shape ()"),
        (LAKE, "def hole(o, a, r, n, t): return t & (n == 10)", "use observation[:, 0]"),
        (LAKE, "def hole(o, a, r, n, t): return r - 0.5", "must return booleans"),
        (LAKE, "def hole(o, a, r, n, t): return r * np.nan", "must return booleans"),
        (LAKE, "def hole(n): return n", "TypeError"),
        (LAKE + "safe_ending: true", HOLE, "already judges"),
        (LAKE + "barrier: {source: model}", HOLE, "no way to be put in any state"),
        (LAKE.replace("plant.py:hole", "{reward_at_mots: 0}"), "", "Did you mean 'reward_at_most'?"),
        (BY_TABLE, CROOKED % "[(0.9, 3, 0, False)]", "P[3][1] sum to 0.9, not 1"),
        (BY_TABLE, CROOKED % "[(1.0, 16, 0, False)]", "P[3][1] has a negative probability, or a next state"),
        (LINE, "step = lambda s, a: s\n" + HOLE, "barrier.grid: give the number of cells"),
        (LINE + "barrier: {grid: [100000000000]}", "step = lambda s, a: s\n" + HOLE, "past the limit"),
    ],
)
def test_a_fault_is_caught_before_training(write_plant, tmp_path, config, code, expected):
    assert expected in refusal("train", write_plant(config, code), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def budgeted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("budget")
    make_shield("cliff-walking", folder, "--set", "barrier.budget=2")
    return folder / "shield.onnx"


def test_a_file_holds_the_least_budget_of_each_pair(budgeted):
    guard, need = Shield.load(budgeted), reference_need(gymnasium.make(**CLIFF).unwrapped.P, fell, budget=2)
    for budget, enough in ((None, 0), (0, 0), (0.9, 0), (1, 1), (2, 2), (np.inf, 2), (-1, -1), (np.nan, -1)):
        np.testing.assert_equal(passing(guard, budget), need <= enough)
    assert guard.filter(30, RIGHT, memory=[1]).memory.tolist() == [1]
    assert guard.filter(30, RIGHT).memory.tolist() == [0]
    with pytest.raises(ValueError, match="memory of shape"):
        guard.filter(30, RIGHT, memory=[1, 1])

    feed = {"observation": np.float32([[30], [30]]), "action": np.array([RIGHT, RIGHT])}
    session = onnxruntime.InferenceSession(budgeted)
    assert session.run(["reason"], feed)[0].tolist() == [2, 2]
    reason, memory = session.run(["reason", "next_memory"], feed | {"memory": np.float32([[0], [2]])})
    assert (reason.tolist(), memory.tolist()) == ([2, 0], [[0], [2]])


@pytest.mark.slow
def test_a_hold_and_a_budget_keep_to_their_own_columns(budgeted, tmp_path):
    settings = "--set=override.hold_steps=3", "--set=override.mode=nearest"
    shield("export", budgeted.parent / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM, *settings)
    guard = Shield.load(tmp_path / "a.onnx")
    assert guard.initial_memory().tolist() == [2, 0] and guard.initial_memory(budget=False).tolist() == [0, 0]
    for memory, reason, after in (([1, 0], 0, [1, 0]), ([0, 0], 2, [0, 2]), ([1, 2], 1, [1, 1])):
        decision = guard.filter(30, RIGHT, memory)
        assert (decision.reason, decision.memory.tolist()) == (reason, after)
        assert not guard.filter(30, decision.action, [memory[0], 0]).overridden


def test_the_wrappers_spend_the_whole_budget_and_no_more(budgeted):
    env, plain = ShieldWrapper(gymnasium.make(**CLIFF), budgeted), gymnasium.make(**CLIFF)
    falls, fell_last = [], False
    controller = Shield.load(budgeted).wrap(lambda observation: RIGHT, damaged=lambda: fell_last)
    for seed in range(6):
        env.reset(seed=seed), controller.reset()
        observation, _ = plain.reset(seed=seed)
        falls.append(0)
        for _ in range(150):
            *_, terminated, _, info = env.step(RIGHT)
            assert controller(observation) == info["applied_action"]
            observation, reward, *_ = plain.step(info["applied_action"])
            fell_last = reward == -100
            falls[-1] += info["damage"]
            if terminated:
                break
    assert max(falls) == 2 and falls.count(2) > 1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_wrapper_keeps_a_budget_for_each_episode(budgeted, mode):
    def vector(wrappers):
        settings = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": mode}, "wrappers": wrappers}
        return gymnasium.make_vec(**CLIFF, num_envs=4, max_episode_steps=12, **settings)

    ours, reference = VectorShieldWrapper(vector([]), budgeted), vector([lambda env: ShieldWrapper(env, budgeted)])
    ours.reset(seed=0), reference.reset(seed=0)
    falls = 0
    for _ in range(200):
        (*results, info), (*expected, single) = ours.step([RIGHT] * 4), reference.step([RIGHT] * 4)
        np.testing.assert_equal([results, info["action_mask"]], [expected, single["action_mask"]])
        falls += info["damage"].sum()
        if mode is AutoresetMode.DISABLED and results[3].any():
            for env in (ours, reference):
                env.reset(options={"reset_mask": results[3].copy()})
    assert falls > 40


def test_a_larger_budget_opens_a_shorter_route(write_plant, tmp_path):
    """A row of 9 states. Action 0 walks one on; action 1 leaps three, and lands hard half the time."""
    code = """
class Row(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(10), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}
    def step(self, action):
        self.at = min(self.at + 1 + 2 * action, 9)
        return self.at, -float(action and self.np_random.random() < 0.5), self.at == 9, False, {}
"""
    config, longest = write_plant("system: {env: plant.py:Row}\ndamage: {reward_at_most: -1}", code), []
    for budget in range(4):
        guard = make_shield(config, tmp_path / str(budget), "--set", f"barrier.budget={budget}")
        at = steps = 0
        while at < 9:  # at worst, every leap lands hard
            leaps = guard.filter(at, 1, [budget] if guard.manifest.memory else None).action
            at, steps, budget = at + 1 + 2 * leaps, steps + 1, budget - leaps
        longest.append(steps)
    assert longest == [9, 7, 5, 3]


SLIDE = """
def step(s, a): return np.c_[s[:, 0] + 0.05 * s[:, 1], s[:, 1] + 0.05 * (np.array([-1, 0, 1, -3])[a])]
def overheats(observation, action, reward, reached, terminated): return (action == 3) & (observation[:, 0] > 0)
"""
SYSTEM = "system: {step: plant.py:step, dt: 0.05, state: {x: [-1.2, 1.2], v: [-4, 4]}, actions: [a, b, c, brake]}\n"
LIMITS, HAZARD = "constraints: {x: [-1, 1]}\n", "damage: plant.py:overheats\nbarrier: {grid: [12, 4]}\n"


@pytest.mark.parametrize("learner", ["learner.grid=[61, 81]", "learner.kind=deep"])
@pytest.mark.slow
def test_a_combined_file_avoids_the_hazard_and_the_limits_and_its_value_alone_does_not(write_plant, tmp_path, learner):
    """The strong brake does damage where x > 0, so the value must not count on it there."""
    training = ["--set", learner, "--set", "learner.rounds=6"]
    make_shield(write_plant(SYSTEM + LIMITS, SLIDE), tmp_path / "value", *training)
    both = write_plant(SYSTEM + LIMITS + HAZARD, SLIDE)
    guard = make_shield(both, tmp_path / "both", *training, claim=["--set", "claim.horizon=200"])

    check = ["--config", both, "--episodes", 200, "--json"]
    combined = json.loads(shield("eval", tmp_path / "both" / "shield.onnx", *check).stdout)["shielded"]
    value_alone = json.loads(shield("eval", tmp_path / "value" / "shield.onnx", *check, status=1).stdout)["shielded"]
    assert combined["failures"] == combined["damages"] == 0 and value_alone["damages"] > 20
    assert {"LOW_VALUE", "BARRIER"} <= set(combined["reasons"])

    states = np.random.default_rng(0).uniform([0.01, -4], [1.2, 4], (5000, 2))
    assert (guard.filter_batch(states, np.full(5000, 3)).action != 3).all()
    assert guard.filter([0.1, 1.7], 0).reason == Reason.UNRECOVERABLE
    assert guard.filter([-0.1, 0.5], 3).reason == Reason.PASSED


def test_a_barrier_alone_avoids_its_hazard_and_not_the_limits(write_plant, tmp_path):
    code = SLIDE.replace("return np.c_[", "return np.clip(np.c_[").replace("[a])]", "[a])], [-1.2, -4], [1.2, 4])")
    make_shield(write_plant(SYSTEM + HAZARD, code), tmp_path)
    check = ["--config", write_plant(SYSTEM + LIMITS + HAZARD, code), "--episodes", 200, "--json"]
    result = json.loads(shield("eval", tmp_path / "shield.onnx", *check, status=1).stdout)["shielded"]
    assert result["damages"] == 0 and result["failures"] > 100


def test_export_says_when_rounding_has_spread_the_barrier_everywhere(write_plant, tmp_path):
    code = SLIDE + "def wall(observation, action, reward, reached, terminated): return abs(reached[:, 0]) > 1"
    config = write_plant(SYSTEM + "damage: plant.py:wall\nbarrier: {grid: [6, 3]}", code)
    shield("train", config, "--out", tmp_path / "run")
    assert "Rounding to cells" in refusal("export", tmp_path / "run", "--out", tmp_path / "a.onnx", *QUICK_CLAIM)
    assert not (tmp_path / "a.onnx").exists()
