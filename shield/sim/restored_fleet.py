"""Episodes of an environment whose state can be saved: one copy on each core takes turns with all of them."""

from typing import Any

import numpy as np

from shield.actions import Actions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.env_copy import EnvCopy, Result, stack
from shield.sim.env_workers import STEPS_BETWEEN_RESETS, Source, advance, advance_on_all_cores
from shield.sim.seeds import Rng
from shield.sim.system import Step
from shield.sim.user_code import blame

_TRIALS = 1500
_MOST_REPEATS = 50_000


class RestoredFleet:
    def __init__(self, copy: EnvCopy, source: Source, count: int, rng: Rng) -> None:
        self._copy, self._source, self._rng = copy, source, rng
        self.states = np.zeros((count, len(copy.save())))

    def reset(self, rows: Array, starts: Array | None = None) -> Array:
        if starts is not None:
            self.states[rows] = starts[:, -self.states.shape[1] :]
            return starts
        firsts = []
        with blame(self._copy.who):
            self._copy.seed(int(self._rng.integers(2**32)))
            for row in rows:
                firsts.append(self._copy.reset().ravel())
                self.states[row] = self._copy.save()
        return np.array(firsts)

    def step(self, rows: Array, actions: Array, disturbances: Array) -> Step:
        given = self.states[rows], actions, disturbances
        self.states[rows], *step = advance_on_all_cores(self._copy, self._source, given, self._rng)
        return Step(*step)


def can_be_restored(copy: EnvCopy, twin: EnvCopy, actions: Actions, horizon: int, with_reward: bool) -> bool:
    """Whether a twin, put at each state of some random episodes in another order, takes the same steps.

    It must also take one of them again and again for a whole `horizon`, which shows that it keeps no clock.
    """
    rng = np.random.default_rng(0)
    tried, states, results = actions.sample(_TRIALS, rng), [], []
    with blame(copy.who):
        copy.reset(seed=0)
        twin.reset(seed=1)
        for trial, action in enumerate(tried):
            try:
                states.append(copy.save())
            except (AttributeError, TypeError, ValueError):
                return False
            if states[-1].ndim != 1:
                return False
            copy.seed(trial)
            results.append(copy.step(action))
            if any(results[-1][2:4]):
                copy.reset()
        expected = stack(results)

    def same(step: Any, trials: Array) -> bool:
        pairs = zip(Step._fields, step, expected, strict=True)
        return all(
            np.allclose(got, np.asarray(wanted)[trials], rtol=1e-5, atol=1e-6)
            for name, got, wanted in pairs
            if with_reward or name != "reward"
        )

    def repeat(trial: int) -> Result:
        twin.seed(trial)
        twin.restore(states[trial])
        return twin.step(tried[trial])

    calm = np.flatnonzero(~(expected.terminated | expected.truncated))[:1]
    repeats = calm.repeat(np.clip(horizon, 2 * STEPS_BETWEEN_RESETS, _MOST_REPEATS))
    try:
        with blame(copy.who):
            shuffled = rng.permutation(_TRIALS)[:, None]
            if not all(
                same(advance(twin, states[one[0]][None], tried[one], np.empty((1, 0)), one)[1:], one)
                for one in shuffled
            ):
                return False
            twin.reset()
            return len(calm) > 0 and same(stack([repeat(trial) for trial in repeats.tolist()]), repeats)
    except ShieldError:  # a state that is read-only, or not meant to be an array
        return False
