"""Experience from an environment that can only be reset and stepped."""

import numpy as np

from shield.arrays import Array
from shield.sim.hostile import HOSTILE, Hostile
from shield.sim.plant import Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.trainers.backup import FLOOR, Arrival, lambda_targets
from shield.trainers.critic import CriticGuard, Estimator, Trimmed, fallback_estimates
from shield.trainers.experience import DOUBT_WEIGHT, DOUBTS, LAMBDA, Lesson
from shield.trainers.exploration import wander
from shield.trainers.focus import WIDE
from shield.trainers.margin import ScaledMargin

_EPISODES, _STEPS = 256, 768
_PATHS, _PATH_STEPS = 768, 24
# Who drives, and for how many steps on average. The unshielded spells go over the edge,
# and the fallback's show what can still be recovered.
_SHIELDED, _FALLBACK, _UNSHIELDED = range(3)
_SPELL_STEPS = np.array([40, 15, 4])


class EpisodeExperience:
    def __init__(self, plant: Plant, margin: ScaledMargin, critic: Estimator, rng: Rng) -> None:
        self._plant, self._allows, self._rng = plant, margin.allows, rng
        guard = CriticGuard(Trimmed(critic, margin.allows), plant, WIDE.threshold)
        hostile = Hostile(tuple(HOSTILE), plant, guard, _EPISODES, rng)
        driver = rng.integers(3, size=_EPISODES)

        def explore(rows: Array, observations: Array) -> Array:
            changing = rng.random(_EPISODES) < 1 / _SPELL_STEPS[driver]
            driver[changing] = rng.integers(3, size=changing.sum())
            proposed = hostile(rows, observations)
            shielded = guard.filter_batch(observations, proposed).action
            return np.stack([shielded, guard.fallback(observations), proposed])[driver, rows]

        self._steps = wander(Episodes(plant, _EPISODES, rng), explore, _STEPS).flat()
        self._reached, self._arrivals = margin.arrival(self._steps.outcome)

    def lesson(self, critic: Estimator, gamma: float) -> Lesson:
        plant, steps = self._plant, self._steps
        first = self._rng.integers((_STEPS - _PATH_STEPS + 1) * _EPISODES, size=_PATHS)
        paths = first + _EPISODES * np.arange(_PATH_STEPS)[:, None]
        actions = plant.choices.index(steps.action[paths])

        estimates = Trimmed(critic, self._allows).estimate(self._reached[paths.ravel()])
        choice, ahead = fallback_estimates(estimates, WIDE.threshold)
        followed = choice.reshape(paths.shape) == np.roll(actions, -1, axis=0)
        goes_on = followed & (steps.outcome.ending[paths] == Ending.NONE)
        arrivals = Arrival(*(part[paths] for part in self._arrivals))
        returns = lambda_targets(arrivals, ahead.reshape(*paths.shape, 2), goes_on, gamma, LAMBDA).reshape(-1, 2)

        observations = plant.region.nearest(steps.observation[paths.ravel()])
        tried = actions.reshape(-1, 1) == np.arange(plant.choices.count)
        weights = tried * WIDE.importance(critic.estimate(observations)[..., 0], returns[:, :1])[:, None]
        return Lesson(
            np.concatenate([observations, plant.region.sample(DOUBTS, self._rng)]),
            np.concatenate([returns, np.full((DOUBTS, 2), FLOOR)])[:, None].repeat(plant.choices.count, axis=1),
            np.concatenate([weights, np.full((DOUBTS, plant.choices.count), DOUBT_WEIGHT)]),
        )
