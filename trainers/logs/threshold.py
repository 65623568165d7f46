"""Setting a threshold with no simulator. It is evidence, and no claim: no real loop is run."""

from collections.abc import Callable

from shield.decision import Reason
from shield.errors import ShieldError
from shield.manifest import Unmeasured
from shield.runtime import Shield
from shield.sim.config import ClaimConfig
from shield.sim.starts import NothingAdmitted
from shield.trainers.calibration import THRESHOLDS, Calibration
from shield.trainers.logs.system import LogSystem
from shield.trainers.margin import ScaledMargin

# Tuning then allows 3 failures. None at all would let one hole in the logs drive the threshold up for good.
_MODELLED_EPISODES, _MODELLED_FAILURE_RATE = 1000, 0.013


def set_on_held_out(
    system: LogSystem,
    margin: ScaledMargin,
    target: ClaimConfig,
    candidate: Callable[[float], Shield],
    seed: int,
    report: Callable[[str], None],
) -> tuple[float, Unmeasured]:
    """The lowest threshold at which no held-out step slips, and the hostile loop holds on the learned model."""
    plant, held = system.plant, system.held_out
    outcome, fatal = system.outcomes(held), system.steps.at(system.outcomes(system.steps).unsafe())
    modelled = target.model_copy(update={"episodes": _MODELLED_EPISODES, "failure_rate": _MODELLED_FAILURE_RATE})
    rehearsal = Calibration(plant, margin, modelled, seed, report)
    for rung, threshold in enumerate(THRESHOLDS):
        guard = candidate(threshold)
        passes = ~guard.filter_batch(held.observation, held.action, guard.initial_memory(len(held.action))).overridden
        if passes.mean() < target.min_admitted:
            break
        ahead = guard.filter_batch(outcome.observation, guard.fallback(outcome.observation)).reason
        # No step that is known to fail may pass, held out or not.
        slips = (~guard.filter_batch(fatal.observation, fatal.action).overridden).sum()
        slips += (passes & ~outcome.unsafe() & (ahead == Reason.UNRECOVERABLE)).sum()
        if slips:
            report(f"Threshold {threshold:<7g} passes {slips:,} logged steps that fail or leave no way back")
            continue
        try:
            if rehearsal.tune(guard, rung):
                return threshold, evidence(system, passes.mean(), held_out=True)
        except NothingAdmitted:
            break
    raise ShieldError(
        f"No threshold up to {threshold:g} keeps the held-out steps safe while it passes some, so no file was written. "
        "Log more steps, with every action tried near the limits, and check that the state is the plant's whole state."
    )


def evidence(system: LogSystem, passed_share: float, held_out: bool) -> Unmeasured:
    judged = system.held_out if held_out else system.steps
    return Unmeasured(
        steps=len(system.steps.action),
        held_out_steps=len(judged.action) * held_out,
        failures=int(((outcome := system.outcomes(judged)).unsafe() | outcome.damage).sum()),
        passed_share=passed_share,
    )
