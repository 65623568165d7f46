"""Experience from a plant that can be put in any state: try every action, then follow the fallback."""

import numpy as np

from shield.arrays import Array
from shield.sim.hostile import HOSTILE, Hostile
from shield.sim.plant import Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.sim.starts import NothingAdmitted, admitted_points, toward_edge
from shield.trainers.backup import Arrival, lambda_targets
from shield.trainers.critic import Critic, CriticGuard, Trimmed, fallback_estimates
from shield.trainers.experience import LAMBDA, TRAINING_THRESHOLD, Lesson, importance
from shield.trainers.exploration import every_action, in_batches, wander
from shield.trainers.margin import ScaledMargin
from shield.trainers.state_sampling import LEAST_STEPS, anywhere, jitter, path_steps

_LOOP_STEPS = 400


class PlacedExperience:
    """A quarter of the states each: anywhere, at the edge, from the hostile loop, and recent mistakes."""

    def __init__(self, plant: Plant, margin: ScaledMargin, critic: Critic, rng: Rng) -> None:
        self._plant, self._margin, self._critic, self._rng = plant, margin, critic, rng
        self._trimmed = Trimmed(critic, margin.allows)
        self._steps = path_steps(plant, margin, rng)
        # An environment steps one state at a time, so it gets fewer paths. So does a plant with long ones.
        pairs = int((2048 if plant.system.has_resets else 8192) * (LEAST_STEPS / self._steps) ** 0.5)
        self._quarter = pairs // min(plant.choices.count, 6) // 4
        self._mistakes = anywhere(plant, self._quarter, rng)
        guard = CriticGuard(self._trimmed, plant, TRAINING_THRESHOLD)
        try:
            inside = admitted_points(plant, guard, 8 * self._quarter, rng)
        except NothingAdmitted:
            inside = anywhere(plant, 8 * self._quarter, rng)
        self._edge = toward_edge(plant, guard, inside, rng)
        self._loop = self._hostile_loop(guard, np.concatenate([inside, self._edge]), pairs // 16)
        best = guard.values(self._loop).max(axis=1) + rng.normal(0, 0.02, len(self._loop))
        self._slips = self._loop[np.argsort(best)[: len(best) // 20]]

    def lesson(self, gamma: float) -> Lesson:
        rng, quarter, (low, high) = self._rng, self._quarter, self._plant.allowed_box()
        pools = ((self._edge, quarter), (self._loop, quarter // 2), (self._slips, quarter // 2))
        focused = np.concatenate([*(rng.choice(pool, count) for pool, count in pools), self._mistakes])
        states = np.concatenate(
            [anywhere(self._plant, quarter, rng), self._plant.region.nearest(jitter(focused, high - low, rng))]
        )

        starts, actions = every_action(self._plant, states)
        parts = [self._look_ahead(starts[rows], actions[rows], gamma) for rows in in_batches(self._plant, len(starts))]
        targets = np.concatenate(parts).reshape(len(states), -1, 2)

        values = self._critic.estimate(states)[..., 0]
        weights = importance(values, targets[..., 0])
        regret = np.abs(values - targets[..., 0]).max(axis=1).astype(float) * weights**2 + 1e-12
        self._mistakes = rng.choice(states, quarter, p=regret / regret.sum())
        return Lesson(states, targets, np.broadcast_to(weights[:, None], values.shape))

    def _hostile_loop(self, guard: CriticGuard, starts: Array, count: int) -> Array:
        """The states in which the shield will live."""
        hostile = Hostile(tuple(HOSTILE), self._plant, guard, count, self._rng)
        trace = wander(
            Episodes(self._plant, count, self._rng, self._rng.choice(starts, count)),
            lambda rows, observations: guard.filter_batch(observations, hostile(rows, observations)).action,
            _LOOP_STEPS,
            lambda needed: self._rng.choice(starts, needed),
        )
        return trace.flat().observation

    def _look_ahead(self, starts: Array, actions: Array, gamma: float) -> Array:
        shape = (self._steps, len(starts))
        arrivals = Arrival(np.zeros(shape), np.zeros(shape), np.zeros(shape, dtype=bool))
        ahead, goes_on = np.zeros((*shape, 2)), np.zeros(shape, dtype=bool)
        episodes, rows = Episodes(self._plant, len(starts), self._rng, starts), np.arange(len(starts))
        for t in range(self._steps):
            outcome = episodes.step(rows, actions)
            reached, arrival = self._margin.arrival(outcome)
            for record, part in zip(arrivals, arrival, strict=True):
                record[t, rows] = part
            choice, ahead[t, rows] = fallback_estimates(self._trimmed.estimate(reached), TRAINING_THRESHOLD)
            goes_on[t, rows] = running = outcome.ending == Ending.NONE
            rows, actions = rows[running], self._plant.choices.numbers()[choice[running]]
            if not len(rows):
                break
        return lambda_targets(arrivals, ahead, goes_on, gamma, LAMBDA ** (LEAST_STEPS / self._steps))[0]
