"""Experience with continuous actions, gathered in short stints.

Some episodes run the shielded loop under hostile controllers, and the rest follow the fallback with its own
noise. Where the plant can go back to a saved state, those begin at states worth learning, and other actions
are tried for one step from along the way.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.hostile import HOSTILE, Guard, Hostile
from shield.sim.plant import Ending, Episodes, Outcome, Plant
from shield.sim.seeds import Rng
from shield.trainers.actor_critic import ActorCritic, as_action
from shield.trainers.backup import Arrival, branch_targets
from shield.trainers.experience import LAMBDA, Lesson
from shield.trainers.exploration import try_actions
from shield.trainers.focus import WIDE
from shield.trainers.margin import ScaledMargin
from shield.trainers.recipe import Recipe
from shield.trainers.start_pools import StartPools
from shield.trainers.state_sampling import LEAST_STEPS

ENV_PATH_STEPS = 16
_LOOP_RENEWAL = 0.04
_PROBES = 2
# What follows an action that is far from the fallback's says less about the fallback.
_TRUST_IN_THE_LOOP = 0.7
# Where nothing past a failure is tried, its depth is unknown. At least this keeps doomed values clear of the threshold.
_FAILURE_DEPTH = 0.3


class Stint(NamedTuple):
    """Every array begins with [T, B]. Of J actions at each state, the first was taken and the rest only tried."""

    observations: Array
    actions: Array
    """[T, B, J, m], in units that put their bounds at ±1."""
    reached: Array
    arrivals: Arrival
    goes_on: Array
    draws: Array
    """From the policy's Gaussian. They are what was taken where `following`."""
    following: Array
    """[B]"""


class PathExperience:
    def __init__(
        self,
        plant: Plant,
        margin: ScaledMargin,
        networks: ActorCritic,
        recipe: Recipe,
        steps: int,
        kept: dict[str, Array],
        rng: Rng,
    ) -> None:
        """`kept` is all that lasts from round to round."""
        self._plant, self._margin, self._networks, self._recipe = plant, margin, networks, recipe
        self._steps, self._kept, self._rng = steps, kept, rng
        count, self._taught = recipe.episodes, slice(None, None, -(-steps // recipe.taught))
        self._rows, self._looping = np.arange(count), np.arange(count) < recipe.loop_share * count
        self._pools = None if plant.system.loose is None else StartPools(plant, kept, rng)
        self._episodes = Episodes(plant, count, rng, self._pools.draw("loop", count) if self._pools else None)
        self._hostile: Hostile | None = None
        self._saved = np.empty(0)

    def gather(self, guard: Guard, gamma: float) -> tuple[Stint, Lesson]:
        """A new stint, with `guard` in the loop, and its lesson."""
        rng, rows, pools = self._rng, self._rows, self._pools
        if self._hostile is None or rng.random() < 0.1:
            self._hostile = Hostile(tuple(HOSTILE), self._plant, guard, len(rows), rng, box=self._margin.box)
        self._hostile.guard = guard
        if pools is None:
            # Only the loop brings these episodes to the edge, so each takes both roles in turn.
            self._looping = rng.random(len(rows)) < 0.6
        else:
            self._episodes.restart(rows[~self._looping], pools.mixture(int((~self._looping).sum())))
        self._restart(rows[self._looping & (rng.random(len(rows)) < _LOOP_RENEWAL)])

        stint, self._saved = self._run(guard, self._hostile)
        saved = self._saved
        lesson = self.lesson(stint, gamma)
        if pools is not None:
            values = self._networks.estimate(lesson.observations, lesson.actions)[..., 0]
            targets = lesson.targets[..., 0]
            could_leak = (values[:, 1:] > 0) & (targets < self._recipe.thresholds[1])
            pools.add("loop", saved, np.resize(self._looping, len(saved)))
            pools.add("edge", saved, WIDE.importance(values[:, :1], spread=self._recipe.focus) ** 3)
            pools.add("mistakes", saved, ((values[:, 1:] - targets).clip(0) * could_leak).max(axis=1) ** 2)
        return stint, lesson

    @contextmanager
    def paused(self) -> Iterator[Array]:
        """Gives the last stint's saved states, and frees the environments for trials from them."""
        last = self._episodes.save(self._rows)
        yield self._saved
        self._episodes = Episodes(self._plant, len(last), self._rng, last)

    def lesson(self, stint: Stint, gamma: float) -> Lesson:
        """Fresh targets, from the networks as they now are."""
        taught, recipe = self._taught, self._recipe
        along = self._estimate_at(stint.reached[:, :, 0], _flat(np.roll(stint.actions[:, :, :1], -1, axis=0)))
        ahead = np.zeros((*stint.actions.shape[:3], 2))
        ahead[:, :, 0] = along[:, :, 0]
        if self._pools is not None:
            ahead[taught, :, 1:] = self._estimate_at(stint.reached[taught, :, 1:])[..., 0, :]
        trust = np.where(stint.following, 1.0, _TRUST_IN_THE_LOOP) * stint.goes_on
        lam = LAMBDA ** (LEAST_STEPS / self._steps)
        targets = branch_targets(stint.arrivals, ahead, along[:, :, 1], trust, gamma, lam, recipe.shaping)

        observations, actions, targets = (_flat(part[taught]) for part in (stint.observations, stint.actions, targets))
        values = self._networks.estimate(observations, actions)[..., 0]
        weights = WIDE.importance(values, targets[..., 0], spread=recipe.focus)
        return Lesson(observations, targets, np.broadcast_to(weights[:, None], targets.shape[:2]), actions)

    def _estimate_at(self, reached: Array, actions: Array | None = None) -> Array:
        """As the networks' `estimate`, for observations [..., n], and with the recipe's noise on the fallback."""
        rows, spread = reached.reshape(-1, reached.shape[-1]), 2 * self._recipe.action_noise
        noise = self._rng.normal(0, spread, (len(rows), *self._networks.space.row)) if spread else None
        read = self._read(rows) if self._plant.noise.any() else None
        return self._networks.estimate(rows, actions, noise, read).reshape(*reached.shape[:-1], -1, 2)

    def _read(self, observations: Array) -> Array:
        plant = self._plant
        return plant.region.nearest(plant.read(observations, self._rng)) if plant.noise.any() else observations

    def _restart(self, rows: Array) -> None:
        ordinary = (self._rng.random(len(rows)) < 0.5) | (self._pools is None)
        self._episodes.restart(rows[ordinary])
        if self._pools is not None:
            self._episodes.restart(rows[~ordinary], self._pools.draw("edge", int((~ordinary).sum())))

    def _run(self, guard: Guard, hostile: Callable[[Array, Array], Array]) -> tuple[Stint, Array]:
        episodes, space, rng, rows = self._episodes, self._networks.space, self._rng, self._rows
        loop, steps, saved = rows[self._looping], [], []
        # With no way back, only a real step can show what a refused action does.
        unshielded = (rng.random(len(loop)) < 0.1) & (self._pools is None)
        for _ in range(self._steps):
            observations = episodes.observations.copy()
            saved.append(episodes.save(rows) if self._pools else observations)
            readings = self._read(observations)
            draws = self._networks.explore(readings, rng)
            actions = space.from_unit(as_action(draws))
            proposed = hostile(loop, readings[loop])
            decisions = guard.filter_batch(readings[loop], proposed)
            actions[loop] = np.where(unshielded[:, None], proposed, decisions.action)
            outcome = episodes.step(rows, actions)
            ended = outcome.ending != Ending.NONE
            steps.append((observations, space.to_unit(actions), draws, ~ended, *self._arrive(observations, outcome)))
            self._restart(rows[ended])
        observations, taken, draws, goes_on, *arrived = map(np.stack, zip(*steps, strict=True))

        tried = 1 + _PROBES * (self._pools is not None)
        actions, reached, *arrivals = (part[:, :, None].repeat(tried, axis=2) for part in (taken, *arrived))
        starts = _flat(np.stack(saved[self._taught]))
        if tried > 1:
            probes = self._probes(as_action(draws[self._taught]), guard, observations[self._taught])
            with self.paused():
                before = starts.repeat(_PROBES, axis=0)
                outcome = try_actions(self._plant, before, space.from_unit(_flat(_flat(probes))), rng)
            results: Any = probes, *self._arrive(before[..., : len(self._plant.system.names)], outcome)
            records: list[Array] = [actions, reached, *arrivals]
            for record, result in zip(records, results, strict=True):
                record[self._taught, :, 1:] = result.reshape(probes.shape[:3] + record.shape[3:])
        return Stint(observations, actions, reached, Arrival(*arrivals), goes_on, draws, ~self._looping), starts

    def _probes(self, own: Array, guard: Guard, observations: Array) -> Array:
        """[T, B, 2, m]: what the shield makes of a wild action, and a point between another and the policy's `own`."""
        space, rows = self._networks.space, _flat(observations)
        first, second = space.sample(2 * len(rows), self._rng).reshape(2, len(rows), -1)
        applied, wild = space.to_unit(np.stack([guard.filter_batch(rows, first).action, second])).reshape(2, *own.shape)
        # The loop's own actions are seldom the policy's, so there it is tried as it is.
        share = self._rng.random((*own.shape[:2], 1)) * ~self._looping[:, None]
        return np.stack([applied, own + share * (wild - own)], axis=2)

    def _arrive(self, before: Array, outcome: Outcome) -> tuple[Array, ...]:
        """The observations reached, and then the parts of their `Arrival`."""
        plant = self._plant
        broken = before[~np.isfinite(outcome.observation).all(axis=1)]
        if len(broken) and (allowed := plant.constraints.hold(broken)).any():
            raise ShieldError(
                f"The simulator diverged: it returned NaN or inf from {plant.region.describe(broken[allowed][0])}. "
                "Fix the step, or narrow system.state. Any checkpoint is kept."
            )
        seen = np.concatenate([outcome.observation[outcome.ending == Ending.NONE], self._kept["visited"]])
        self._kept["visited"] = np.stack([seen.min(axis=0), seen.max(axis=0)]) if len(seen) else seen
        margin, overshoot, final = self._margin.arrival(outcome)[1]
        margin = np.where(final & outcome.unsafe(), np.minimum(margin, -_FAILURE_DEPTH), margin)
        return plant.region.nearest(outcome.observation), margin, overshoot, final


def _flat(array: Array) -> Array:
    return array.reshape(-1, *array.shape[2:])
