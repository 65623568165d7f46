"""One controller with and without a shield, on the same seeds."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import ValidationError

from shield.decision import Reason
from shield.errors import ShieldError, suggest
from shield.in_flight import first_values, with_in_flight
from shield.manifest import Manifest
from shield.runtime import Shield
from shield.sim import binomial
from shield.sim.config import Config
from shield.sim.delay import facing
from shield.sim.function_system import FunctionSystem
from shield.sim.hostile import HOSTILE, Guard
from shield.sim.plant import Episodes, NeedsConfig, Plant
from shield.sim.rollout import Controller, Tally, batch_sizes, roll_out
from shield.sim.seeds import Purpose, Rng, stream
from shield.sim.starts import allowed_episodes, disturbed, hostile_episodes, ordinary_episodes, share_of_starts_admitted
from shield.sim.user_code import is_reference
from shield.sim.user_controllers import onnx_controller, python_controller
from shield.spaces import Record

BUILTIN_CONTROLLERS = ["hostile", *HOSTILE, "fallback"]
_FIXED = "override", "claim", "learner", "barrier", "emergency_action", "system.state"
_CONDITIONS = "disturbances", "noise", "delay", "kwargs"


class Measured(Record):
    episodes: int
    failures: int
    failure_rate: float
    interval: tuple[float, float]
    """Two-sided and exact, at the claim's confidence."""
    damages: int
    left_region: int
    timeouts: int
    safe_endings: int
    steps: int
    mean_return: float
    overridden_share: float
    mean_correction: float
    """Over all steps: how far the applied action was from the proposed one, as a share of the actions' range."""
    mean_override: float
    """The same, over the steps that were overridden."""
    switches: int
    """Changes between passing and overriding."""
    reasons: dict[str, int]


class Evaluation(Record):
    controller: str
    seed: int
    horizon: int
    confidence: float
    starts_admitted: float
    shielded: Measured
    unshielded: Measured
    claimed_failure_rate: float | None
    """None for a file from logs, which claims nothing."""
    barrier_broken: bool
    """One episode over its damage budget refutes a claim that holds almost surely."""
    claim_refuted: bool
    changes: tuple[str, ...]
    """How this run differs from the one that the claim is about."""


def plant_for(guard: Shield, given: tuple[Config, Path] | None = None, settings: Sequence[str] = ()) -> Plant:
    """The plant of a given config and its folder, or else of the config in the file, if it names no code."""
    manifest = guard.manifest
    if given is None:
        try:
            config = Config.model_validate(manifest.config)
        except ValidationError as error:
            raise ShieldError("The config in this file cannot be read. Give one with --config.") from error
        config = _changed(config, settings)
        if config.code():
            raise NeedsConfig(
                f"This shield's plant needs code ({', '.join(config.code())}), and a shield file is never "
                "trusted to name code. Give the plant's config with --config."
            )
    plant = Plant(config, Path()) if given is None else Plant(_changed(given[0], settings), given[1])
    plant.undelayed.needs_rewards = True
    check_plant_fits(manifest, plant)
    if manifest.barrier is not None:
        # Damage is judged by the budget that the file claims.
        barrier = plant.config.barrier.model_copy(update={"budget": manifest.barrier.budget})
        plant.config = plant.config.model_copy(update={"barrier": barrier})
    return plant.within(with_in_flight(manifest.observations, plant.actions, plant.config.system.delay))


def with_rollout_on(plant: Plant, guard: Shield, steps: int) -> Shield:
    """The plant's own step function serves as the model."""
    if not isinstance(plant.undelayed, FunctionSystem):
        raise ShieldError("--rollout needs a plant that is given as a step function.")
    return guard.with_rollout(plant.undelayed.next_states, steps, plant.constraints.function)


def changed_conditions(manifest: Manifest, plant: Plant) -> tuple[str, ...]:
    """How the plant's config differs from the one that the claim was measured on."""
    now, then = plant.config.model_dump(mode="json"), manifest.config
    pairs = {f"system.{key}": (now["system"][key], then.get("system", {}).get(key)) for key in _CONDITIONS}
    pairs["constraints"] = now["constraints"], then.get("constraints")
    return tuple(
        f"{key} = {json.dumps(ours)}, where the file has {json.dumps(theirs) if theirs else 'none'}"
        for key, (ours, theirs) in pairs.items()
        if (ours or None) != (theirs or None)
    )


def check_plant_fits(manifest: Manifest, plant: Plant) -> None:
    sensed, expected = first_values(plant.region.observations, plant.width), manifest.observations.names
    manifest.check_fit(sensed.describe(), plant.actions.describe(), plant.system.dt)
    if sensed.names != expected and sorted(sensed.names) == sorted(expected):
        raise ShieldError(f"The config's state is in the order {sensed.names}, but this shield reads {expected}.")


def _changed(config: Config, settings: Sequence[str]) -> Config:
    if not settings:
        return config
    for setting in settings:
        if setting.strip().startswith(_FIXED):
            raise ShieldError(f"--set {setting}: the file fixes this. Here, --set changes only the plant.")
    # Imported late, so that the base install needs no YAML.
    from shield.sim.config_file import change_config

    return change_config(config, settings)


def evaluate(
    guard: Shield,
    plant: Plant,
    controller: str = "hostile",
    episodes: int = 1000,
    horizon: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] = lambda done: None,
) -> Evaluation:
    claim = guard.manifest.claim or plant.config.claim
    if guard.manifest.admits_no_start:
        raise ShieldError("This file admits no start, so it claims nothing and no episode can begin.")
    horizon, risk = horizon or claim.horizon, 1 - claim.confidence
    shielded, unshielded, faced = Tally(), Tally(), facing(plant, guard)
    for batch, count in enumerate(batch_sizes(plant, episodes)):
        for tally, in_loop in ((shielded, faced), (unshielded, None)):
            rng = stream(seed, Purpose.EVALUATE, batch + 1)
            roll_out(plant, *begin_episodes(controller, plant, faced, count, rng), in_loop, horizon, tally)
            progress((shielded.episodes + unshielded.episodes) / (2 * episodes))
    # The claim says nothing of failures past its own horizon.
    covered = sum(step <= claim.horizon for step in shielded.failure_steps)
    broken = guard.manifest.barrier is not None and shielded.over_budget > 0
    refuted = broken or binomial.lower_bound(covered, episodes, risk) > claim.failure_rate
    return Evaluation(
        controller=controller,
        seed=seed,
        horizon=horizon,
        confidence=claim.confidence,
        starts_admitted=share_of_starts_admitted(plant, faced, stream(seed, Purpose.EVALUATE, 0)),
        shielded=_measured(shielded, risk),
        unshielded=_measured(unshielded, risk),
        claimed_failure_rate=claim.failure_rate if guard.manifest.claim else None,
        barrier_broken=broken,
        claim_refuted=bool(guard.manifest.claim) and refuted,
        changes=changed_conditions(guard.manifest, plant),
    )


def kept_safe_by_fallback(guard: Shield, plant: Plant, episodes: int, horizon: int, seed: int) -> float:
    """The share of all ordinary starts that meet the constraints, admitted or not."""
    tally, faced = Tally(), facing(plant, guard)
    for batch, count in enumerate(batch_sizes(plant, episodes)):
        begun = allowed_episodes(plant, count, stream(seed, Purpose.EVALUATE, 0, batch))
        roll_out(plant, begun, lambda rows, observations: faced.fallback(observations), None, horizon, tally)
    return 1 - tally.failures / episodes


def begin_episodes(name: str, plant: Plant, guard: Guard, count: int, rng: Rng) -> tuple[Episodes, Controller]:
    if name == "hostile" or name in HOSTILE:
        return hostile_episodes(plant, guard, count, rng, (name,) if name in HOSTILE else tuple(HOSTILE))
    episodes = disturbed(plant, guard, ordinary_episodes(plant, guard, count, rng), rng)
    if name == "fallback":
        return episodes, lambda rows, observations: guard.fallback(observations)
    if is_reference(name):
        own = python_controller(name, plant, count)
    elif name.lower().endswith(".onnx"):
        own = onnx_controller(Path(name), plant)
    else:
        raise ShieldError(
            f"Unknown controller '{name}'. {suggest(name, BUILTIN_CONTROLLERS)} Or give file.py:name or policy.onnx."
        )
    return episodes, lambda rows, observations: own(rows, observations[:, : plant.width])


def _measured(tally: Tally, risk: float) -> Measured:
    counts = tally.failures, tally.episodes, risk / 2
    return Measured(
        episodes=tally.episodes,
        failures=tally.failures,
        failure_rate=tally.failures / tally.episodes,
        interval=(binomial.lower_bound(*counts), binomial.upper_bound(*counts)),
        damages=tally.damages,
        left_region=tally.left_region,
        timeouts=len(tally.timeout_steps),
        safe_endings=tally.safe_endings,
        steps=tally.steps,
        mean_return=tally.total_return / tally.episodes,
        overridden_share=tally.overridden_share,
        mean_correction=tally.corrections / max(tally.steps, 1),
        mean_override=tally.corrections / max(int(tally.reasons[1:].sum()), 1),
        switches=tally.switches,
        reasons={reason.name: int(tally.reasons[reason]) for reason in Reason if tally.reasons[reason]},
    )
