"""Manifests and evaluations in plain words."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

from shield.actions import Actions, ContinuousActions, DiscreteActions
from shield.cli.barrier_text import describe_barrier
from shield.damage import DamageRule
from shield.manifest import Manifest, Override

if TYPE_CHECKING:
    from shield.sim.evaluation import Evaluation, Measured

_LABEL_WIDTH = 18


def printable(text: str) -> str:
    """Names come from files, and must not reach a terminal as control codes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def describe_claim(manifest: Manifest) -> str:
    return rows(*claim_rows(manifest))


def claim_rows(manifest: Manifest) -> list[tuple[str, str]]:
    claim, barrier = manifest.claim, manifest.barrier
    if manifest.unmeasured is not None:
        return _unmeasured_rows(manifest)
    if claim is None:
        return [("Claim", "None. This file admits no start: from there, damage cannot be ruled out.")]
    duration = "" if manifest.dt is None else f" ({claim.horizon * manifest.dt:,.6g} s)"
    measured = f"{claim.failures} of {claim.episodes:,} fresh episodes failed, in {claim.steps:,} steps"
    for count, ending in ((claim.timeouts, "were cut short by the environment"), (claim.safe_endings, "ended safely")):
        measured += f"; {count:,} {ending}" if count else ""
    action = manifest.emergency_action
    return [
        *([] if barrier is None else [("Barrier", describe_barrier(barrier))]),
        ("Claim", f"At most {_share(claim.failure_rate)} episodes of {claim.horizon:,} steps{duration} "
         f"fails, with {100 * claim.confidence:.6g}% confidence."),
        ("Measured", f"{measured}. Exact bound {claim.upper_bound:.3g}, at attempt {claim.attempt}."),
        ("Controllers", ", ".join(f"{name} ({count:,})" for name, count in claim.controllers.items())),
        ("Starts", claim.starts),
        *conditions(manifest),
        ("Admitted", f"{claim.region_admitted:.1%} of the region; {claim.starts_admitted:.1%} of the plant's "
         "ordinary starts that meet the constraints"),
        ("Overridden", f"{claim.overridden_share:.1%} of those hostile steps"),
        ("Threshold", f"{manifest.threshold:g}"),
        ("Override", _override(manifest.override)),
        ("Emergency action", manifest.actions.label(action) + f" (number {action})" * isinstance(action, int)),
        ("Not promised", "Anything about starts that are not admitted, longer episodes, other controllers, "
         "or a real plant that differs from the simulated one."),
    ]  # fmt: skip


def _unmeasured_rows(manifest: Manifest) -> list[tuple[str, str]]:
    logs = manifest.unmeasured
    assert logs is not None
    judged = f"the {logs.held_out_steps:,} held-out steps" if logs.held_out_steps else "them"
    return [
        ("Claim", "None. UNMEASURED: this was learned from logs, and no closed loop was run. "
         "It loads only with allow_unmeasured=True."),
        *([] if manifest.barrier is None else [("Barrier", describe_barrier(manifest.barrier))]),
        ("Logs", f"{logs.steps:,} steps. Of {judged}, {logs.failures:,} failed, and {logs.passed_share:.1%} pass."),
        ("Threshold", f"{manifest.threshold:g}"),
    ]  # fmt: skip


def conditions(manifest: Manifest) -> list[tuple[str, str]]:
    """What the claim allows for."""
    bounds = "; ".join(f"{name} in [{low:g}, {high:g}]" for name, (low, high) in manifest.disturbances.items())
    noise = "; ".join(f"{named('observation', name)} {spread:g}" for name, spread in manifest.noise.items())
    found = [
        ("Disturbances", bounds and f"the worst found within {bounds}"),
        ("Sensor noise", noise and f"Gaussian, of standard deviation: {noise}"),
        ("Delay", f"{manifest.delay} step{'s' * (manifest.delay > 1)}" * bool(manifest.delay)),
    ]
    return [pair for pair in found if pair[1]]


def describe_manifest(manifest: Manifest) -> str:
    file = f"format {manifest.format_version}, seed {manifest.seed}, {manifest.checksum[:23]}..."
    return f"{rows(*plant_rows(manifest), ('File', file))}\n\n{describe_claim(manifest)}"


def plant_rows(manifest: Manifest) -> list[tuple[str, str]]:
    seen, config = manifest.observations, manifest.config
    region = [
        f"{name} in [{low:.7g}, {high:.7g}]" + " (periodic)" * periodic
        for name, low, high, periodic in zip(seen.names, seen.low, seen.high, seen.periodic, strict=True)
    ]
    system = config.get("system", {})
    logs = system.get("logs") or {}
    can_terminate = system.get("env") or logs.get("minari") or logs.get("terminated")
    constraints = [_limits(named("observation", name), *pair) for name, pair in config.get("constraints", {}).items()]
    constraints += [f"{config[key]} >= 0" for key in ("margin", "simulator_margin") if config.get(key)]
    constraints += [f"{one} touches none of {', '.join(rest)}" for one, rest in config.get("no_contact", {}).items()]
    if config.get("damage"):
        constraints.append(_damage(config["damage"]))
    elif can_terminate and config.get("safe_ending") is not True:
        constraints.append("no termination" + " but a safe one" * bool(config.get("safe_ending")))
    return [
        ("Plant", str(system.get("env") or system.get("builtin") or system.get("step") or "known from logs")),
        ("Time step", "not stated" if manifest.dt is None else f"{manifest.dt:g} s"),
        ("Observations", f"{seen.describe()}: {'; '.join(region)}"),
        ("Actions", _actions(manifest.actions)),
        ("Constraints", "; ".join(constraints)),
    ]


def describe_evaluation(result: "Evaluation") -> str:
    def column(run: "Measured") -> list[str]:
        return [
            f"{run.failures:,} of {run.episodes:,}",
            f"{_percent(run.interval[0])} to {_percent(run.interval[1])}",
            f"{run.damages:,}",
            f"{run.left_region:,}",
            f"{run.overridden_share:.2%}",
            f"{run.mean_correction:.2%} a step",
            f"{run.mean_override:.2%} an override",
            f"{run.switches / run.episodes:,.1f} an episode",
            f"{run.mean_return:,.1f}",
        ]

    labels = [
        "Failures",
        f"{100 * result.confidence:.6g}% interval",
        "Damages",
        "Left the region",
        "Steps overridden",
        "Mean correction",
        "",
        "Switches",
        "Mean return",
    ]
    table = [
        ("", "With the shield", "Without"),
        *zip(labels, column(result.shielded), column(result.unshielded), strict=True),
    ]
    steps, claimed = (result.shielded.steps, f"at most {_percent(result.claimed_failure_rate or 0)} of episodes fail")
    if result.barrier_broken:
        claimed = "no episode goes over its damage budget. The plant is not as the barrier assumes."
    verdict = f"REFUTED: it says that {claimed}" if result.claim_refuted else f"Not refuted ({claimed})"
    footer = rows(
        ("Reasons", ", ".join(f"{name} {_percent(n / steps)}" for name, n in result.shielded.reasons.items())),
        (
            "Starts",
            f"{result.starts_admitted:.1%} of the plant's ordinary starts are admitted; only admitted starts were run",
        ),
        ("Claim", verdict if result.claimed_failure_rate else "None; this file is from logs"),
    )
    body = "\n".join(
        f"{label:<{_LABEL_WIDTH}}{first:<24}{second}"
        for label, first, second in table
        if label != "Damages" or result.unshielded.damages or result.shielded.damages
    )
    title = f"Controller {result.controller}, episodes of {result.horizon:,} steps, seed {result.seed}"
    title += "".join(f"\nWith {each}" for each in result.changes)
    return f"{title}\n\n{body}\n\n{footer}"


def _actions(actions: Actions) -> str:
    if isinstance(actions, DiscreteActions):
        return ", ".join(f"{number} = {name}" for number, name in zip(actions.numbers(), actions.names, strict=True))
    if isinstance(actions, ContinuousActions):
        ranges = zip(actions.names, actions.low, actions.high, strict=True)
        return "; ".join(f"{named('action', name)} in [{low:.6g}, {high:.6g}]" for name, low, high in ranges)
    return f"{actions.describe()}: {', '.join(actions.names)}"


def _override(override: Override) -> str:
    words = {
        "switch": "the fallback replaces an action that does not pass",
        "nearest": "the nearest action that passes replaces one that does not",
        "smooth": f"as nearest, and a step may use up {override.max_fall or 0:.3g} of the value above the threshold",
    }
    hold = f"; an override lasts {override.hold_steps:,} steps" * (override.hold_steps > 1)
    return f"{override.mode}: {words[override.mode]}{hold}"


def named(what: str, name: str) -> str:
    """An index alone would read as a value."""
    return f"{what}[{name}]" if name.isdecimal() else name


def _share(rate: float) -> str:
    """As "1 in 1,000", and never rounded in the shield's favour."""
    return f"1 in {math.floor(100 / rate + 1e-6) / 100:,.9g}"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _damage(given: str | dict[str, Any]) -> str:
    if isinstance(given, str) or "column" in given:
        return f"damage is what {given if isinstance(given, str) else 'the column ' + given['column']} says"
    rule = DamageRule(**given)
    reward = "" if rule.reward_at_most is None else f" with a reward of {rule.reward_at_most:g} or less"
    return f"damage is {'a termination' if rule.terminated else 'a step'}{reward}"


def _limits(name: str, low: float | None, high: float | None) -> str:
    return " <= ".join(
        part if isinstance(part, str) else f"{part:.7g}" for part in (low, name, high) if part is not None
    )


def rows(*pairs: tuple[str, str]) -> str:
    indent = " " * _LABEL_WIDTH
    return "\n".join(
        textwrap.fill(text or "none", 100, initial_indent=label.ljust(_LABEL_WIDTH), subsequent_indent=indent)
        for label, text in pairs
    )
