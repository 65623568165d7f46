import shutil
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest
from conftest import QUICK_CLAIM, ROOT, SMALL_TABLE, refusal, shield

SHORT = ["--set", "learner.rounds=3", "--set", "learner.hidden=[16, 16]"]


def checkpoint(run):
    with np.load(run / "checkpoint.npz", allow_pickle=False) as stored:
        return dict(stored)


def heed_ctrl_c():
    """A shell ignores it for background jobs, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
def test_a_seed_repeats_exactly_through_ctrl_c_and_a_kill(tank, tmp_path):
    """The plant is noisy, so its own randomness must repeat too."""
    code = tank.with_suffix(".py")
    code.write_text(code.read_text().replace("0.2 * np.sqrt", "np.random.uniform(0.19, 0.21, len(state)) * np.sqrt"))
    assert "left" in shield("train", tank, "--out", tmp_path / "whole", "--seed", 3, *SHORT).stderr

    run = tmp_path / "broken"
    command = [sys.executable, "-m", "shield", "train", tank, "--out", run, "--seed", "3", *SHORT, "--resume"]
    for rounds, blow in ((1, signal.SIGINT), (2, signal.SIGKILL)):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
            while not ((run / "checkpoint.npz").exists() and checkpoint(run)["rounds_done"] >= rounds):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            process.send_signal(blow)
            errors = process.communicate()[1]
        assert checkpoint(run)["rounds_done"] < 3
        assert "Traceback" not in errors
        assert blow == signal.SIGKILL or (process.returncode == 130 and "--resume" in errors)
    shield("train", tank, "--out", run, "--resume")
    np.testing.assert_equal(checkpoint(run), checkpoint(tmp_path / "whole"))

    shield("train", tank, "--out", run, "--overwrite", "--seed", 4, *SHORT)
    assert not np.array_equal(checkpoint(run)["layer_0"], checkpoint(tmp_path / "whole")["layer_0"])


@pytest.fixture
def project(trained_tank, tmp_path):
    """A copy, in another place, of a plant with its run and its shield."""
    return shutil.copytree(trained_tank, tmp_path / "moved here")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_is_overwritten_unasked(project):
    before, config = contents(project), project / "my plant" / "tank.yaml"
    assert "--overwrite" in refusal("train", config, "--out", project / "run")
    assert "--overwrite" in refusal("export", project / "run", "--out", project / "shield.onnx")
    assert "is a folder" in refusal("export", project / "run", "--out", project, "--overwrite")
    for taken in (project / "my plant", project / "shield.onnx"):
        assert "is not a run" in refusal("train", config, "--out", taken, "--overwrite")
    # A mistake in the new config must not cost the old run.
    refusal("train", config, "--out", project / "run", "--overwrite", "--set", "learner.grid=[3]")
    assert contents(project) == before


def test_the_same_run_exports_the_same_bytes_wherever_it_is(project):
    shield("export", project / "run", "--out", project / "new" / "again.onnx", *QUICK_CLAIM)
    assert (project / "new" / "again.onnx").read_bytes() == (project / "shield.onnx").read_bytes()


def test_a_run_whose_code_has_moved_says_how_to_find_it(tank, tmp_path):
    shield("train", tank, "--out", tmp_path / "run", *SMALL_TABLE)
    moved = tank.parent.rename(tmp_path / "elsewhere")
    assert "--code" in refusal("export", tmp_path / "run", "--out", tmp_path / "a.onnx")
    shield("export", tmp_path / "run", "--out", tmp_path / "a.onnx", "--code", moved, *QUICK_CLAIM)


def test_resuming_something_else_is_refused(project):
    resume = ["train", project / "my plant" / "tank.yaml", "--out", project / "run", "--resume"]
    assert "the seed (was 0)" in refusal(*resume, "--seed", 1)
    assert "constraints changed" in refusal(*resume, "--set", "constraints.level=[0.3, 2]")
    with (project / "my plant" / "tank.py").open("a") as code:
        code.write("DT = 0.2\n")
    assert "tank.py:step changed" in refusal(*resume)


def test_a_run_of_a_shipped_config_goes_on_after_that_config_is_tuned(tmp_path):
    earlier = tmp_path / "earlier.yaml"
    earlier.write_text((ROOT / "configs" / "double-integrator.yaml").read_text().replace("rounds: 45", "rounds: 1"))
    shield("train", earlier, "--out", tmp_path / "run")
    shield("train", "double-integrator", "--out", tmp_path / "run", "--resume")
    assert checkpoint(tmp_path / "run")["rounds_done"] == 1
    assert "system" in refusal("train", "cartpole", "--out", tmp_path / "run", "--resume")


def test_two_trainers_cannot_share_a_run(project):
    with filelock.FileLock(project / "run" / ".lock"):
        resume = ["train", project / "my plant" / "tank.yaml", "--out", project / "run", "--resume"]
        assert "Another process" in refusal(*resume)


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        ("checkpoint.npz", lambda data: data[:-100], "damaged"),
        ("checkpoint.npz", lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "damaged"),
        ("run.json", lambda data: data[:-9], "damaged"),
        ("run.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 2'), "newer"),
    ],
)
def test_a_damaged_run_is_refused(project, file, damage, expected):
    path = project / "run" / file
    path.write_bytes(damage(path.read_bytes()))
    assert expected in refusal("export", project / "run", "--out", project / "a.onnx")
