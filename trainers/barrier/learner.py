"""Getting a plant's barrier: exactly from its table, or by trials from a model or from episodes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from shield.arrays import Array
from shield.damage import DamageRule
from shield.manifest import BarrierClaim
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.sim.system import Step
from shield.trainers.barrier.cells import Cells
from shield.trainers.barrier.finished import FinishedBarrier
from shield.trainers.barrier.steering import steer
from shield.trainers.barrier.table import UNKNOWN, Barrier, solve, tries_needed
from shield.trainers.exploration import try_actions

if TYPE_CHECKING:
    from shield.trainers.logs.system import LogSystem

Source = Literal["table", "model", "episodes", "logs"]
_CHUNK = 2048
_MODEL_CHUNK = 2**17
_STEPS_PER_ROUND = 250_000


class BarrierLearner:
    """Trains in rounds while it `has_work`. Between rounds, `state` is all that is kept."""

    def __init__(self, plant: Plant, source: Source) -> None:
        self._plant, self._source, self._config = plant, source, plant.config.barrier
        self.cells = Cells(plant)
        self.barrier = Barrier(self.cells.count, self.cells.actions, self._config.budget)
        self._tries = tries_needed(self.barrier.need.size, self._config.rarest, self._config.risk)
        self._exact: dict[str, Array] | None = None
        self.finished = False

    def has_work(self, index: int) -> bool:
        return not self.finished and (self._source != "episodes" or index * _STEPS_PER_ROUND < self._config.max_steps)

    def train_round(self, index: int, rng: Rng) -> Iterator[float]:
        """Yields a guess at the share of all the work that is done."""
        if self._source == "table":
            self._exact, self.finished = self._read_table(), True
        elif self._source == "logs":
            self._read_logs(cast("LogSystem", self._plant.system))
        elif self._source == "model":
            yield from self._sample_model(rng)
        else:
            steps = 0
            for stint in steer(self._plant, self.cells, self.barrier, self._tries, rng):
                steps += stint
                yield self._share_done()
                if steps >= min(_STEPS_PER_ROUND, self._config.max_steps - index * _STEPS_PER_ROUND):
                    return
            self.finished = True

    def state(self) -> dict[str, Array]:
        return {**(self._exact or self.barrier.transitions()), "finished": np.array(self.finished)}

    def restore(self, state: dict[str, Array]) -> None:
        self.finished = bool(state["finished"])
        if self._source == "table":
            self._exact = state
        else:
            self.barrier.restore(state)

    def result(self) -> FinishedBarrier:
        config, shape, seen = self._config, self.barrier.need.shape, self.state()
        exact = self._source == "table"
        if exact:
            need = solve(*shape, seen["pair"], seen["reached"], seen["damage"], config.budget)
        else:
            need = self.barrier.earned(self._tries)
        damages, tries = (
            np.bincount(seen["pair"], counts, need.size).reshape(shape)
            for counts in (seen["count"] * seen["damage"], seen["count"])
        )
        claim = BarrierClaim(
            exact=exact,
            budget=config.budget,
            rarest=None if exact else config.rarest,
            risk=None if exact else config.risk,
            tries=None if exact else self._tries,
            grid=config.grid,
            pairs=need.size,
            pairs_allowed=int((need <= config.budget).sum()),
            pairs_unproven=0 if exact else int(((need > config.budget) & (self.barrier.need <= config.budget)).sum()),
            damage_rule=rule if isinstance(rule := self._plant.config.damage, DamageRule) else None,
            tiles=self._plant.system.tiles,
        )
        # An untried pair ranks behind the clean ones, and ahead of those that always damage.
        return FinishedBarrier(self.cells, need + (damages + 0.5) / (tries + 1) / 2, claim)

    def _share_done(self) -> float:
        done = np.where(self.barrier.need > self._config.budget, 1, np.minimum(self.barrier.tries / self._tries, 1))
        return float(done.mean())

    def _read_table(self) -> dict[str, Array]:
        plant, table = self._plant, self._plant.system.table
        assert table is not None
        reached, damage = [], []
        for start in range(0, len(table.pair), _CHUNK):
            rows = slice(start, start + _CHUNK)
            states, actions = np.divmod(table.pair[rows], self.cells.actions)
            never = np.zeros(len(states), dtype=bool)
            step = Step(table.reached[rows, None], table.reward[rows], table.terminated[rows], never)
            outcome = plant.judge(plant.region.low + states[:, None], plant.choices.numbers()[actions], step)
            reached.append(self.cells.reached(outcome))
            damage.append(outcome.damage)
        # As if each pair had been tried a million times, which ranks the pairs by their chance of damage.
        counts = 1e6 * table.probability
        return {
            "pair": table.pair,
            "reached": np.concatenate(reached),
            "damage": np.concatenate(damage),
            "count": counts,
        }

    def _read_logs(self, logs: "LogSystem") -> None:
        # Only a value has a threshold to set on held-out steps.
        steps = logs.training if self._plant.config.has_value() else logs.steps
        outcome = logs.outcomes(steps)
        pairs = self.cells.of(steps.observation) * self.cells.actions + self._plant.choices.index(steps.action)
        reached = np.where(steps.has_next | steps.terminated, self.cells.reached(outcome), UNKNOWN)
        self.barrier.observe(pairs, reached, outcome.damage)
        self.finished = True

    def _sample_model(self, rng: Rng) -> Iterator[float]:
        """Try each pair that is neither barred nor proven, up to a tenth of the tries that it needs."""
        barrier, cells = self.barrier, self.cells
        for _ in range(max(self._tries // 10, 1)):
            pairs = np.flatnonzero((barrier.need <= barrier.budget) & (barrier.tries < self._tries))
            if not len(pairs):
                self.finished = True
                return
            for part in np.array_split(pairs, 1 + len(pairs) // _MODEL_CHUNK):
                starts, actions = cells.sample(part // cells.actions, rng), part % cells.actions
                outcome = try_actions(self._plant, starts, self._plant.choices.numbers()[actions], rng)
                barrier.observe(part, cells.reached(outcome), outcome.damage)
            yield self._share_done()
