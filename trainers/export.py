"""From a run folder to a calibrated shield file. Every learner takes this one path."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from shield.errors import ShieldError
from shield.files import write_atomically
from shield.manifest import Manifest
from shield.runtime import Shield
from shield.sim.config_file import change_config
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import NothingAdmitted
from shield.trainers.calibration import THRESHOLDS, Calibration
from shield.trainers.critic import Critic, CriticGuard
from shield.trainers.emergency import longest_surviving_action, named_action
from shield.trainers.graph import shield_file
from shield.trainers.run_folder import RunFolder, code_digests
from shield.trainers.training import Trainee

_SETTABLE = ("claim", "emergency_action")


def export(
    run_path: Path,
    out: Path,
    settings: Sequence[str] = (),
    overwrite: bool = False,
    code: Path | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> Shield:
    """Calibrate, check and write. `code` is the folder of the plant's files, if they have moved."""
    _check_destination(out, overwrite)
    trainee = open_run(run_path, code, report)
    for setting in settings:
        if setting.partition("=")[0].strip().split(".")[0] not in _SETTABLE:
            raise ShieldError(f"--set {setting}: only claim.* and emergency_action can change after training.")
    config, plant, seed = change_config(trainee.run.config, settings), trainee.plant, trainee.run.seed
    critic = trainee.learner.critic()
    draft = Manifest(
        observations=plant.region.observations,
        actions=plant.actions,
        declared_bounds=plant.system.declared_bounds,
        altering_wrappers=plant.system.altering_wrappers,
        dt=plant.system.dt,
        threshold=THRESHOLDS[0],
        emergency_action=plant.actions.start,
        claim=None,
        seed=seed,
        config=config.model_dump(mode="json"),
    )

    def build(**changes: object) -> bytes:
        return shield_file(critic, draft.model_copy(update=changes))

    # Chosen first, so that the graph that is measured is the graph that is written.
    emergency = plant.actions.start
    if config.emergency_action is not None:
        emergency = named_action(config.emergency_action, plant.actions)
    else:
        # If nothing is admitted, calibration explains that better.
        with suppress(NothingAdmitted):
            emergency = longest_surviving_action(plant, Shield(build()), config.claim.horizon, seed)
    calibration = Calibration(plant, trainee.margin, config.claim, seed, report)
    threshold, claim = calibration.run(lambda value: Shield(build(threshold=value, emergency_action=emergency)))

    data = build(threshold=threshold, emergency_action=emergency, claim=claim)
    _check_agreement(Shield(data), critic, plant)
    _check_destination(out, overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, data)
    return Shield.load(out)


def open_run(path: Path, code: Path | None = None, report: Callable[[str], None] = lambda line: None) -> Trainee:
    """A run, with its learner as of the last checkpoint."""
    folder = RunFolder(path)
    run = folder.read()
    code = code or folder.code_folder(run)
    trainee = Trainee(run, Plant(run.config, code))
    done, rounds = folder.restore(trainee.learner.restore), run.config.learner.rounds
    if done == 0:
        raise ShieldError(f"{path} has no checkpoint yet. Finish it with `shield train ... --resume`.")
    if done < rounds:
        report(f"Note: this run stopped after {done} of {rounds} rounds; `shield train --resume` finishes it.")
    if code_digests(run.config, code) != run.code_digests:
        report("Note: the plant's code changed after training. The claim is measured on the code as it is now.")
    return trainee


def _check_destination(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise ShieldError(f"{out} is a folder. Give --out a file name, such as shield.onnx.")
    if os.path.lexists(out) and not overwrite:
        raise ShieldError(f"{out} already exists. Replace it with --overwrite, or choose another --out.")
    parent = next(parent for parent in out.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ShieldError(f"Cannot write {out}: {parent} is not a folder that can be written to.")


def _check_agreement(guard: Shield, critic: Critic, plant: Plant) -> None:
    points = plant.region.sample(10_000, stream(guard.manifest.seed, Purpose.DESCRIBE, 3)).astype(np.float32)
    learned = CriticGuard(critic, plant, guard.threshold).values(points.astype(float))
    if not np.allclose(guard.values(points), learned, rtol=0, atol=1e-3):
        raise ShieldError("The exported graph does not give the learner's values, so no file was written.")
