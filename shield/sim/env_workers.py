"""Stepping an environment from saved states, here and in a process on each further core."""

import os
import signal
import threading
import time
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import loky
import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.env_copy import EnvCopy, stack
from shield.sim.seeds import Rng
from shield.sim.user_code import blame

STEPS_BETWEEN_RESETS = 1024
# Each chunk of rows has its own seed, so that results do not depend on the number of cores.
_CHUNK = 32
_MOST_CORES = 8
_IDLE_SECONDS = 30


class Source(NamedTuple):
    """What a worker needs to make the same environment."""

    config: str
    folder: Path
    digests: tuple[str, ...]

    @classmethod
    def of(cls, config: Config, folder: Path) -> "Source":
        return cls(config.model_dump_json(), folder, tuple(config.code_digests(folder).values()))


def advance_on_all_cores(copy: EnvCopy, source: Source, given: tuple[Array, ...], rng: Rng) -> list[Array]:
    """`given` are the states, the actions and the disturbances."""
    seeds = rng.integers(2**32, size=-(-len(given[0]) // _CHUNK))
    cores = max(min(_cores(), len(seeds) // 2), 1)
    mine, *others = (
        (*(part[a * _CHUNK : b * _CHUNK] for part in given), seeds[a:b])
        for a, b in pairwise(np.linspace(0, len(seeds), cores + 1).astype(int))
    )
    try:
        waiting = [_workers().submit(_advance_in_worker, source, *share) for share in others]
        parts = [advance(copy, *mine)]
        parts += [each.result() or advance(copy, *share) for each, share in zip(waiting, others, strict=True)]
    except loky.BrokenProcessPool as error:
        raise ShieldError(f"{copy.who} crashed the process that ran it. Any checkpoint is kept.") from error
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def advance(copy: EnvCopy, states: Array, actions: Array, disturbances: Array, seeds: Array) -> tuple[Any, ...]:
    """The states after one step from each of `states`, and then the parts of the `Step`."""
    reached, results, ended = np.empty_like(states), [], False
    with blame(copy.who):
        for row, (state, action, disturbance) in enumerate(zip(states, actions, disturbances.tolist(), strict=True)):
            if ended or row % STEPS_BETWEEN_RESETS == 0:
                copy.reset()
            if row % _CHUNK == 0:
                copy.seed(int(seeds[row // _CHUNK]))
            copy.restore(state)
            results.append(result := copy.step(action, disturbance))
            reached[row], ended = copy.save(), result[2] or result[3]
        return reached, *stack(results)


@cache
def _cores() -> int:
    return min(loky.cpu_count(), _MOST_CORES)


def _workers() -> Any:
    return loky.get_reusable_executor(_cores() - 1, timeout=_IDLE_SECONDS, initializer=_follow, initargs=(os.getpid(),))


def _follow(parent: int) -> None:
    """Ctrl-C is the parent's to handle. If the parent is killed, a worker could wait on its pipe for good."""

    def leave_with_it() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=leave_with_it, daemon=True).start()


@lru_cache(maxsize=4)
def _worker_copy(source: Source) -> EnvCopy | None:
    """None if the code has been edited since the parent read it, or only the parent has registered the environment."""
    config = Config.model_validate_json(source.config)
    try:
        return EnvCopy(config, source.folder) if Source.of(config, source.folder).digests == source.digests else None
    except ShieldError:
        return None


def _advance_in_worker(source: Source, *share: Array) -> tuple[Any, ...] | None:
    copy = _worker_copy(source)
    return None if copy is None else advance(copy, *share)
