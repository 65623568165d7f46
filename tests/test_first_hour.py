"""`shield init`, `shield check`, and the tutorial as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, refusal, shield


@pytest.fixture
def starter(tmp_path):
    shield("init", tmp_path)
    return tmp_path / "plant.yaml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_starter_is_sound_and_is_not_overwritten(starter):
    assert "No mistake found" in shield("check", starter).stdout
    edit(starter, "  # kwargs", "  kwargs")
    edit(starter, "  # noise", "  noise")
    edit(starter, "  # delay", "  delay")
    assert "No mistake found" in shield("check", starter).stdout
    assert "already exists" in refusal("init", starter.parent) and "# delay" not in starter.read_text()


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("axis=1", "axis=0", 2, "returned shape"),
        ("state.T", "state", 2, "plant.py, line"),
        ("/ mass", "/ mass / (position > 0)", 2, "NaN or inf"),
        ("4.0 * (action - 1)", "4.0", 0, "No action changes"),
        ("position + DT * speed, speed]", "position, speed]", 0, "'position' never changes"),
        ("position + DT * speed, speed]", "speed, force / mass]", 0, "not its rate of change"),
        ("DT = 0.02", "DT = 0.00002", 0, "the claim would say little"),
    ],
)
def test_check_finds_a_mistake_in_the_plant(old, new, status, message, starter):
    edit(starter.with_name("plant.py"), old, new)
    assert message in " ".join(shield("check", starter, status=status).output.split())


def test_check_finds_a_disturbance_that_does_nothing(starter):
    edit(starter, "  # disturbances", "  disturbances")
    assert "disturbance" in refusal("check", starter)
    edit(starter.with_name("plant.py"), "*, mass", "disturbance, *, mass")
    assert "'wind' changes nothing" in shield("check", starter).stdout


def test_the_tutorial_runs_as_it_is_written(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    (tmp_path / "cart").mkdir()
    (tmp_path / "cart" / "loop.py").write_text(re.search(r"```python\n(# loop.py.*?)```", page, re.DOTALL)[1])
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for shown in re.findall(r"```text\n(.*?)```", page, re.DOTALL):
        assert shown.strip() in result.stdout
    assert {"cart.html", "cart.h", "flight.rec"} <= {path.name for path in tmp_path.rglob("*")}
