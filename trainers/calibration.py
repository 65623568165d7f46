"""Finding the lowest threshold at which the shielded loop holds, and measuring the claim."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from shield.errors import ShieldError
from shield.manifest import Claim
from shield.runtime import Shield
from shield.sim import binomial
from shield.sim.config import ClaimConfig
from shield.sim.delay import facing
from shield.sim.hostile import HOSTILE
from shield.sim.plant import Ending, Outcome, Plant
from shield.sim.rollout import Tally, batch_sizes, roll_out
from shield.sim.seeds import Purpose, stream
from shield.sim.starts import (
    NothingAdmitted,
    admits,
    describe_hostile_starts,
    hostile_episodes,
    share_of_starts_admitted,
)
from shield.trainers.margin import ScaledMargin

# Scanned upwards and never bisected: failures need not fall as the threshold rises.
THRESHOLDS = [
    *(0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1, 0.115, 0.13, 0.15, 0.17, 0.2),
    *(0.23, 0.26, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.775, 0.8, 0.825, 0.85, 0.875, 0.9),
    *(0.925, 0.95, 0.99, 0.999),
]
_SCOUTS = 500
_MAX_ATTEMPTS = 5
# Where failures are tolerated, tuning allows this share of what confirmation does, so that it seldom needs a retry.
_TUNING_SHARE = 0.75


class Calibration:
    def __init__(
        self, plant: Plant, margin: ScaledMargin, target: ClaimConfig, seed: int, report: Callable[[str], None]
    ) -> None:
        self._plant, self._margin, self._target, self._seed, self._report = plant, margin, target, seed, report
        self._tuning_episodes = target.episodes or math.ceil(10 / target.failure_rate)

    def run(self, candidate: Callable[[float], Shield]) -> tuple[float, Claim]:
        """The threshold and its claim. `candidate` makes the file for a threshold."""
        attempt = 0
        for rung, threshold in enumerate(THRESHOLDS):
            guard = candidate(threshold)
            admitted = self.starts_admitted(guard)
            if admitted < self._target.min_admitted:
                raise self._no_shield(rung, f"only {admitted:.2%} of the starts are admitted")
            try:
                if not self.tune(guard, rung):
                    continue
                attempt += 1
                claim = self._confirm(guard, attempt, admitted)
            except NothingAdmitted:
                raise self._no_shield(rung, "next to nothing of the region is admitted") from None
            if claim is not None:
                return threshold, claim
            if attempt == _MAX_ATTEMPTS:
                raise self._no_shield(rung, f"the last of {attempt} confirmations failed")
        raise self._no_shield(len(THRESHOLDS) - 1, "the loop fails too")

    def measure_barrier(self, guard: Shield) -> Claim:
        """A barrier alone has no threshold to tune. Its own claim is stronger, and this run checks it."""
        admitted = self.starts_admitted(guard)
        claim = self._confirm(guard, 1, admitted)
        if claim is None:
            raise ShieldError(
                "A hostile episode broke the barrier, so no file was written. Some outcome is rarer than "
                "barrier.rarest, or depends on more than the observation. Lower barrier.rarest, and train again."
            )
        return claim.model_copy(update={"tuning_episodes": 0})

    def check_table(self, guard: Shield) -> None:
        """One batch in the real environment, since all the other episodes take the table's word."""
        system, target = self._plant.system, self._target
        system.steps_by_table = False
        tally = self._hostile_run(guard, [system.batch], Purpose.CONFIRM, 0, system.batch * bool(target.episodes))
        held = tally and binomial.lower_bound(tally.lost, tally.episodes, 1 - target.confidence) <= target.failure_rate
        system.steps_by_table = True
        if not held:
            raise ShieldError(
                "A hostile episode failed in the environment, more than its table P allows for, so no file was "
                "written. Learn from its real steps: shield train ... --set barrier.source=episodes"
            )

    def starts_admitted(self, guard: Shield) -> float:
        return share_of_starts_admitted(
            self._plant, facing(self._plant, guard), stream(self._seed, Purpose.DESCRIBE, 0)
        )

    def tune(self, guard: Shield, rung: int) -> bool:
        def close_call(outcome: Outcome) -> bool:
            # A loop that only just holds against these controllers would not hold against others.
            near = self._margin.after(outcome) < self._target.clearance * guard.threshold
            return not allowed and bool((near & (outcome.ending != Ending.SAFE)).any())

        allowed = int(_TUNING_SHARE * self._confirmation(1)[2])
        # A small batch first, as most thresholds fail at once.
        sizes = batch_sizes(self._plant, self._tuning_episodes, _SCOUTS)
        held = self._hostile_run(guard, sizes, Purpose.TUNE, rung, allowed, close_call) is not None
        verdict = f"holds in {self._tuning_episodes:,} episodes" if held else "fails, or nearly"
        self._report(f"Threshold {guard.threshold:<7g} {verdict}")
        return held

    def _confirmation(self, attempt: int) -> tuple[float, int, int]:
        """An attempt's risk, its episodes, and how many of them may fail."""
        target = self._target
        # Halved at each attempt, so that all of them together risk no more than 1 - confidence.
        risk = (1 - target.confidence) / 2**attempt
        episodes = max(binomial.episodes_needed(target.failure_rate, risk), target.episodes or len(HOSTILE))
        return (
            risk,
            episodes,
            max(binomial.failures_allowed(target.failure_rate, episodes, risk), 0) if target.episodes else 0,
        )

    def _confirm(self, guard: Shield, attempt: int, starts_admitted: float) -> Claim | None:
        target, (risk, episodes, allowed) = self._target, self._confirmation(attempt)
        sizes = batch_sizes(self._plant, episodes)
        self._report(f"Confirming on {sum(sizes):,} fresh episodes")
        tally = self._hostile_run(guard, sizes, Purpose.CONFIRM, attempt, allowed)
        if tally is None:
            self._report(f"More than {allowed:,} of them failed" if allowed else "One of them failed")
            return None
        region = self._plant.region.sample(50_000, stream(self._seed, Purpose.DESCRIBE, 1))
        return Claim(
            failure_rate=target.failure_rate,
            # A time-out says nothing of the steps after it.
            horizon=min(tally.timeout_steps, default=target.horizon),
            confidence=target.confidence,
            controllers=Counter(name for size in sizes for name in np.resize(list(HOSTILE), size).tolist()),
            starts=describe_hostile_starts(self._plant),
            episodes=tally.episodes,
            failures=tally.lost,
            timeouts=len(tally.timeout_steps),
            safe_endings=tally.safe_endings,
            steps=tally.steps,
            upper_bound=binomial.upper_bound(tally.lost, tally.episodes, risk),
            attempt=attempt,
            tuning_episodes=self._tuning_episodes,
            overridden_share=tally.overridden_share,
            region_admitted=float(admits(self._plant, facing(self._plant, guard), region).mean()),
            starts_admitted=starts_admitted,
        )

    def _hostile_run(
        self,
        guard: Shield,
        sizes: list[int],
        purpose: Purpose,
        position: int,
        allowed: int = 0,
        too_close: Callable[[Outcome], bool] = lambda outcome: False,
    ) -> Tally | None:
        """None as soon as more than `allowed` episodes are lost. A barrier's budget is never to be passed."""
        tally, faced = Tally(), facing(self._plant, guard)

        def give_up(outcome: Outcome) -> bool:
            return tally.lost > allowed or tally.over_budget > 0 or too_close(outcome)

        for batch, count in enumerate(sizes):
            rng = stream(self._seed, purpose, position, batch)
            episodes, hostile = hostile_episodes(self._plant, faced, count, rng)
            if not roll_out(self._plant, episodes, hostile, faced, self._target.horizon, tally, give_up):
                return None
        return tally

    def _no_shield(self, rung: int, cause: str) -> ShieldError:
        below = " No lower threshold held." if rung else ""
        return ShieldError(
            f"No shield holds, so no file was written: at threshold {THRESHOLDS[rung]:g}, {cause}.{below}\n"
            "Things to try:\n"
            "- Check that the plant can be kept within its constraints at all, with these actions and this dt.\n"
            "- Widen system.state so that it holds the paths that recover; if it is far wider, narrow it.\n"
            "- Train for longer: shield train ... --set learner.rounds=90\n"
            "- Ask for less: shield export ... --set claim.failure_rate=0.01 (or claim.horizon, claim.min_admitted)\n"
            "- For a hard plant, tolerate some failures: --set claim.failure_rate=0.1 --set claim.episodes=500"
        )
