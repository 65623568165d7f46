"""Experience from a plant that can be put in any state: try every action, then follow the fallback."""

import numpy as np

from shield.arrays import Array
from shield.sim.hostile import HOSTILE, Hostile
from shield.sim.plant import Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.sim.starts import NothingAdmitted, admitted_points, toward_edge
from shield.trainers.backup import PathStep, Shaping, first_targets
from shield.trainers.critic import CriticGuard, Estimator, Trimmed, fallback_estimates
from shield.trainers.experience import LAMBDA, Lesson
from shield.trainers.exploration import every_action, in_batches, wander
from shield.trainers.focus import Focus
from shield.trainers.margin import ScaledMargin
from shield.trainers.state_sampling import LEAST_STEPS, anywhere, jitter, path_steps

_LOOP_STEPS = 400
_MARGIN_SHARE, _STALL_COST, _STALL_WIDTHS = 0.5, 0.004, 1.7
# Each estimate that stands in for the rest of a path adds its error. Once the focus is this narrow, that is most
# of what is left, so paths along the edge are followed this many times as far, with no such estimate on the way.
_FAR_SIGHTED_BELOW, _FURTHER = 0.06, 8
# The edge reaches this far to each side of 0, but stays well under the highest values. Up there the fallback idles,
# and its mistakes on a long path would sink every value.
_EDGE, _EDGE_SHARE_OF_TOP = 0.1, 0.4


class PlacedExperience:
    """A quarter of the states each: anywhere, at the edge, from the hostile loop, and recent mistakes."""

    def __init__(
        self,
        plant: Plant,
        margin: ScaledMargin,
        critic: Estimator,
        focus: Focus,
        batch_factor: int,
        rng: Rng,
    ) -> None:
        self._plant, self._margin, self._focus, self._rng = plant, margin, focus, rng
        self._steps = path_steps(plant, margin, rng)
        # An environment steps one state at a time, so it gets fewer paths. So does a plant with long ones.
        pairs = int((2048 if plant.system.has_resets else 8192 * batch_factor) * (LEAST_STEPS / self._steps) ** 0.5)
        self._quarter = pairs // min(plant.choices.count, 6) // 4
        self._mistakes = anywhere(plant, self._quarter, rng)
        guard = CriticGuard(Trimmed(critic, margin.allows), plant, focus.threshold)
        try:
            inside = admitted_points(plant, guard, 8 * self._quarter, rng)
        except NothingAdmitted:
            inside = anywhere(plant, 8 * self._quarter, rng)
        self._edge = toward_edge(plant, guard, inside, rng)
        self._loop = self._hostile_loop(guard, np.concatenate([inside, self._edge]), pairs // 16)
        best = guard.values(self._loop).max(axis=1) + rng.normal(0, focus.width / 5, len(self._loop))
        self._slips = self._loop[np.argsort(best)[: len(best) // 20]]

    def lesson(self, critic: Estimator, gamma: float) -> Lesson:
        plant, rng, quarter, (low, high) = self._plant, self._rng, self._quarter, self._plant.allowed_box()
        pools = ((self._edge, quarter), (self._loop, quarter // 2), (self._slips, quarter // 2))
        focused = np.concatenate([*(rng.choice(pool, count) for pool, count in pools), self._mistakes])
        moved = jitter(focused, (high - low) * self._focus.share**0.5, rng)
        states = np.concatenate([anywhere(plant, quarter, rng), plant.region.nearest(moved)])

        trimmed = Trimmed(critic, self._margin.allows)
        targets = self._look_ahead(trimmed, *every_action(plant, states), gamma).reshape(len(states), -1, 2)
        if self._focus.width < _FAR_SIGHTED_BELOW and not plant.system.has_resets:
            targets += self._correction(trimmed, states, targets, gamma)[:, None, None]

        values = critic.estimate(states)[..., 0]
        weights = self._focus.importance(values, targets[..., 0])
        self._focus.follow(values, targets[..., 0])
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

    def _correction(self, critic: Estimator, states: Array, targets: Array, gamma: float) -> Array:
        """What a long path finds wrong with each state's best target, [B]. All actions share it."""
        choice, best = fallback_estimates(targets, self._focus.threshold)
        edge = min(_EDGE + self._focus.width, _EDGE_SHARE_OF_TOP * np.quantile(best[:, 0], 0.95))
        correction, rows = np.zeros(len(states)), np.flatnonzero(np.abs(best[:, 0]) < edge)
        if len(rows):
            far = self._look_ahead(critic, states[rows], self._plant.choices.numbers()[choice[rows]], gamma, edge)
            correction[rows] = far[:, 0] - best[rows, 0]
        return correction

    def _fallback_at(self, critic: Estimator, states: Array) -> tuple[Array, Array]:
        """The fallback chooses by what the sensors read, and gets what its choice is truly worth."""
        plant, estimates = self._plant, critic.estimate(states)
        if not plant.noise.any():
            return fallback_estimates(estimates, self._focus.threshold)
        read = critic.estimate(plant.region.nearest(plant.read(states, self._rng)))
        choice = fallback_estimates(read, self._focus.threshold)[0]
        return choice, estimates[np.arange(len(states)), choice]

    def _look_ahead(self, critic: Estimator, starts: Array, actions: Array, gamma: float, edge: float = 0) -> Array:
        """Targets [B, 2] for these actions, from the fallback's paths. Those are long while values are within ±edge."""
        focus, pace = self._focus, LEAST_STEPS / self._steps
        stall_cost, stall_below = _STALL_COST * pace * focus.share**2, _STALL_WIDTHS * focus.width
        shaping = Shaping(margin_share=_MARGIN_SHARE, stall_cost=stall_cost, stall_below=stall_below)
        targets = np.empty((len(starts), 2))
        for batch in in_batches(self._plant, len(starts)):
            episodes = Episodes(self._plant, len(batch), self._rng, starts[batch])
            rows, taken, path = np.arange(len(batch)), actions[batch], list[PathStep]()
            while len(rows):
                outcome = episodes.step(rows, taken)
                reached, arrival = self._margin.arrival(outcome)
                choice, ahead = self._fallback_at(critic, reached)
                long = np.abs(ahead[:, 0]) < edge
                goes_on = (outcome.ending == Ending.NONE) & (len(path) + 1 < self._steps * np.where(long, _FURTHER, 1))
                path.append(PathStep(arrival, ahead, goes_on, np.where(long, 1.0, LAMBDA**pace)))
                rows, taken = rows[goes_on], self._plant.choices.numbers()[choice[goes_on]]
            targets[batch] = first_targets(path, gamma, shaping)
        return targets
