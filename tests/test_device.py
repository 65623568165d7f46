"""Training on a GPU. A stand-in computes on the CPU, and keeps a GPU's rules on which tensors may meet."""

import numpy as np
import pytest
import torch
from conftest import refusal, shield
from torch.overrides import TorchFunctionMode

from shield.trainers import deep, device, policy_learner
from shield.trainers.export import open_run

GPU = torch.device("cuda")


class OnGpu(torch.Tensor):
    device = GPU


class StandIn(TorchFunctionMode):
    products = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        given = [x for each in arguments for x in (each if isinstance(each, list | tuple) else [each])]
        places = {type(each) for each in given if isinstance(each, torch.Tensor) and each.dim()}
        if options.get("device") == GPU:
            return function(*arguments, **options | {"device": "cpu"}).as_subclass(OnGpu)
        if name == "to" and getattr(arguments[1], "device", arguments[1]) == GPU:
            return arguments[0].as_subclass(OnGpu)
        if name == "cpu":
            return arguments[0].as_subclass(torch.Tensor)
        assert len(places) < 2 or name == "copy_", f"{name} got tensors on two devices"
        assert OnGpu not in places or name not in ("numpy", "__array__") or options.get("force"), "still on the GPU"
        self.products += name == "addmm" and OnGpu in places
        return function(*arguments, **options)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    for module in (deep, policy_learner):
        monkeypatch.setattr(module, "LESSONS_PER_ROUND", 1)
        monkeypatch.setattr(module, "_STEPS_PER_LESSON", 3)


def train(config, out, *settings):
    shield("train", config, "--out", out, "--resume", *(f"--set=learner.{each}" for each in ("hidden=[8]", *settings)))


def estimates(run):
    trainee = open_run(run)
    return trainee.learner.critic().estimate(trainee.plant.region.sample(100, np.random.default_rng(0)))


@pytest.mark.parametrize(("config", "kind"), [("cartpole", "deep"), ("pendulum", "sac"), ("pendulum", "reinforce")])
def test_a_gpu_learns_what_the_cpu_does_and_its_run_opens_without_one(monkeypatch, tmp_path, config, kind):
    settings = f"kind={kind}", "rounds=1"
    with StandIn():
        train(config, tmp_path / "large batches", *settings, "device=cuda")
    # onnxruntime rounds otherwise than torch, and so would pick other states.
    monkeypatch.setattr(deep.Network, "frozen", lambda network: network)
    train(config, tmp_path / "cpu", *settings)
    with StandIn() as gpu:
        monkeypatch.setattr(device, "_GPU_BATCH_FACTOR", 1)
        train(config, tmp_path / "gpu", *settings, "device=cuda")
        train(config, tmp_path / "cpu", "device=cuda")
    assert gpu.products > 10
    train(config, tmp_path / "gpu", "device=cpu")
    np.testing.assert_allclose(estimates(tmp_path / "gpu"), estimates(tmp_path / "cpu"), atol=1e-3)
    assert not np.allclose(estimates(tmp_path / "large batches"), estimates(tmp_path / "cpu"), atol=1e-3)


def test_a_device_that_is_missing_or_of_no_use_is_refused(tmp_path):
    command = ["train", "cartpole", "--out", tmp_path / "run"]
    for name in ("gpu", f"cuda:{torch.cuda.device_count()}"):
        assert f"cannot use '{name}'" in refusal(*command, f"--set=learner.device={name}")
    assert "has no network" in refusal(*command, "--set=learner.device=cuda", "--set=learner.kind=tabular")
    assert not (tmp_path / "run").exists()
