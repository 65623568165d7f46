import json

import numpy as np
import onnx
import pytest
from conftest import ROOT, refusal, shield

from shield.sim.evaluation import plant_for
from shield.sim.rollout import Tally, roll_out
from shield.sim.starts import hostile_episodes

RECKLESS = ROOT / "examples" / "reckless.py"
CONTROLLERS = """
import numpy as np
GAINS = np.array([0.7, 1.6, 18.0, 3.5])
def batched(o): return (o @ GAINS > 0)[:, None]
def single(o):
    print("noise")
    return 1 if sum(g * x for g, x in zip(GAINS, o)) > 0 else 0
class Counting:
    def __init__(self): self.calls = 0
    def __call__(self, o):
        self.calls += 1
        return int(o @ GAINS > 0) if self.calls <= 100 else -1
def broken(o): return o[99999]
def lost(o): return float("nan")
"""


def evaluate(*arguments, status=0):
    return json.loads(shield("eval", *arguments, "--json", status=status).stdout)


@pytest.mark.parametrize("name", ["cartpole", "double-integrator"])
def test_a_shipped_shield_holds_where_the_bare_plant_fails(name):
    result = evaluate(name, "--episodes", 2000, "--seed", 11)
    assert (result["shielded"]["failures"], result["shielded"]["left_region"]) == (0, 0)
    assert result["shielded"]["interval"] == pytest.approx([0, 1 - 0.005 ** (1 / 2000)])
    assert result["shielded"]["mean_return"] == 1000
    assert sum(result["shielded"]["reasons"].values()) == 2_000_000
    assert result["unshielded"]["failure_rate"] > 0.6
    assert result["claim_refuted"] is False


def test_the_table_shows_a_reckless_controller_with_and_without():
    table = shield("eval", "cartpole", "--controller", f"{RECKLESS}:full_speed_ahead", "--episodes", 100).stdout
    assert table.splitlines()[3].split() == ["Failures", "0", "of", "100", "100", "of", "100"]


def test_both_runs_see_the_same_starts():
    result = evaluate("cartpole", "--controller", "fallback", "--episodes", 100, "--horizon", 50)
    assert result["shielded"]["steps"] == result["unshielded"]["steps"] == 5000
    runs = [evaluate("cartpole", "--controller", "random", "--episodes", 50, "--seed", seed) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] and runs[0]["unshielded"] != runs[2]["unshielded"]


def linear_policy(path, batch):
    gains = np.array([0.7, 1.6, 18.0, 3.5], np.float32)
    graph = f"policy (float[{batch}, 4] x) => (float[{batch}, 2] y) {{ y = MatMul(x, w) }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.stack([-gains, gains], axis=1), "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    return path


def test_one_controller_scores_the_same_in_every_form(tmp_path):
    code = tmp_path / "my controllers.py"
    code.write_text(CONTROLLERS)
    forms = [f"{RECKLESS}:balance", f"{code}:batched", f"{code}:single", f"{code}:Counting"]
    forms += [linear_policy(tmp_path / "free.onnx", "B"), linear_policy(tmp_path / "fixed.onnx", 1)]
    results = [evaluate("cartpole", "--controller", form, "--episodes", 20, "--horizon", 100) for form in forms]
    assert all(result["shielded"] == results[0]["shielded"] for result in results)
    assert all(result["unshielded"] == results[0]["unshielded"] for result in results)
    assert results[0]["unshielded"]["mean_return"] > 50


def test_a_faulty_controller_is_named_or_survived(tmp_path):
    code = tmp_path / "c.py"
    code.write_text(CONTROLLERS)
    assert "IndexError (c.py, line 13)" in refusal("eval", "cartpole", "--controller", f"{code}:broken")
    assert "Did you mean 'sticky'?" in refusal("eval", "cartpole", "--controller", "stiky")
    result = evaluate("cartpole", "--controller", f"{code}:lost", "--episodes", 10, "--horizon", 100)
    assert (result["shielded"]["reasons"], result["shielded"]["failures"]) == ({"INVALID_ACTION": 1000}, 0)
    assert result["unshielded"]["failures"] == 10


def test_a_changed_plant_refutes_the_claim(trained_tank, tank):
    arguments = [trained_tank / "shield.onnx", "--config", tank, "--episodes", 300]
    assert evaluate(*arguments)["claim_refuted"] is False
    code = tank.with_suffix(".py")
    code.write_text(code.read_text().replace("DT * 0.5", "DT * 0.2"))
    assert evaluate(*arguments, status=1)["claim_refuted"] is True
    assert "REFUTED" in shield("eval", *arguments, status=1).stdout


def test_another_plants_config_is_refused(trained_tank, tank):
    assert "observation space" in refusal("eval", "cartpole", "--config", tank)
    tank.write_text(tank.read_text().replace("dt: 0.1", "dt: 0.2"))
    assert "time step" in refusal("eval", trained_tank / "shield.onnx", "--config", tank)


def test_half_the_hostile_starts_are_at_the_edge(cartpole):
    episodes, _ = hostile_episodes(plant_for(cartpole), cartpole, 2000, np.random.default_rng(0))
    best = cartpole.values(episodes.observations).max(axis=1)
    assert (best >= cartpole.threshold).all()
    nudged = episodes.observations[:, None] + np.concatenate([np.eye(4), -np.eye(4)]) * [0.1, 0.2, 0.01, 0.15]
    beside_a_refusal = cartpole.values(nudged.reshape(-1, 4)).max(axis=1).reshape(-1, 8).min(1) < cartpole.threshold
    assert beside_a_refusal.mean() > 0.5


def test_the_steady_controller_drives_carts_off_the_track_with_the_pole_still_up(cartpole):
    plant = plant_for(cartpole)
    episodes, steady = hostile_episodes(plant, cartpole, 500, np.random.default_rng(0), ("steady",))
    roll_out(plant, episodes, steady, None, 1000, Tally())
    x, _, theta, _ = np.abs(episodes.observations).T
    assert ((x > 2.4) & (theta < 0.2)).mean() > 0.15


def test_inspect_says_the_claim_in_words_and_in_json(cartpole):
    words = " ".join(shield("inspect", "cartpole").stdout.split())
    assert "episodes of 1,000 steps (20 s) fails, with 99% confidence" in words
    assert "-2.4 <= x <= 2.4" in words and "0 = left, 1 = right" in words
    assert json.loads(shield("inspect", "cartpole", "--json").stdout) == cartpole.manifest.model_dump(mode="json")
