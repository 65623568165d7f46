"""Training a config into a run folder, and opening a run again."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.config_file import load_config
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.trainers.critic import Learner
from shield.trainers.emergency import named_action
from shield.trainers.margin import ScaledMargin
from shield.trainers.run_folder import Run, RunFolder, code_digests
from shield.trainers.survey import survey_plant
from shield.trainers.tabular import TabularLearner


class Trainee:
    """A run's plant and learner, ready to train or to export."""

    def __init__(self, run: Run, plant: Plant) -> None:
        self.run = run
        self.plant = plant.within(run.survey.observations)
        self.margin = ScaledMargin(self.plant, run.survey)
        rng = stream(run.seed, Purpose.TRAIN, 0)
        self.learner = _learner_class(run.learner)(self.plant, self.margin, run.config.learner, rng)


def train(
    config_name: str | Path,
    out: Path,
    seed: int | None = None,
    settings: Sequence[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[float], None] = lambda done: None,
) -> Run:
    """Train to the end. A run that is interrupted and resumed ends exactly as one that was not."""
    folder = RunFolder(out)
    _check_destination(folder, resume, overwrite)
    earlier = folder.read() if resume and folder.exists() else None
    settings = [*(earlier.settings if earlier else []), *settings]
    config, code = load_config(config_name, settings)
    plant = Plant(config, code)
    if earlier is not None:
        _check_same(earlier, config, code, seed)
    # All checks come before the first write, so that a mistake leaves nothing behind.
    run = earlier or Run(
        config=config,
        settings=settings,
        seed=seed or 0,
        learner=_learner_kind(plant),
        survey=survey_plant(plant, stream(seed or 0, Purpose.SURVEY)),
        code_folders=folder.ways_to(code) if config.code() else ["."],
        code_digests=code_digests(config, code),
    )
    if config.emergency_action is not None:
        named_action(config.emergency_action, plant.actions)
    learner, rounds = Trainee(run, plant).learner, config.learner.rounds
    with folder.locked():
        if earlier is None:
            # Again, since another process may have taken the folder meanwhile.
            _check_destination(folder, resume=False, overwrite=overwrite)
            folder.begin(run)
        for index in range(folder.restore(learner.restore), rounds):
            progress(index / rounds)
            for done in learner.train_round(index, stream(run.seed, Purpose.TRAIN, index + 1)):
                progress((index + done) / rounds)
            folder.save_checkpoint(index + 1, learner.state())
    return run


def _learner_kind(plant: Plant) -> Any:
    kind = plant.config.learner.kind
    if kind != "auto":
        return kind
    return "tabular" if plant.region.discrete or plant.config.learner.grid else "deep"


def _learner_class(kind: str) -> Callable[..., Learner]:
    if kind == "tabular":
        return TabularLearner
    # Imported late, because torch takes a second to load.
    from shield.trainers.deep import DeepLearner

    return DeepLearner


def _check_destination(folder: RunFolder, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise ShieldError("Give --resume or --overwrite, not both.")
    if folder.exists() and not (resume or overwrite):
        raise ShieldError(
            f"{folder.path} already holds a run. Continue it with --resume, replace it with --overwrite, "
            "or choose another --out."
        )
    if not folder.exists() and not folder.is_vacant():
        raise ShieldError(f"{folder.path} already exists and is not a run. Choose a new or empty folder.")


def _check_same(earlier: Run, config: Config, code: Path, seed: int | None) -> None:
    changed = [key for key in Config.model_fields if getattr(config, key) != getattr(earlier.config, key)]
    changed += [name for name, digest in code_digests(config, code).items() if digest != earlier.code_digests.get(name)]
    if seed is not None and seed != earlier.seed:
        changed.append(f"the seed (was {earlier.seed})")
    if changed:
        raise ShieldError(
            f"Cannot resume: {', '.join(changed)} changed since this run began. "
            "Undo that, or start again with --overwrite or another --out."
        )
