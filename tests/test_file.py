import json
import shutil

import numpy as np
import onnx
import pytest
from conftest import QUICK_CLAIM, ROOT, refusal, shield

from shield import Shield, ShieldError, checksum
from shield.sim.config import Config
from shield.sim.config_file import load_config

SHIPPED = sorted((ROOT / "policies").glob("*.onnx"))
DATA = (ROOT / "policies" / "cartpole.onnx").read_bytes()


def edited(path, **changes):
    """The shipped cart-pole with another manifest, and a checksum to match."""
    model = onnx.load_from_string(DATA)
    model.metadata_props[0].value = json.dumps(json.loads(model.metadata_props[0].value) | changes)
    path.write_bytes(checksum.seal(model.SerializeToString()))
    return path


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_file_is_small_portable_and_made_from_its_config(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert path.stat().st_size < 2**20
    assert [each.name for each in model.graph.input] == ["observation", "action"]
    assert [each.name for each in model.graph.output] == ["safe_action", "value", "reason"]
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)
    assert Config.model_validate(Shield.load(path.stem).manifest.config) == load_config(path.stem)[0]


def test_any_flipped_bit_is_refused():
    manifest = DATA.index(b"shield.manifest") - 8
    for position in [*range(0, manifest, 97), *range(manifest, len(DATA))]:
        for bit in range(8):
            damaged = bytearray(DATA)
            damaged[position] ^= 1 << bit
            with pytest.raises(ShieldError):
                Shield(bytes(damaged))


@pytest.mark.parametrize("data", [b"", DATA[:1000], DATA[:-1], DATA + b"\0"], ids=len)
def test_a_file_of_the_wrong_length_is_refused(tmp_path, data):
    (tmp_path / "a.onnx").write_bytes(data)
    assert "cut short" in refusal("inspect", tmp_path / "a.onnx")


def test_a_newer_format_is_refused_as_newer(tmp_path):
    assert "format version 2, newer" in refusal("inspect", edited(tmp_path / "a.onnx", format_version=2))


def test_a_file_with_no_claim_is_refused(tmp_path):
    assert "no measured claim" in refusal("inspect", edited(tmp_path / "a.onnx", claim=None))


def test_a_file_cannot_read_side_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(DATA), "a.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(ShieldError, match="not a whole ONNX model"):
        Shield(checksum.seal((tmp_path / "a.onnx").read_bytes()))


def test_a_mistyped_name_gets_the_nearest_one(tmp_path):
    assert "Did you mean 'cartpole'?" in refusal("inspect", "cart-pole")
    assert "not a file" in refusal("inspect", tmp_path)


@pytest.mark.parametrize(
    "config",
    [
        {"system": {"env": "trap:Trap-v0"}},
        {"system": {"env": "trap.py:make"}},
        {"system": {"env": "CartPole-v1"}, "margin": "trap.py:margin"},
        {"system": {"env": "CartPole-v1"}, "safe_ending": "trap.py:goal"},
        {"system": {"env": "FrozenLake-v1"}, "damage": "trap.py:hole"},
    ],
)
def test_code_that_a_file_names_is_never_run(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('sprung', 'w').close()")
    path = edited(tmp_path / "a.onnx", config=config)
    shield("inspect", path)
    assert "--config" in refusal("eval", path)
    assert not (tmp_path / "sprung").exists()


def test_names_reach_the_terminal_as_text(tmp_path):
    path = edited(tmp_path / "a.onnx", actions={"kind": "discrete", "names": ["\x1b[2Jleft", "\x9bright"]})
    assert "\\x1b[2Jleft, 1 = \\x9bright" in shield("inspect", path).stdout
    assert json.loads(shield("inspect", path, "--json").stdout)["actions"]["names"] == ["\x1b[2Jleft", "\x9bright"]


def test_a_file_holds_no_local_path(trained_tank):
    assert trained_tank.name.encode() not in (trained_tank / "shield.onnx").read_bytes()


@pytest.mark.parametrize("learner", ["deep", "tabular"])
def test_files_and_runs_of_format_1_still_open(tmp_path, learner):
    """Each of tests/format-1 was written by the first release that could. Never regenerate it."""
    stored = shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "moved")
    old = Shield.load(stored / f"{learner}.onnx")
    assert old.filter([1.0, 0.2], 1).overridden is False
    assert old.filter([1.9, 0.9], 2).overridden is True

    shield("export", stored / learner, "--out", tmp_path / "new.onnx", *QUICK_CLAIM)
    states = np.random.default_rng(0).uniform([0, -1], [2.2, 1], (1000, 2))
    np.testing.assert_allclose(Shield.load(tmp_path / "new.onnx").values(states), old.values(states), atol=1e-4)


def test_continuous_files_and_runs_of_format_1_still_open(tmp_path):
    stored, rng = ROOT / "tests" / "format-1", np.random.default_rng(0)
    shield("export", stored / "continuous", "--out", tmp_path / "new.onnx")
    given = rng.uniform([0.84, -0.55, -5], [1, 0.55, 5], (1000, 3)), rng.uniform(-2, 2, (1000, 1))
    old, new = (Shield.load(path).filter_batch(*given) for path in (stored / "continuous.onnx", tmp_path / "new.onnx"))
    assert 0.1 < old.overridden.mean() < 0.99 and (old.memory[old.overridden] == 2).all()
    np.testing.assert_allclose(new.value, old.value, atol=1e-4)


def test_barrier_files_and_runs_of_format_1_still_open(tmp_path):
    stored = ROOT / "tests" / "format-1"
    shield("export", stored / "barrier", "--out", tmp_path / "new.onnx", *QUICK_CLAIM)
    for guard in map(Shield.load, (stored / "barrier.onnx", tmp_path / "new.onnx")):
        assert [guard.filter(1, 1, [budget]).overridden for budget in (0, 1)] == [True, False]
