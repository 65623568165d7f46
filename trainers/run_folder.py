"""A training run on disk: run.json, written once, and a checkpoint for each learner, replaced after each round."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
from pydantic import ValidationError

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.files import read_limited, write_atomically
from shield.sim.config import Config
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.sim.user_code import is_reference
from shield.spaces import Record
from shield.trainers.emergency import named_action
from shield.trainers.override import chosen_override
from shield.trainers.survey import Survey, survey_plant

FORMAT_VERSION = 1
_RECORD, _LOCK = "run.json", ".lock"
VALUE, BARRIER = "checkpoint.npz", "barrier.npz"


class Run(Record):
    format_version: int = FORMAT_VERSION
    config: Config
    settings: list[str]
    seed: int
    learner: Literal["deep", "tabular", "sac", "reinforce"] | None
    barrier: Literal["table", "model", "episodes"] | None = None
    survey: Survey
    code_folders: list[str]
    """Where the config's code is: from the run, for a project that moved whole; then in full."""
    code_digests: dict[str, str]


def plan_run(plant: Plant, code: Path, settings: Sequence[str], seed: int, barrier: Any) -> Run:
    """Check the plant, and settle all that a run needs before it begins. `barrier` is its source, if any."""
    config, kind = plant.config, _learner_kind(plant)
    chosen_override(config, plant.actions)
    if config.emergency_action is not None:
        named_action(config.emergency_action, plant.actions)
    return Run(
        config=config,
        settings=list(settings),
        seed=seed,
        learner=kind if config.has_value() else None,
        barrier=barrier,
        survey=survey_plant(plant, stream(seed, Purpose.SURVEY)),
        code_folders=[],
        code_digests=config.code_digests(code),
    )


def _learner_kind(plant: Plant) -> Any:
    config, kind = plant.config, plant.config.learner.kind
    if not isinstance(plant.actions, ContinuousActions):
        if kind in ("sac", "reinforce"):
            raise ShieldError(f"learner.kind: {kind} is for continuous actions. Use auto, deep or tabular.")
        if config.learner.action_noise is not None:
            raise ShieldError("learner.action_noise is for continuous actions. Remove it.")
        return kind if kind != "auto" else "tabular" if plant.region.discrete or config.learner.grid else "deep"
    if config.damage is not None:
        raise ShieldError(
            "damage: A barrier lists every action, so they must be discrete. Give constraints or a margin."
        )
    if plant.region.discrete:
        raise ShieldError("Continuous actions need observations in a Box or a Dict, and not numbered states.")
    if kind in ("deep", "tabular") or config.learner.grid:
        raise ShieldError("learner: deep, tabular and grid are for discrete actions. Use kind: auto, sac or reinforce.")
    return "sac" if kind == "auto" else kind


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        return (self.path / _RECORD).exists()

    def check_free(self, overwrite: bool) -> None:
        if self.exists() and not overwrite:
            raise ShieldError(
                f"{self.path} already holds a run. Continue it with --resume, replace it with --overwrite, "
                "or choose another --out."
            )
        if self.exists() or not self.path.exists():
            return
        # A run that was killed at its start leaves these behind.
        if not self.path.is_dir() or not all(e.name == _LOCK or e.match(".*.partial") for e in self.path.iterdir()):
            raise ShieldError(f"{self.path} already exists and is not a run. Choose a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second trainer out. The system drops the lock if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise ShieldError(f"Another process is training in {self.path}.") from None
        with lock:
            yield

    def code_folder(self, run: Run) -> Path:
        files = [name.rpartition(":")[0] if is_reference(name) else name for name in run.code_digests]
        for folder in ((self.path / way).resolve() for way in run.code_folders):
            if all((folder / file).is_file() for file in files):
                return folder
        raise ShieldError(
            f"This run needs {', '.join(sorted(set(files)))}, last seen in {run.code_folders[-1]}. "
            "Say which folder holds it now, with --code."
        )

    def begin(self, run: Run, code: Path, overwrite: bool) -> None:
        """Call with the lock held. Another process may have taken the folder since it was last checked."""
        self.check_free(overwrite)
        here = self.path.resolve()
        ways = [os.path.relpath(code, here), str(code)] if code.anchor == here.anchor else [str(code)]
        record = run.model_copy(update={"code_folders": ways if run.code_digests else ["."]})
        # In this order, no crash can leave an old checkpoint beside a new record.
        for checkpoint in (VALUE, BARRIER):
            (self.path / checkpoint).unlink(missing_ok=True)
        write_atomically(self.path / _RECORD, record.model_dump_json(indent=1).encode())

    def read(self) -> Run:
        if not self.exists():
            raise ShieldError(f"{self.path} is not a run: it has no {_RECORD}. Make one with `shield train`.")
        data = read_limited(self.path / _RECORD, 2**24)
        try:
            version = json.loads(data)["format_version"]
            if version <= FORMAT_VERSION:
                return Run.model_validate_json(data)
        except (ValueError, TypeError, KeyError, RecursionError, ValidationError) as error:
            raise ShieldError(f"{self.path / _RECORD} is damaged: {error}") from error
        raise ShieldError(
            f"{self.path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
            "reads. Upgrade controller-shield."
        )

    def save_checkpoint(self, rounds_done: int, state: dict[str, Array], name: str) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, rounds_done=rounds_done, **state)
        write_atomically(self.path / name, buffer.getvalue())

    def restore(self, restore: Callable[[dict[str, Array]], None], name: str) -> int:
        """Hand the last checkpoint, if any, to `restore`, and return the number of rounds done."""
        path = self.path / name
        if not path.exists():
            return 0
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                restore(dict(stored))
                return int(stored["rounds_done"])
        except (ValueError, KeyError, EOFError, TypeError, NotImplementedError, zipfile.BadZipFile) as error:
            raise ShieldError(f"{path} is damaged ({error}). Train again with --overwrite.") from error
