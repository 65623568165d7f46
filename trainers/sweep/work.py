"""What a worker does. It needs no disk in common with the driver: each piece of work takes and returns a whole run."""

import os
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from shield.errors import ShieldError
from shield.runtime import Shield
from shield.sim.evaluation import evaluate, kept_safe_by_fallback, plant_for
from shield.sim.plant import Plant
from shield.spaces import Record
from shield.trainers.export import export, open_run
from shield.trainers.run_folder import Run, RunFolder
from shield.trainers.sweep.plan import Entry, Request
from shield.trainers.sweep.shipping import Parcel, unpack
from shield.trainers.training import Trainee, new_run

VERSION = version("controller-shield")
# A lost worker or an interruption costs this much of each run under way, and the rest of a round.
SECONDS_A_PIECE = 15.0
_UNFINISHED = "The barrier stopped at barrier.max_steps, and bars the pairs that still lack tries."


class Result(Record):
    """A run's row of the table. docs/sweeps.md explains the columns."""

    fallback_safe: float | None = None
    threshold: float | None = None
    starts_admitted: float | None = None
    episodes: int | None = None
    failures: int | None = None
    overridden_share: float | None = None
    claim_refuted: bool | None = None
    error: str | None = None


class State(NamedTuple):
    run: Run | None = None
    checkpoints: dict[str, bytes] | None = None
    trained: float = 0.0
    """The share of training that is done."""
    result: Result | None = None
    shield: bytes | None = None


def rehearse(entry: Entry, code: Path | Parcel, release: str) -> State:
    """All the checks that come before training. A mistake comes back as a result."""
    try:
        plant, folder = _open_plant(entry, code, release)
        Trainee(new_run(plant, folder, entry.variant.settings, entry.seed), plant)
    except ShieldError as error:
        return State(result=Result(error=str(error)))
    return State()


def advance(entry: Entry, state: State, request: Request, code: Path | Parcel, seconds: float, release: str) -> State:
    """Train for about `seconds`; or, once training is done, export and measure."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (plant, folder), runs = _open_plant(entry, code, release), RunFolder(Path(scratch))
            run = state.run or new_run(plant, folder, entry.variant.settings, entry.seed)
            runs.begin(run, folder, overwrite=False)
            runs.write_checkpoints(state.checkpoints or {})
            if state.trained == 1:
                return _measure(runs.path, folder, request)
            trainee, deadline = Trainee(run, plant, run.config.learner.device), time.monotonic() + seconds
            trained = trainee.train(runs, pause=lambda: time.monotonic() > deadline)
            return State(run, runs.read_checkpoints(), trained)
        except ShieldError as error:
            return State(result=Result(error=str(error).replace(scratch, entry.name)))


def _open_plant(entry: Entry, code: Path | Parcel, release: str) -> tuple[Plant, Path]:
    # Ray gave this task one core.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    if release != VERSION:
        raise ShieldError(f"A worker has controller-shield {VERSION}, and the driver has {release}.")
    folder = unpack(code) if isinstance(code, Parcel) else code
    if entry.variant.config.code_digests(folder) != entry.variant.code_digests:
        raise ShieldError("A worker finds the plant's files missing, or changed since the sweep began.")
    return Plant(entry.variant.config, folder), folder


def _measure(path: Path, code: Path, request: Request) -> State:
    trainee, file = open_run(path, code), path / "shield.onnx"
    problem = _UNFINISHED if trainee.barrier_unfinished() else None
    seed, config = trainee.run.seed, trainee.run.config

    def fallback_safe(guard: Shield) -> float:
        return kept_safe_by_fallback(guard, trainee.plant, request.episodes, config.claim.horizon, seed)

    try:
        guard = export(path, file, code=code) if request.export else None
    except ShieldError as error:
        guard, problem = None, str(error)
    if guard is None:
        return State(result=Result(fallback_safe=fallback_safe(trainee.uncalibrated()), error=problem))
    if guard.manifest.claim is None:
        return State(
            result=Result(fallback_safe=fallback_safe(guard), starts_admitted=0, error=problem),
            shield=file.read_bytes(),
        )
    found = evaluate(guard, plant_for(guard, (config, code)), episodes=request.episodes, seed=seed)
    result = Result(
        fallback_safe=fallback_safe(guard),
        threshold=guard.threshold,
        starts_admitted=found.starts_admitted,
        episodes=found.shielded.episodes,
        failures=found.shielded.failures,
        overridden_share=found.shielded.overridden_share,
        claim_refuted=found.claim_refuted,
        error=problem,
    )
    return State(result=result, shield=file.read_bytes())
