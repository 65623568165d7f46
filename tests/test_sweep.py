"""Sweeps on real Ray: on this machine, and on a cluster of two nodes. Each runs as a command, in its own process."""

import csv
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from conftest import QUICK_CLAIM, SMALL_TABLE, copy_tank, refusal, shield

from shield import ShieldError
from shield.sim.config_file import load_config
from shield.trainers.sweep import shipping
from shield.trainers.sweep.plan import Request, make_plan
from shield.trainers.sweep.table import as_csv

pytestmark = pytest.mark.xdist_group("sweep")

# With every round a piece of work, a short run is passed to and fro as a long one is.
COMMAND = [
    sys.executable,
    "-c",
    "import shield.trainers.sweep.work as w, shield.cli as c; w.SECONDS_A_PIECE = 0; c.main()",
]
OPTIONS = ["--seeds", "3-4", "--vary", "learner.kind=deep,sac", "--episodes", "100", *QUICK_CLAIM]
OPTIONS += ["--set", "learner.rounds=3", "--set", "learner.hidden=[16, 16]"]
WITNESS = """
import os, pathlib
from neighbour import DT
print(os.environ.get("NODE"), os.environ["HOME"], __file__, sep="|", file=open(os.environ["WITNESS"], "a"), flush=True)
"""
# `ray start` would leave the loopback address, so the second node is added through Ray's own test cluster.
TWO_NODES = """
import os, sys
from shield.trainers.sweep.cluster import private_ray
os.environ["NODE"] = "head"
with private_ray(num_cpus=1) as ray:
    from ray.cluster_utils import Cluster
    cluster, os.environ["NODE"] = Cluster(shutdown_at_exit=False), "second"
    cluster.head_node = ray._private.worker._global_node
    second = cluster.add_node(wait=False, num_cpus=1)
    print(cluster.address, flush=True)
    sys.stdin.readline()
    cluster.remove_node(second, allow_graceful=False)
    sys.stdin.readline()
"""


@contextmanager
def process(command, **options):
    """It and all that it starts end with the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, start_new_session=True, **pipes, **options) as started:
        try:
            yield started
        finally:
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


def wait_until(condition, running):
    deadline = time.monotonic() + 120
    while not condition():
        assert running.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def proxy():
    """Any web request that Ray made would come here, and go no further."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def project(tmp_path_factory, proxy):
    """A plant that imports a neighbour, which reads a file, and that says where it is run."""
    config = copy_tank(tmp_path_factory.mktemp("sweep"))
    config.with_name("dt.txt").write_text("0.1")
    config.with_name("neighbour.py").write_text(
        "import pathlib\nDT = float(pathlib.Path(__file__).with_name('dt.txt').read_text())"
    )
    with config.with_suffix(".py").open("a") as code:
        code.write(WITNESS)
    web = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.getsockname()[1]}")
    plain = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return config, plain | web | {"WITNESS": os.devnull, "no_grpc_proxy": "127.0.0.1"}


@pytest.fixture(scope="module")
def whole(project):
    """A sweep that was left alone: its folder, and what it printed."""
    config, variables = project
    out, witness = config.parent.with_name("whole"), config.parent.with_name("witness")
    with process([*COMMAND, "sweep", config, "--out", out, *OPTIONS], env=variables | {"WITNESS": str(witness)}) as run:
        printed = run.communicate(timeout=240)[0]
    assert run.returncode == 1
    assert {line.split("|")[1] for line in witness.read_text().splitlines()} == {os.environ["HOME"]}
    return out, printed


@pytest.mark.slow
def test_the_table_has_every_run_and_the_failed_ones_are_listed(whole):
    out, printed = whole
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [(row["learner.kind"], row["seed"]) for row in rows] == [
        ("deep", "3"),
        ("deep", "4"),
        ("sac", "3"),
        ("sac", "4"),
    ]
    for row in rows[:2]:
        assert (row["error"], row["episodes"], row["claim_refuted"]) == ("", "100", "False")
        assert 0.5 < float(row["starts_admitted"]) < 0.85 and 0.7 < float(row["fallback_safe"]) < 0.95
    assert all("sac is for continuous actions" in row["error"] for row in rows[2:])
    assert "Failed: variant-2-seed-3, variant-2-seed-4" in printed and "2 of 4 runs succeeded" in printed


@pytest.mark.slow
def test_a_sweep_asks_nothing_of_any_web_service(whole, proxy):
    with pytest.raises(BlockingIOError):
        proxy.accept()


@pytest.mark.slow
def test_a_run_of_a_sweep_is_what_train_and_export_make(whole, project, tmp_path, monkeypatch):
    monkeypatch.setenv("WITNESS", os.devnull)
    run = whole[0] / "variant-1-seed-4"
    settings = [f"--set={each}" for each in json.loads((run / "run.json").read_text())["settings"]]
    shield("train", project[0], "--out", tmp_path / "run", "--seed", 4, *settings)
    for name, folder in (("alone", tmp_path / "run"), ("swept", run)):
        shield("export", folder, "--out", tmp_path / name)
        assert (tmp_path / name).read_bytes() == (run / "shield.onnx").read_bytes()


@pytest.mark.slow
def test_a_sweep_that_is_killed_and_resumed_gives_the_same_table(whole, project, tmp_path):
    config, variables = project
    command = [*COMMAND, "sweep", config, "--out", tmp_path / "broken"]
    with process([*command, *OPTIONS, "--workers", 1], env=variables) as run:
        wait_until((tmp_path / "broken" / "variant-1-seed-4" / "checkpoint.npz").exists, run)
    done = [(tmp_path / "broken" / f"variant-1-seed-{seed}" / "result.json") for seed in (3, 4)]
    assert [path.exists() for path in done] == [True, False]
    before = done[0].stat().st_mtime_ns
    with process([*command, "--resume", "--json"], env=variables) as run:
        assert [row["seed"] for row in json.loads(run.communicate(timeout=240)[0])] == [3, 4, 3, 4]
    assert (tmp_path / "broken" / "results.csv").read_bytes() == (whole[0] / "results.csv").read_bytes()
    assert done[0].stat().st_mtime_ns == before


@pytest.mark.slow
def test_a_cluster_gets_the_plant_and_finishes_after_losing_a_node(whole, project, tmp_path):
    config, variables = project
    witness = tmp_path / "witness"
    witness.touch()
    variables = variables | {"WITNESS": str(witness), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with process([sys.executable, "-c", TWO_NODES], env=variables) as cluster:
        address = cluster.stdout.readline().strip()
        with process(
            [*COMMAND, "sweep", config, "--out", tmp_path / "out", *OPTIONS, "--address", address], env=variables
        ) as run:
            wait_until(lambda: "second|" in witness.read_text(), run)
            print(file=cluster.stdin, flush=True)
            run.communicate(timeout=120)
        cluster.communicate("\n", timeout=60)
    assert (tmp_path / "out" / "results.csv").read_bytes() == (whole[0] / "results.csv").read_bytes()
    nodes, _, files = zip(*(line.split("|") for line in witness.read_text().splitlines()), strict=True)
    assert set(nodes) == {"head", "second"}
    assert not any(Path(file).is_relative_to(config.parent) for file in files)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--seeds", "9-2"], "rising ranges"),
        (["--seeds", "0-99999999999"], "past the limit"),
        (["--seeds", "0-9999", "--vary", "learner.rounds=1,2"], "past the limit"),
        (["--vary", "learner.rounds"], "key=first,second"),
        (["--vary", "learner.rounds=1", "--vary", "learner.rounds=2"], "given twice"),
        (["--vary", "learner.rounds=3,many"], "learner.rounds"),
        (["--vary", "learner.round=3,4"], "Did you mean 'rounds'"),
        (["--set", "learner.objective=summed_margin"], "--no-export"),
        (["--set", "learner.device=cuda:1"], "with no number"),
        (["--address", "nowhere"], "Expected host:port"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tank, tmp_path, options, expected):
    assert expected in refusal("sweep", tank, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_sweep_is_neither_overwritten_unasked_nor_resumed_as_another(whole, project, tmp_path):
    out = shutil.copytree(whole[0], tmp_path / "copy")
    command = ["sweep", project[0], "--out", out]
    assert "--overwrite" in refusal(*command, *OPTIONS)
    assert "--episodes changed" in refusal(*command, "--resume", "--episodes", 7)
    assert "--set or --vary changed" in refusal(*command, "--resume", "--vary", "learner.kind=sac,deep")
    shutil.copytree(out / "variant-1-seed-3", out / "variant-1-seed-5")
    assert "did not make" in refusal(*command, "--resume", "--seeds", 5)
    assert "is not a sweep" in refusal("sweep", project[0], "--out", project[0].parent, "--overwrite")
    assert (out / "results.csv").read_bytes() == (whole[0] / "results.csv").read_bytes()


@pytest.mark.slow
def test_a_mistake_in_the_plant_costs_no_earlier_sweep(whole, project, tmp_path):
    out = shutil.copytree(whole[0], tmp_path / "copy")
    command = [*COMMAND, "sweep", project[0], "--out", out, "--overwrite", "--set", "system.step=tank.py:stepp"]
    with process(command, env=project[1], stderr=subprocess.STDOUT) as run:
        assert "Did you mean 'step'" in run.communicate(timeout=120)[0] and run.returncode == 2
    assert {path.relative_to(out) for path in out.rglob("*")} == {
        path.relative_to(whole[0]) for path in whole[0].rglob("*")
    }


@pytest.mark.slow
def test_plants_with_neighbours_of_one_name_stay_apart_and_overwrite_spares_other_files(whole, project, tmp_path):
    out = shutil.copytree(whole[0], tmp_path / "copy")
    (out / "variant-1-seed-3" / "notes.txt").write_text("mine")
    for name, drift in (("calm", 0), ("doomed", 0.1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "drift.py").write_text(f"DRIFT = {drift}")
        (tmp_path / name / "plant.py").write_text(
            "from drift import DRIFT\ndef step(state, action): return state + DRIFT"
        )
    options = [
        "--vary",
        "system.step=calm/plant.py:step,doomed/plant.py:step",
        "--seeds",
        0,
        "--workers",
        1,
        *SMALL_TABLE,
    ]
    command = [
        *COMMAND,
        "sweep",
        shutil.copy(project[0], tmp_path),
        "--out",
        out,
        "--overwrite",
        "--no-export",
        "--json",
    ]
    with process([*command, *options], env=project[1]) as run:
        assert [row["fallback_safe"] for row in json.loads(run.communicate(timeout=120)[0])] == [1, 0]
    assert [path.name for path in out.glob("*-seed-[34]/*")] == ["notes.txt"]


def test_varied_values_keep_their_meaning(tank):
    plan, _ = make_plan(
        tank, Request(vary=("learner.hidden=[8, 8], [4]", "claim.failure_rate=1e-5", "emergency_action=open"))
    )
    assert [each.config.learner.hidden for each in plan.variants] == [[8, 8], [4]]
    assert (plan.variants[0].config.claim.failure_rate, plan.variants[0].varied["emergency_action"]) == (1e-5, "open")


def test_secrets_environments_and_runs_stay_behind(tank, monkeypatch):
    for name in (".env", ".git/config", "venv/pyvenv.cfg", "old/run.json", "data/table.csv"):
        (tank.parent / name).parent.mkdir(exist_ok=True)
        (tank.parent / name).write_text("text")
    config, code = load_config(tank)
    assert set(shipping.pack([config], code).files) == {"tank.py", "tank.yaml", "data/table.csv"}
    monkeypatch.setattr(shipping, "MAX_FILES", 2)
    with pytest.raises(ShieldError, match="a folder of its own"):
        shipping.pack([config], code)


def test_text_in_the_table_is_no_formula():
    table = as_csv([{"=key": "=1+1", "low": "-0.5", "sum": "-1+2", "error": " @sum(a)\nand more", "seed": 3}])
    assert table.decode().splitlines() == ["'=key,low,sum,error,seed", "'=1+1,-0.5,'-1+2,'@sum(a) and more,3"]
