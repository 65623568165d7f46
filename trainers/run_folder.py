"""A training run on disk: run.json, written once, and a checkpoint for each learner, replaced after each round."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import filelock
import numpy as np
from pydantic import ValidationError

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.files import read_limited, write_atomically
from shield.sim.config import Config, LearnerConfig
from shield.sim.named_action import named_action
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.sim.user_code import written_path
from shield.spaces import Record
from shield.trainers.override import chosen_override
from shield.trainers.survey import Survey, survey_plant

FORMAT_VERSION = 1
_RECORD, _LOCK = "run.json", ".lock"
VALUE, BARRIER = "checkpoint.npz", "barrier.npz"
_Stored = TypeVar("_Stored", bound=Record)


class Run(Record):
    format_version: int = FORMAT_VERSION
    config: Config
    settings: list[str]
    seed: int
    learner: Literal["deep", "tabular", "sac", "reinforce"] | None
    barrier: Literal["table", "model", "episodes", "logs"] | None = None
    survey: Survey
    code_folders: list[str]
    """Where the config's code is: from the run, for a project that moved whole; then in full."""
    code_digests: dict[str, str]


def plan_run(plant: Plant, code: Path, settings: Sequence[str], seed: int, barrier: Any) -> Run:
    """Check the plant, and settle all that a run needs before it begins. `barrier` is its source, if any."""
    config, kind = plant.config, _learner_kind(plant)
    if config.learner.device != "cpu" and (kind == "tabular" or not config.has_value()):
        raise ShieldError("learner.device: a table or a barrier has no network, and is learned on the CPU. Remove it.")
    chosen_override(config, plant.actions)
    if config.emergency_action is not None:
        named_action(config.emergency_action, plant.actions, "emergency_action")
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
        for key in ("action_noise", "objective"):
            if getattr(config.learner, key) != getattr(LearnerConfig(), key):
                raise ShieldError(f"learner.{key} is for continuous actions. Remove it.")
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


def is_unused(path: Path) -> bool:
    """Missing or empty, but for what a process that was killed at its start leaves behind."""
    if not path.is_dir():
        return not path.exists()
    return all(each.name == _LOCK or each.match(".*.partial") for each in path.iterdir())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep a second trainer out of a folder. The system drops the lock if this process is killed."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ShieldError(f"Another process is training in {path}.") from None
    with lock:
        yield


def read_record(path: Path, kind: type[_Stored], newest: int | None = None, limit: int = 2**24) -> _Stored:
    """`newest` is the last format version that this release reads, for a record that has one."""
    data = read_limited(path, limit)
    try:
        if newest is None or (version := json.loads(data)["format_version"]) <= newest:
            return kind.model_validate_json(data)
    except (ValueError, TypeError, KeyError, RecursionError, ValidationError) as error:
        raise ShieldError(f"{path} is damaged: {error}") from error
    raise ShieldError(
        f"{path.parent} has format version {version}, newer than the {newest} that this release reads. "
        "Upgrade controller-shield."
    )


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
        if not self.exists() and not is_unused(self.path):
            raise ShieldError(f"{self.path} already exists and is not a run. Choose a new or empty folder.")

    def code_folder(self, run: Run) -> Path:
        files = list(map(written_path, run.code_digests))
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
        # In this order, no crash can leave an old checkpoint beside a new record.
        self._delete(VALUE, BARRIER)
        self.write_record(run, code)

    def write_record(self, run: Run, code: Path) -> None:
        here = self.path.resolve()
        ways = [os.path.relpath(code, here), str(code)] if code.anchor == here.anchor else [str(code)]
        record = run.model_copy(update={"code_folders": ways if run.code_digests else ["."]})
        write_atomically(self.path / _RECORD, record.model_dump_json(indent=1).encode())

    def remove(self) -> None:
        self._delete(VALUE, BARRIER, _RECORD, _LOCK)

    def _delete(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def read(self) -> Run:
        if not self.exists():
            raise ShieldError(f"{self.path} is not a run: it has no {_RECORD}. Make one with `shield train`.")
        return read_record(self.path / _RECORD, Run, FORMAT_VERSION)

    def read_checkpoints(self) -> dict[str, bytes]:
        return {name: (self.path / name).read_bytes() for name in (BARRIER, VALUE) if (self.path / name).exists()}

    def write_checkpoints(self, checkpoints: dict[str, bytes]) -> None:
        for name in (BARRIER, VALUE):
            if name in checkpoints:
                write_atomically(self.path / name, checkpoints[name])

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
            raise ShieldError(f"{path} is damaged ({error}). Delete it, and --resume learns it again.") from error
