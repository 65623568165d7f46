"""Learning a barrier from ordinary episodes, by steering towards the pairs that still need tries."""

from collections.abc import Iterator

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Ending, Episodes, Plant
from shield.sim.seeds import Rng
from shield.trainers.barrier.cells import Cells
from shield.trainers.barrier.table import Barrier

_EPISODES = 32
_DISCOUNT = 0.99
# An episode is given up when a new one is this much nearer to the work.
_PATIENCE = _DISCOUNT**10
# Resets for each start seen, before taking it that there are no others.
_RESETS_PER_START = 20


def steer(plant: Plant, cells: Cells, barrier: Barrier, tries: int, rng: Rng) -> Iterator[int]:
    """Run until safe play can reach no pair with too few tries. Yields the number of steps in each stint."""
    episodes, rows = Episodes(plant, _EPISODES, rng), np.arange(_EPISODES)
    starts = np.bincount(cells.of(episodes.observations), minlength=cells.count)
    while True:
        appeal = _appeal(barrier, tries)
        from_start = appeal.max(axis=1) @ starts / starts.sum()
        if from_start == 0 and starts.sum() >= max(tries, _RESETS_PER_START * np.count_nonzero(starts)):
            return
        # Planning takes longer on a larger table, so it is done less often.
        stint = 8 + len(barrier.transitions()["pair"]) // 100
        for _ in range(stint):
            here = cells.of(episodes.observations)
            # Tries are counted as they happen, and the rest of the plan keeps until the next.
            wanted = np.where(barrier.tries[here] < tries, 1.0, np.minimum(appeal[here], _DISCOUNT))
            options = (wanted + 1e-300) * (barrier.need[here] <= barrier.budget)
            actions = (options * rng.uniform(1, 1.001, options.shape)).argmax(axis=1)
            inside = plant.region.contains(episodes.observations)
            outcome = episodes.step(rows, plant.choices.numbers()[actions])
            reached = cells.reached(outcome)
            barrier.observe((here * cells.actions + actions)[inside], reached[inside], outcome.damage[inside])
            idle = appeal[reached.clip(0)].max(axis=1) <= _PATIENCE * from_start
            if (over := np.flatnonzero(idle | (outcome.ending != Ending.NONE))).size:
                episodes.restart(over)
                np.add.at(starts, cells.of(episodes.observations[over]), 1)
        yield stint * _EPISODES


def _appeal(barrier: Barrier, tries: int) -> Array:
    """[states, actions]: the discounted chance of coming, by pairs not yet barred, to one that needs tries."""
    seen, open_pairs = barrier.transitions(), barrier.need <= barrier.budget
    needy = open_pairs & (barrier.tries < tries)
    onward = (open_pairs & ~needy).ravel()[seen["pair"]] & (seen["reached"] >= 0)
    pair, reached = seen["pair"][onward], seen["reached"][onward]
    chance = _DISCOUNT * seen["count"][onward] / barrier.tries.ravel()[pair]
    appeal = needy.astype(float)
    while True:
        before = appeal
        appeal = needy + np.bincount(pair, chance * before.max(axis=1)[reached], needy.size).reshape(needy.shape)
        if (appeal <= 1.01 * before + 1e-300).all():
            return appeal
