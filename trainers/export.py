"""From a run folder to a calibrated shield file. Every learner takes this one path."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shield.actions import ContinuousActions
from shield.errors import ShieldError
from shield.files import check_destination, write_files
from shield.manifest import BarrierClaim, Override
from shield.runtime import Shield
from shield.sim.config import Config
from shield.sim.config_file import change_config
from shield.sim.delay import facing
from shield.sim.evaluation import check_plant_fits
from shield.sim.named_action import named_action
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import NothingAdmitted
from shield.trainers.calibration import THRESHOLDS, Calibration
from shield.trainers.critic import CriticGuard
from shield.trainers.emergency import longest_surviving_action
from shield.trainers.graph import draft_manifest, shield_file
from shield.trainers.logs.support import Support
from shield.trainers.margin import ScaledMargin
from shield.trainers.override import chosen_override, memory_columns
from shield.trainers.run_folder import BARRIER, VALUE, RunFolder
from shield.trainers.survey import survey_plant
from shield.trainers.training import UNFINISHED_BARRIER, Trainee, open_plant

if TYPE_CHECKING:
    from shield.trainers.logs.system import LogSystem

_NOISE_SPREADS = 6
_ON_A_BORDER = 5e-4
_SETTABLE = ("claim", "override", "emergency_action", "barrier.allow_empty")


def export(
    run_path: Path,
    out: Path,
    settings: Sequence[str] = (),
    overwrite: bool = False,
    code: Path | None = None,
    report: Callable[[str], None] = lambda line: None,
    simulator: tuple[Config, Path] | None = None,
) -> Shield:
    """Calibrate, check and write.

    `code` is the folder of the plant's files, if they have moved. `simulator` is for a run from logs.
    """
    check_destination(out, overwrite, "shield.onnx")
    trainee = open_run(run_path, code, report)
    trainee.run.config.check_exportable()
    for setting in settings:
        if not setting.strip().startswith(_SETTABLE):
            raise ShieldError(f"--set {setting}: only {', '.join(_SETTABLE)} can change after training.")
    config = change_config(trainee.run.config, settings)
    if simulator is not None:
        config = _take_simulator(trainee, config, *simulator)
    data = _calibrated_file(trainee, config, report)
    write_files({out: data}, overwrite)
    return Shield.load(out, allow_unmeasured=True)


def _take_simulator(trainee: Trainee, config: Config, given: Config, folder: Path) -> Config:
    """From here on, the trainee's plant is the simulated one. What was learned, and the claim asked for, stay."""
    if trainee.logs is None:
        raise ShieldError("--config gives a simulator to a run from logs. This run has its own.")
    if given.system.delay or (given.damage is None) != (config.damage is None):
        raise ShieldError(
            "--config: the simulator can have no delay, and needs `damage` just if the logs' config has it."
        )
    own = "claim", "override", "learner", "barrier", "emergency_action"
    config = given.model_copy(update={key: getattr(config, key) for key in own})
    plant, logged = Plant(config, folder), trainee.plant
    check_plant_fits(draft_manifest(logged, 0), plant)
    survey = survey_plant(plant, stream(trainee.run.seed, Purpose.SURVEY))
    trainee.margin = ScaledMargin(plant.within(survey.observations), survey)
    trainee.plant, trainee.logs = plant.within(logged.region.observations), None
    return config


def _calibrated_file(trainee: Trainee, config: Config, report: Callable[[str], None]) -> bytes:
    plant, seed, barrier = trainee.plant, trainee.run.seed, trainee.barrier
    critic = trainee.learner.critic() if trainee.learner else None
    given = config.emergency_action
    settled = {
        "override": chosen_override(config, plant.actions),
        "barrier": None if barrier is None or isinstance(barrier, Support) else barrier.claim,
        "memory": memory_columns(config, plant),
        "overreach": _overreach(trainee),
        "from_logs": trainee.run.config.system.logs is not None,
        "seed": seed,
        "config": config.model_dump(mode="json"),
    }
    if given is not None:
        settled["emergency_action"] = named_action(given, plant.actions, "emergency_action")
    draft = draft_manifest(plant, THRESHOLDS[0] if critic else 0.0).model_copy(update=settled)

    def build(**changes: object) -> bytes:
        return shield_file(critic, barrier, draft.model_copy(update=changes))

    calibration = Calibration(plant, trainee.margin, config.claim, seed, report)
    plant.undelayed.steps_by_table = trainee.run.barrier == "table" and plant.system.table is not None
    if barrier is not None and not isinstance(barrier, Support):
        alone = Shield(
            shield_file(
                None,
                barrier,
                draft.model_copy(
                    update={"threshold": 0.0, "override": Override(hold_steps=config.override.hold_steps)}
                ),
            )
        )
        if calibration.starts_admitted(alone) < config.claim.min_admitted:
            if not config.barrier.allow_empty:
                raise ShieldError(
                    _why_empty(barrier.claim, not trainee.barrier_unfinished() and trainee.run.barrier != "logs")
                )
            return build(admits_no_start=True)

    # Chosen first, so that the graph that is measured is the graph that is written.
    if given is None and (critic is not None or trainee.logs is None):
        # If nothing is admitted, calibration explains that better.
        with suppress(NothingAdmitted):
            chosen = longest_surviving_action(plant, facing(plant, Shield(build())), config.claim.horizon, seed)
            draft = draft.model_copy(update={"emergency_action": chosen})
    if trainee.logs is not None:
        data = _unmeasured_file(trainee, trainee.logs, config, build, report)
    elif critic is None:
        data = build(claim=calibration.measure_barrier(Shield(build())))
    else:
        threshold, claim = calibration.run(lambda value: Shield(build(threshold=value)))
        data = build(threshold=threshold, claim=claim)
    if plant.system.steps_by_table:
        calibration.check_table(Shield(data))
    _check_agreement(Shield(data), critic, trainee)
    return data


def _unmeasured_file(
    trainee: Trainee, logs: "LogSystem", config: Config, build: Callable[..., bytes], report: Callable[[str], None]
) -> bytes:
    from shield.trainers.logs.threshold import evidence, set_on_held_out

    if trainee.learner is None:
        guard, steps = Shield(build()), logs.steps
        passes = ~guard.filter_batch(
            steps.observation, steps.action, guard.initial_memory(len(steps.action))
        ).overridden
        return build(unmeasured=evidence(logs, passes.mean(), held_out=False))
    threshold, unmeasured = set_on_held_out(
        logs, trainee.margin, config.claim, lambda value: Shield(build(threshold=value)), trainee.run.seed, report
    )
    return build(threshold=threshold, unmeasured=unmeasured)


def _overreach(trainee: Trainee) -> list[tuple[float, float]]:
    """A plant that rests against an end stop is read as past it half the time, and must not be overridden for that."""
    plant, survey = trainee.plant, trainee.run.survey
    if not plant.noise.any() or not plant.system.placeable:
        return []
    reach = _NOISE_SPREADS * plant.noise * ~np.array([survey.low_walls, survey.high_walls])
    return [(below, above) for below, above in reach.T[: plant.width].tolist()]


def _why_empty(barrier: BarrierClaim, finished: bool) -> str:
    cause = "Whatever is done, damage is possible. A larger barrier.budget may open a route."
    if barrier.pairs_unproven > barrier.pairs_allowed and not finished:
        cause = f"{barrier.pairs_unproven:,} pairs lack the {barrier.tries} tries that a pass takes, or lead to such."
    elif barrier.grid is not None:
        cause = (
            "Rounding to cells acts like noise, and can spread the barrier everywhere. If one step does not carry the "
            "plant clear across a cell, try a finer barrier.grid, or state the hazard as a constraint. "
            "If the damage cannot be avoided, a larger barrier.budget may open a route."
        )
    return (
        f"Nothing is safe from the plant's starts, so no file was written: the barrier allows "
        f"{barrier.pairs_allowed:,} of {barrier.pairs:,} pairs.\n{cause}\n"
        "To write the file anyway, with no claim: --set barrier.allow_empty=true"
    )


def open_run(path: Path, code: Path | None = None, report: Callable[[str], None] = lambda line: None) -> Trainee:
    """A run, with its learner as of the last checkpoint."""
    folder = RunFolder(path)
    run = folder.read()
    code = code or folder.code_folder(run)
    trainee = Trainee(run, open_plant(run.config, code))
    barrier, rounds = trainee.barrier_learner, run.config.learner.rounds
    if not all((path / name).exists() for name, learner in ((BARRIER, barrier), (VALUE, trainee.learner)) if learner):
        raise ShieldError(f"{path} has no checkpoint yet. Finish it with `shield train ... --resume`.")
    if barrier is not None:
        folder.restore(barrier.restore, BARRIER)
    rounds_done = folder.restore(trainee.learner.restore, VALUE) if trainee.learner else rounds
    if trainee.barrier_unfinished():
        report(UNFINISHED_BARRIER)
    if rounds_done < rounds:
        report("Note: this run is unfinished; `shield train --resume` finishes it.")
    trainee.settle_barrier()
    trainee.settle_region()
    if run.config.code_digests(code) != run.code_digests:
        report("Note: the plant's code changed after training. The claim is measured on the code as it is now.")
    return trainee


def _check_agreement(guard: Shield, critic: Any, trainee: Trainee) -> None:
    plant, barrier, rng = trainee.plant, trainee.barrier, stream(guard.manifest.seed, Purpose.DESCRIBE, 3)
    points, faced = plant.region.sample(10_000, rng).astype(np.float32).astype(float), facing(plant, guard)
    allowed = np.ones((len(points), 1), dtype=bool) if barrier is None else barrier.allows(points)
    if isinstance(space := plant.actions, ContinuousActions):
        actions = space.read(space.sample(len(points), rng))
        exported = faced.filter_batch(points, actions).value[:, None]
        estimates = critic.estimate(points, space.to_unit(np.stack([actions, faced.fallback(points)], axis=1)))
        # The logs' support may hold the fallback back from the learner's own.
        learned = estimates[:, [1, 0 if barrier is None else 2], 0].min(axis=1, keepdims=True)
        if isinstance(barrier, Support):
            allowed &= (barrier.clipped(points, actions) == actions).all(axis=1, keepdims=True)
    else:
        exported = faced.values(points)
        learned = CriticGuard(critic, plant, guard.threshold).values(points) if critic else np.zeros(())
    wrong = ~np.isclose(exported, np.where(allowed, learned, -np.inf), rtol=0, atol=1e-3)
    # Between two cells of the support, rounding decides.
    if wrong.mean() > (_ON_A_BORDER if isinstance(barrier, Support) else 0):
        raise ShieldError("The exported graph does not give the learner's values, so no file was written.")
