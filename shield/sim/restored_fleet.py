"""Episodes of an environment whose state can be saved: one copy on each core takes turns with all of them."""

import signal
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import loky
import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.env_copy import EnvCopy, stack
from shield.sim.seeds import Rng
from shield.sim.system import Step
from shield.sim.user_code import blame

_TRIALS = 1500
# Each chunk of rows has its own seed, so that results do not depend on the number of cores.
_CHUNK = 32
_MOST_CORES = 8
_IDLE_SECONDS = 30


class RestoredFleet:
    def __init__(self, copy: EnvCopy, config: Config, folder: Path, count: int, rng: Rng) -> None:
        self._copy, self._source, self._rng = copy, (config.model_dump_json(), folder), rng
        self.states = np.zeros((count, len(copy.save())))

    def reset(self, rows: Array, starts: Array | None = None) -> Array:
        if starts is not None:
            self.states[rows] = starts[:, -self.states.shape[1] :]
            return starts
        firsts = []
        with blame(self._copy.who):
            _seed(self._copy, int(self._rng.integers(2**32)))
            for row in rows:
                firsts.append(self._copy.reset().ravel())
                self.states[row] = self._copy.save()
        return np.array(firsts)

    def step(self, rows: Array, actions: Array) -> Step:
        seeds = self._rng.integers(2**32, size=-(-len(rows) // _CHUNK))
        cores = max(min(_cores(), len(seeds) // 2), 1)
        mine, *others = (
            (self.states[rows[a * _CHUNK : b * _CHUNK]], actions[a * _CHUNK : b * _CHUNK], seeds[a:b])
            for a, b in pairwise(np.linspace(0, len(seeds), cores + 1).astype(int))
        )
        try:
            waiting = [_workers().submit(_advance_in_worker, *self._source, *share) for share in others]
            parts = [_advance(self._copy, *mine), *(each.result() for each in waiting)]
        except loky.BrokenProcessPool as error:
            raise ShieldError(f"{self._copy.who} crashed the process that ran it. Any checkpoint is kept.") from error
        self.states[rows], *step = map(np.concatenate, zip(*parts, strict=True))
        return Step(*step)


def can_be_restored(copy: EnvCopy, twin: EnvCopy, actions: Any) -> bool:
    """Whether a twin, put at each state of some random episodes in another order, takes the same steps."""
    rng = np.random.default_rng(0)
    tried, states, results = actions.sample(_TRIALS, rng), [], []
    with blame(copy.who):
        copy.reset(seed=0)
        twin.reset(seed=1)
        if copy.mujoco is None and np.ndim(getattr(copy.inner, "state", 0)) != 1:
            return False
        for trial, action in enumerate(tried):
            try:
                states.append(copy.save())
            except (TypeError, ValueError):
                return False
            _seed(copy, trial)
            results.append(copy.step(action))
            if any(results[-1][2:4]):
                copy.reset()
    expected: tuple[Any, ...] = stack(results)
    try:
        for trial in rng.permutation(_TRIALS):
            _, *step = _advance(twin, states[trial][None], tried[[trial]], np.array([trial]))
            for part, (got, wanted) in enumerate(zip(step, expected, strict=True)):
                # The reward is left out: it decides nothing here, and may be read from stale positions.
                if part != 1 and not np.allclose(got[0], wanted[trial], rtol=1e-5, atol=1e-6):
                    return False
    except ShieldError:  # a state that is read-only, or not meant to be an array
        return False
    return True


def _advance(copy: EnvCopy, states: Array, actions: Array, seeds: Array) -> tuple[Any, ...]:
    """The states after one step from each of `states`, and then the parts of the `Step`."""
    reached, results = np.empty_like(states), []
    with blame(copy.who):
        for row, (state, action) in enumerate(zip(states, actions, strict=True)):
            if row % _CHUNK == 0:
                _seed(copy, int(seeds[row // _CHUNK]))
            copy.restore(state)
            results.append(result := copy.step(action))
            reached[row] = copy.save()
            if result[2] or result[3]:
                copy.reset()
        return reached, *stack(results)


def _seed(copy: EnvCopy, seed: int) -> None:
    copy.inner.np_random = np.random.default_rng(seed)
    np.random.seed(seed)


@cache
def _cores() -> int:
    return min(loky.cpu_count(), _MOST_CORES)


def _workers() -> Any:
    return loky.get_reusable_executor(_cores() - 1, timeout=_IDLE_SECONDS, initializer=_leave_interrupts_to_the_parent)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@cache
def _worker_copy(config: str, folder: Path) -> EnvCopy:
    copy = EnvCopy(Config.model_validate_json(config), folder)
    with blame(copy.who):
        copy.reset(seed=0)
    return copy


def _advance_in_worker(config: str, folder: Path, *share: Array) -> tuple[Array, ...]:
    return _advance(_worker_copy(config, folder), *share)
