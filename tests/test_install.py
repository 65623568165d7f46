"""The base package, from a wheel, in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

FIRST_DECISION = """
import os, sys
from shield import Shield
assert "site-packages" in sys.modules["shield"].__file__
before = len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else None
print(Shield.load("cartpole").filter([0, 0, 0.15, 0.9], 0).action)
assert before is None or len(os.listdir("/proc/self/task")) == before
"""
pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*-info"))
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env" / "bin" / "pip", "install", "--quiet", source], check=True)
    project, home = folder / "project", folder / "home"
    home.mkdir()
    for name in ("trainers", "configs", "policies"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    variables = {"PATH": os.environ["PATH"], "HOME": str(home)}

    def run(program, *arguments):
        command = [folder / "env" / "bin" / program, *arguments]
        result = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, check=False)
        assert not list(home.iterdir()), "onnxruntime's telemetry writes a device id here"
        return result

    return run


def test_the_base_install_filters_on_one_thread_with_no_torch(run):
    assert run("python", "-c", "import torch").returncode != 0
    result = run("python", "-c", FIRST_DECISION)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_the_base_install_inspects_and_evaluates_a_shipped_shield(run):
    assert "At most 1 in" in run("shield", "inspect", "cartpole").stdout
    assert "0 of 50" in run("shield", "eval", "double-integrator", "--episodes", "50").stdout


def test_a_command_that_lacks_an_extra_names_the_install_command(run):
    for arguments in (["train", "cartpole", "--out", "run"], ["export", "run", "--out", "a.onnx"]):
        result = run("shield", *arguments)
        assert result.returncode == 2 and "Traceback" not in result.stderr
        assert '[train]"' in result.stderr and "pip install" in result.stderr
    assert '[sim]"' in run("python", "-c", "import shield.wrappers").stderr


def test_the_wheel_holds_every_file(run):
    installed = run("pip", "show", "--files", "controller-shield").stdout.split()
    for folder in ("shield", "trainers", "policies", "configs"):
        for path in (ROOT / folder).rglob("*.*"):
            name = path.relative_to(ROOT).as_posix()
            assert "__pycache__" in name or (name if folder == "shield" else f"shield/{name}") in installed
