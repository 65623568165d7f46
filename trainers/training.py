"""Training a config into a run folder, and opening a run again."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shield.errors import ShieldError, from_extra
from shield.runtime import Shield
from shield.sim.config import Config
from shield.sim.config_file import is_shipped, load_config
from shield.sim.plant import Plant
from shield.sim.seeds import Purpose, stream
from shield.trainers.critic import Learner
from shield.trainers.env_region import find_region
from shield.trainers.focus import WIDE
from shield.trainers.graph import draft_manifest, shield_file
from shield.trainers.margin import ScaledMargin
from shield.trainers.run_folder import BARRIER, VALUE, Run, RunFolder, locked, plan_run
from shield.trainers.tabular import TabularLearner

if TYPE_CHECKING:
    from shield.trainers.barrier.finished import FinishedBarrier
    from shield.trainers.logs.support import Support
    from shield.trainers.logs.system import LogSystem
    from shield.trainers.policy_learner import PolicyLearner

Progress = Callable[[float], None]
UNFINISHED_BARRIER = (
    "Note: the barrier is unfinished, and bars the pairs that still lack tries. `shield train ... --resume` "
    "goes on with it; if it stopped at barrier.max_steps, raise that with --set."
)


class Trainee:
    """A run's plant and learners, ready to train or to export. The barrier comes first, as the value builds on it."""

    def __init__(self, run: Run, plant: Plant, device: str = "cpu") -> None:
        self.run = run
        self.plant = plant.within(run.survey.observations)
        self.margin = ScaledMargin(self.plant, run.survey)
        self.learner = self.barrier_learner = None
        self.barrier: FinishedBarrier | Support | None = None
        self.logs = cast("LogSystem", plant.system) if run.config.system.logs else None
        if run.barrier is not None:
            # Imported late, because numba is slow to load.
            from shield.trainers.barrier.learner import BarrierLearner

            self.barrier_learner = BarrierLearner(self.plant, run.barrier)
        if run.learner is not None:
            rng = stream(run.seed, Purpose.TRAIN, 0)
            config = run.config.learner.model_copy(update={"device": device})
            self.learner = _learner_class(run.learner)(self.plant, self.margin, config, rng)

    def settle_barrier(self) -> None:
        if self.barrier_learner is not None:
            self.barrier = self.barrier_learner.result()
            self.margin.allows = self.barrier.allows
        elif self.logs is not None:
            self.barrier = support = self.logs.support
            self.margin.doubt = support.doubt
            self.margin.allows = None if self.plant.actions.kind == "continuous" else support.open_to_fallback

    def settle_region(self) -> None:
        if self.run.survey.grows:
            visited = cast("PolicyLearner", self.learner).visited()
            self.plant = self.plant.within(find_region(self.plant, visited))

    def barrier_unfinished(self) -> bool:
        return self.barrier_learner is not None and not self.barrier_learner.finished

    def uncalibrated(self) -> Shield:
        """A shield with no claim, at the threshold of training, in which to look at the value and the fallback."""
        critic = self.learner.critic() if self.learner else None
        return Shield(shield_file(critic, self.barrier, draft_manifest(self.plant, WIDE.threshold if critic else 0)))

    def train(
        self, folder: RunFolder, progress: Progress = lambda done: None, pause: Callable[[], bool] = lambda: False
    ) -> float:
        """Go on from the folder's checkpoints to the end, or until `pause()` after a round. Returns the share done."""
        seed, rounds = self.run.seed, self.run.config.learner.rounds
        barrier_share = 0.0 if self.barrier_learner is None else 1.0 if self.learner is None else 0.2
        if self.barrier_learner is not None:
            index = folder.restore(self.barrier_learner.restore, BARRIER)
            while self.barrier_learner.has_work(index):
                for done in self.barrier_learner.train_round(index, stream(seed, Purpose.BARRIER, index)):
                    progress(barrier_share * done)
                index += 1
                folder.save_checkpoint(index, self.barrier_learner.state(), BARRIER)
                if pause():
                    return 0.0
        if self.learner is not None:
            self.settle_barrier()
            for index in range(folder.restore(self.learner.restore, VALUE), rounds):
                for done in chain([0], self.learner.train_round(index, stream(seed, Purpose.TRAIN, index + 1))):
                    progress(barrier_share + (1 - barrier_share) * (index + done) / rounds)
                folder.save_checkpoint(index + 1, self.learner.state(), VALUE)
                if index + 1 < rounds and pause():
                    return (index + 1) / rounds
        return 1.0


def train(
    config_name: str | Path,
    out: Path,
    seed: int | None = None,
    settings: Sequence[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = lambda done: None,
) -> Trainee:
    """Train to the end. A run that is interrupted and resumed ends exactly as one that was not."""
    if resume and overwrite:
        raise ShieldError("Give --resume or --overwrite, not both.")
    folder = RunFolder(out)
    folder.check_free(overwrite or resume)
    earlier = folder.read() if resume and folder.exists() else None
    if earlier is not None:
        # A later release may tune a shipped config's learner, and a run that began before goes on as it was.
        kept = [f"learner={earlier.config.learner.model_dump_json()}"] if is_shipped(config_name) else []
        settings = [*earlier.settings, *kept, *settings]
    config, code = load_config(config_name, settings)
    plant = open_plant(config, code)
    if earlier is not None:
        _check_same(earlier, config, code, seed)
    # All checks come before the first write, so that a mistake leaves nothing behind.
    trainee = Trainee(earlier or new_run(plant, code, settings, seed or 0), plant, config.learner.device)
    with locked(out):
        if earlier is None:
            folder.begin(trainee.run, code, overwrite)
        trainee.train(folder, progress)
    return trainee


def open_plant(config: Config, code: Path) -> Plant:
    if config.system.logs is None:
        return Plant(config, code)
    with from_extra("logs"):
        from shield.trainers.logs.system import LogSystem

        return LogSystem(config, code).plant


def new_run(plant: Plant, code: Path, settings: Sequence[str], seed: int) -> Run:
    return plan_run(plant, code, settings, seed, _barrier_source(plant))


def _barrier_source(plant: Plant) -> str | None:
    if plant.config.damage is None:
        return None
    asked, system = plant.config.barrier.source, plant.system
    if plant.config.system.logs is not None and asked == "auto":
        return "logs"
    if plant.config.system.logs is not None:
        raise ShieldError("barrier.source: with logs, the source is the logs. Remove it.")
    if asked in ("auto", "table") and system.table is not None:
        return "table"
    if asked in ("auto", "model") and system.placeable:
        return "model"
    if asked in ("auto", "episodes"):
        return "episodes"
    lacks = "no table P that matches its steps" if asked == "table" else "no way to be put in any state"
    raise ShieldError(f"barrier.source: this plant has {lacks}. Use auto.")


def _learner_class(kind: str) -> Callable[..., Learner]:
    if kind == "tabular":
        return TabularLearner
    # Imported late, because torch takes a second to load.
    from shield.trainers.deep import DeepLearner
    from shield.trainers.policy_learner import ReinforceLearner, SacLearner

    learners: dict[str, Callable[..., Learner]] = {
        "deep": DeepLearner,
        "sac": SacLearner,
        "reinforce": ReinforceLearner,
    }
    return learners[kind]


def _check_same(earlier: Run, config: Config, code: Path, seed: int | None) -> None:
    now, then = (
        each.model_dump(exclude={"barrier": {"max_steps"}, "learner": {"device"}}) for each in (config, earlier.config)
    )
    changed = [key for key in now if now[key] != then[key]]
    changed += [name for name, digest in config.code_digests(code).items() if digest != earlier.code_digests.get(name)]
    if seed is not None and seed != earlier.seed:
        changed.append(f"the seed (was {earlier.seed})")
    if changed:
        raise ShieldError(
            f"Cannot resume: {', '.join(changed)} changed since this run began. "
            "Undo that, or start again with --overwrite or another --out."
        )
