"""The JSON that a shield file carries about itself."""

import math
from typing import Any, Literal

from pydantic import Field

from shield.actions import Actions
from shield.damage import DamageRule
from shield.errors import ShieldError
from shield.spaces import DeclaredBounds, Observations, Record

FORMAT_VERSION = 1
METADATA_KEY = "shield.manifest"
BLANK_CHECKSUM = "sha256:" + "0" * 64


class Claim(Record):
    """At most `failure_rate` of episodes fail, with `confidence`, and the run that showed it."""

    failure_rate: float
    horizon: int
    confidence: float
    controllers: dict[str, int]
    """Episodes under each hostile controller."""
    starts: str
    episodes: int
    failures: int
    timeouts: int
    """Episodes that the environment itself cut short. The shortest of them sets `horizon`."""
    safe_endings: int
    steps: int
    upper_bound: float
    """The exact binomial bound on the failure rate, at this attempt's share of 1 - confidence."""
    attempt: int
    tuning_episodes: int
    overridden_share: float
    region_admitted: float
    """Of the whole region, including where the constraints do not hold."""
    starts_admitted: float
    """Of the plant's ordinary starts that meet the constraints."""


class BarrierClaim(Record):
    """No action that passes leads to more than `budget` damages in an episode, and why that is believed."""

    exact: bool
    """Solved from the transition table. If not, `rarest`, `risk` and `tries` say what a pass took."""
    budget: int
    rarest: float | None
    risk: float | None
    tries: int | None
    grid: list[int] | None
    pairs: int
    pairs_allowed: int
    pairs_unproven: int
    """Barred only for want of tries."""
    damage_rule: DamageRule | None
    tiles: list[str] | None
    """A grid world's map, with one character for each state."""


class Unmeasured(Record):
    """What a shield from logs rests on. No closed loop was run, so it has no failure rate."""

    steps: int
    held_out_steps: int
    """Those on which the threshold was set. A barrier alone has none."""
    failures: int
    passed_share: float
    """Both are of the held-out steps or, with none, of all."""


class MemoryColumn(Record):
    name: Literal["budget", "hold", "in_flight"]
    start: float


Mode = Literal["switch", "nearest", "smooth"]


class Override(Record):
    """How an action is replaced."""

    mode: Mode = "switch"
    max_fall: float | None = None
    """For `smooth`: the share of the value above the threshold that one step may use up."""
    hold_steps: int = 0


class Manifest(Record):
    # These two come first, so that they can be found in bytes that are not yet trusted.
    format_version: int = FORMAT_VERSION
    checksum: str = BLANK_CHECKSUM
    observations: Observations
    actions: Actions
    declared_bounds: DeclaredBounds | None
    altering_wrappers: list[str]
    """Of the environment trained on, those that change its units or timing."""
    dt: float | None
    threshold: float
    override: Override = Field(default_factory=Override)
    emergency_action: int | list[int] | list[float]
    claim: Claim | None
    """None while a candidate is being measured, in a file that admits no start, and in one from logs alone."""
    admits_no_start: bool = False
    from_logs: bool = False
    """What the logs do not support never passes. This stays so when a simulator has measured the file."""
    unmeasured: Unmeasured | None = None
    barrier: BarrierClaim | None = None
    memory: list[MemoryColumn] = Field(default_factory=list)
    disturbances: dict[str, tuple[float, float]] = Field(default_factory=dict)
    noise: dict[str, float] = Field(default_factory=dict)
    overreach: list[tuple[float, float]] = Field(default_factory=list)
    """How far a noisy reading may lie below and above the region, at sides that the plant itself cannot cross."""
    delay: int = 0
    seed: int
    config: dict[str, Any]

    def check_fit(self, observation_space: str, action_space: str, dt: float | None) -> None:
        """Refuse a plant other than the one that this shield was made for. Spaces are as `describe_space`."""
        _check_same("observation space", observation_space, self.observations.describe())
        _check_same("action space", action_space, self.actions.describe())
        self.check_time_step(dt, tolerance=1e-5)

    def check_time_step(self, dt: float | None, tolerance: float = 1e-3) -> None:
        if dt is not None and self.dt is not None and not math.isclose(dt, self.dt, rel_tol=tolerance):
            _check_same("time step", f"{dt:g} s", f"{self.dt:g} s")


def _check_same(what: str, found: str, expected: str) -> None:
    if found != expected:
        raise ShieldError(
            f"The plant's {what} is {found}, but this shield was made for {expected}. Train a shield for this plant."
        )
