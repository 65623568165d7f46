"""The part of the graph that depends on the kind of action: what each is worth, and which one is nearest."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from shield.actions import Choices, DiscreteActions, MultiDiscreteActions
from shield.manifest import Manifest
from shield.trainers.critic import PASSING_BONUS, Critic
from shield.trainers.graph_builder import GraphBuilder

if TYPE_CHECKING:
    from shield.trainers.actor_critic import ActorCritic
    from shield.trainers.barrier.finished import FinishedBarrier

# A nearest action is aimed this far above the least value, so that it passes if it is proposed.
_ROOM_FOR_ROUNDING = 1e-4


class Candidates(Protocol):
    """Names in the graph. Values and flags are [B], and actions are shaped as the file's."""

    valid: str
    proposed: str
    """Within the bounds."""
    value: str
    fallback: str
    best: str
    """The fallback's value."""

    def nearest(self, least: str) -> str:
        """The action closest to the proposed one whose value is at least `least`; if none is, the fallback."""


class ListedCandidates:
    def __init__(
        self, g: GraphBuilder, point: str, critic: Critic | None, barrier: "FinishedBarrier | None", manifest: Manifest
    ) -> None:
        assert isinstance(manifest.actions, Choices)
        self._g, self._space, self._column = g, manifest.actions, g.integers([1])
        if critic is None:
            values = scores = g.constant(0)
        else:
            values, scores = critic.add_to(g, point)
            passing = g("GreaterOrEqual", values, g.constant(manifest.threshold))
            scores = g("Add", scores, g("Where", passing, g.constant(PASSING_BONUS), g.constant(0)))
        if barrier is not None:
            allowed, rank = barrier.add_to(g, point, g.memory_column(manifest, "budget"))
            values = g("Where", allowed, values, g.constant(-np.inf))
            # The barrier's own order decides where there is no value, and where it allows nothing.
            barred = g("Sub", g.constant(-PASSING_BONUS), rank)
            scores = g("Neg", rank) if critic is None else g("Where", allowed, scores, barred)
        self._values, self._scores = values, scores
        self._index, self.valid = self._read_action()
        choice = g("ArgMax", scores, axis=1, keepdims=0)
        self.proposed, self.fallback = "action", self._action_at(choice)
        self.value, self.best = self._value_at(self._index), self._value_at(choice)

    def nearest(self, least: str) -> str:
        g, numbers = self._g, self._space.numbers().reshape(self._space.count, -1)
        # One step closer outweighs any score, and passing outweighs any distance.
        apart = np.abs(numbers[:, None] - numbers).sum(axis=2)
        bonus = g("Gather", g.constant(4 * PASSING_BONUS * (1 + apart.max() - apart)), self._index)
        passing = g("GreaterOrEqual", self._values, g("Unsqueeze", least, self._column))
        scores = g("Add", self._scores, g("Where", passing, bonus, g.constant(0)))
        return self._action_at(g("ArgMax", scores, axis=1, keepdims=0))

    def _read_action(self) -> tuple[str, str]:
        """Gather would read -1 as the last action, so the action is clipped, and then compared with what came in."""
        g, space = self._g, self._space
        first, last = (g.integers(space.numbers()[end]) for end in (0, -1))
        if isinstance(space, DiscreteActions):
            known = g("Clip", "action", first, last)
            return g("Sub", known, first) if space.start else known, g("Equal", known, "action")
        assert isinstance(space, MultiDiscreteActions)
        known = g("Min", g("Max", "action", first), last)
        wrong = g("Where", g("Equal", known, "action"), g.constant(0), g.constant(1))
        valid = g("Equal", g("ReduceSum", wrong, self._column, keepdims=0), g.constant(0))
        places = g("Mul", g("Sub", known, first), g.integers(space.strides()))
        return g("ReduceSum", places, self._column, keepdims=0), valid

    def _action_at(self, index: str) -> str:
        g, numbers = self._g, self._space.numbers()
        return index if numbers.ndim == 1 and numbers[0] == 0 else g("Gather", g.integers(numbers), index)

    def _value_at(self, index: str) -> str:
        return self._g("GatherND", self._values, self._g("Unsqueeze", index, self._column), batch_dims=1)


class ContinuousCandidates:
    def __init__(self, g: GraphBuilder, point: str, networks: "ActorCritic") -> None:
        self._g, self._space = g, networks.space
        centre, half = map(g.constant, self._space.scale())
        self.fallback = self._clipped(g("Add", g("Mul", networks.add_fallback(g, point), half), centre))
        # Only a finite number less itself is 0.
        zero = g("MatMul", g("Sub", "action", "action"), g.constant(np.ones(self._space.row)))
        self.valid, self.proposed = g("Equal", zero, g.constant(0)), self._clipped("action")
        both = g("Concat", self.fallback, self.proposed, axis=1)
        ends = g("Div", g("Sub", g("Reshape", both, g.integers([-1, 2, *self._space.row])), centre), half)
        # At the fallback, halfway, and at the proposal. NaN spoils all three, but such a row is never judged.
        self._heights = networks.add_heights(g, point, g("MatMul", g.constant(np.linspace([1, 0], [0, 1], 3)), ends))
        values = g("ReduceMin", self._heights, g.integers([2]), keepdims=0)
        self.best, own = (g("Gather", values, g.integers(end), axis=1) for end in (0, 2))
        # The value was learned as what the fallback achieves, so a higher one has not been earned.
        self.value = g("Min", own, self.best)

    def nearest(self, least: str) -> str:
        """A share t of the way from the fallback, each surface is c + b t + a t² above the aim. The first root wins."""
        g = self._g
        aim = g("Unsqueeze", g("Add", least, g.constant(_ROOM_FOR_ROUNDING)), g.integers([1, 2]))
        above = g("Sub", self._heights, aim)
        # From the heights at t = 0, 1/2 and 1.
        twice_c, minus_b, twice_a = (g("MatMul", g.constant(row), above) for row in ([2, 0, 0], [3, -4, 1], [4, -8, 4]))
        # This form of the root, 2 c / (-b + √(b² - 4 a c)), holds for a plane too.
        divisor = g("Add", minus_b, g("Sqrt", g("Sub", g("Mul", minus_b, minus_b), g("Mul", twice_a, twice_c))))
        # With no root ahead, the divisor is NaN or negative. The sign of c then says all or nothing.
        tiny = g.constant(1e-12)
        roots = g("Div", twice_c, g("Where", g("Greater", divisor, tiny), divisor, tiny))
        share = g("Clip", g("ReduceMin", roots, g.integers([1])), g.constant(0), g.constant(1))
        return self._clipped(g("Add", self.fallback, g("Mul", share, g("Sub", self.proposed, self.fallback))))

    def _clipped(self, action: str) -> str:
        g = self._g
        return g("Min", g("Max", action, g.constant(self._space.low)), g.constant(self._space.high))
