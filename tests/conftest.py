import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from shield import Shield
from shield.cli import app

ROOT = Path(__file__).parent.parent
SHIPPED = sorted(path.stem for path in (ROOT / "policies").glob("*.onnx"))
QUICK_CLAIM = ["--set", "claim.failure_rate=0.02", "--set", "claim.horizon=200"]
SMALL_TABLE = ["--set", "learner.grid=[45, 41]", "--set", "learner.rounds=4"]


def shield(*arguments, status=0):
    """Run the command line, and check its exit status and that nothing escaped as a traceback."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    return shield(*arguments, status=2).stderr


def make_shield(config, folder, *training, claim=QUICK_CLAIM):
    shield("train", config, "--out", folder / "run", *training)
    shield("export", folder / "run", "--out", folder / "shield.onnx", *claim)
    return Shield.load(folder / "shield.onnx")


def copy_tank(folder):
    return Path(shutil.copytree(ROOT / "examples" / "tank", folder / "my plant")) / "tank.yaml"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """So that no test writes to the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def cartpole():
    return Shield.load("cartpole")


@pytest.fixture
def tank(tmp_path):
    """The example tank's config, in a folder of its own whose name has a space."""
    return copy_tank(tmp_path)


@pytest.fixture(scope="session")
def trained_tank(tmp_path_factory):
    """A folder with `my plant/tank.yaml`, `run` and `shield.onnx`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("tank")
    make_shield(copy_tank(folder), folder, *SMALL_TABLE)
    return folder


@pytest.fixture
def write_plant(tmp_path):
    def write(config, code=""):
        (tmp_path / "plant.py").write_text(f"import gymnasium\nimport numpy as np\n{code}")
        (tmp_path / "plant.yaml").write_text(config)
        return tmp_path / "plant.yaml"

    return write
