"""The part of the graph that depends on the kind of action: what each is worth, and which one is nearest."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from onnx import TensorProto

from shield.actions import Choices, MultiDiscreteActions
from shield.manifest import Manifest
from shield.sim.config import MAX_BUDGET
from shield.trainers.critic import Critic
from shield.trainers.graph_builder import GraphBuilder
from shield.trainers.logs.support import Support

if TYPE_CHECKING:
    from shield.trainers.actor_critic import ActorCritic
    from shield.trainers.barrier.finished import FinishedBarrier

# A nearest action is aimed this far above the least value, so that it passes if it is proposed.
_ROOM_FOR_ROUNDING = 1e-4


class Candidates(Protocol):
    """Names in the graph. Values are [B, 1] and actions [B, m], where a discrete action has one part."""

    valid: str
    """[B, m], and 1 for each part that is a proper one."""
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
        self,
        g: GraphBuilder,
        point: str,
        critic: Critic | None,
        barrier: "FinishedBarrier | Support | None",
        manifest: Manifest,
    ) -> None:
        assert isinstance(manifest.actions, Choices)
        self._g, self._space = g, manifest.actions
        self._numbers = self._space.numbers().reshape(self._space.count, -1)
        if critic is None:
            values = recovery = scores = g.constant(0)
        else:
            values, merits = critic.add_to(g, point)
            recovery, scores = values, g("Add", merits, g.step(values, manifest.threshold))
        if isinstance(barrier, Support):
            allowed, cell = barrier.add_to(g, point)
            values, closed = g("Where", allowed, values, g.constant(-np.inf)), barrier.add_closed(g, cell)
            # The fallback must act even where the logs are silent.
            scores = g("Where", allowed, scores, g("Sub", merits, closed))
        elif barrier is not None:
            allowed, rank = barrier.add_to(g, point, g.memory_column(manifest, "budget"))
            values = recovery = g("Where", allowed, values, g.constant(-np.inf))
            # The barrier's own order decides where there is no value, and where it allows nothing.
            scores = g("Neg", rank) if critic is None else g("Where", allowed, scores, g("Sub", g.constant(-1), rank))
        self._values, self._scores, self._score_range = values, scores, 4 if critic else 2 * MAX_BUDGET
        self.proposed, self.valid, self._index = self._read_action()
        choice = g("ArgMax", scores, axis=1)
        self.fallback = self._action_at(choice)
        self.value = g("GatherElements", values, self._index, axis=1)
        self.best = g("GatherElements", recovery, choice, axis=1)

    def nearest(self, least: str) -> str:
        g = self._g
        # One step closer outweighs any score, and passing outweighs any distance.
        apart = np.abs(self._numbers[:, None] - self._numbers).sum(axis=2)
        bonus = g("GatherND", g.constant(self._score_range * (1 + apart.max() - apart)), self._index)
        passing = g("Cast", g("GreaterOrEqual", self._values, least), to=TensorProto.FLOAT)
        return self._action_at(g("ArgMax", g("Add", self._scores, g("Mul", passing, bonus)), axis=1))

    def _read_action(self) -> tuple[str, str, str]:
        """Gather would read -1 as the last action, so the action is clipped, and then compared with what came in."""
        g, space, (first, last) = self._g, self._space, self._numbers[[0, -1]]
        if isinstance(space, MultiDiscreteActions):
            given, known = "action", g("Min", g("Max", "action", g.integers(first)), g.integers(last))
        else:
            given = g("Unsqueeze", "action", g.integers([1]))
            known = g("Clip", given, g.integers(first[0]), g.integers(last[0]))
        index = g("Sub", known, g.integers(first)) if first.any() else known
        if isinstance(space, MultiDiscreteActions):
            index = g("ReduceSum", g("Mul", index, g.integers(space.strides())), g.integers([1]))
        return known, g("Cast", g("Equal", known, given), to=TensorProto.FLOAT), index

    def _action_at(self, index: str) -> str:
        g = self._g
        return index if self._numbers[0].tolist() == [0] else g("GatherND", g.integers(self._numbers), index)


class ContinuousCandidates:
    def __init__(self, g: GraphBuilder, point: str, networks: "ActorCritic", support: "Support | None") -> None:
        self._g, self._space = g, networks.space
        centre, half = map(g.constant, self._space.scale())
        self.fallback = self._clipped(g("Add", g("Mul", networks.add_fallback(g, point), half), centre))
        finite = g("Less", g("Abs", "action"), g.constant(np.inf))
        self.valid, self.proposed = g("Cast", finite, to=TensorProto.FLOAT), self._clipped("action")
        self._end = self.proposed
        if support is not None:
            supported, cell = support.add_to(g, point)
            low, high = (g("Gather", g.constant(side), cell) for side in support.action_bounds)
            own, nearest = (g("Min", g("Max", each, low), high) for each in (self.fallback, self.proposed))
            self.fallback, self._end = (g("Where", supported, each, self.fallback) for each in (own, nearest))
        both, (centres, halves) = g("Concat", self.fallback, self._end, axis=1), np.tile(self._space.scale(), 2)
        ends = g("Div", g("Sub", both, g.constant(centres)), g.constant(halves))
        # At the fallback, halfway, and at the proposal. NaN spoils all three, but such a row is never judged.
        self._heights, self._surfaces = (
            networks.add_heights(g, point, ends, np.linspace([1, 0], [0, 1], 3)),
            networks.count,
        )
        values = g("ReduceMin", self._heights, g.integers([2]), keepdims=0)
        self.best, own = (g("Gather", values, g.integers([end]), axis=1) for end in (0, 2))
        # The value was learned as what the fallback achieves, so a higher one has not been earned.
        self.value = g("Min", own, self.best)
        if support is not None:
            moved = g("ReduceL1", g("Sub", self._end, self.proposed), g.integers([1]))
            allowed = g("And", supported, g("Equal", moved, g.constant(0)))
            self.value = g("Where", allowed, self.value, g.constant(-np.inf))

    def nearest(self, least: str) -> str:
        """A share t of the way from the fallback, each surface is c + b t + a t² above the aim. The first root wins."""
        g = self._g
        aim = g("Add", least, g.constant(_ROOM_FOR_ROUNDING))
        above = g("Sub", g("Reshape", self._heights, g.integers([-1, 3 * self._surfaces])), aim)
        # From the heights at t = 0, 1/2 and 1.
        twice_c, minus_b, twice_a = (
            g("MatMul", above, g.constant(np.kron(row, np.eye(self._surfaces)).T))
            for row in ([2, 0, 0], [3, -4, 1], [4, -8, 4])
        )
        # This form of the root, 2 c / (-b + √(b² - 4 a c)), holds for a plane too.
        divisor = g("Add", minus_b, g("Sqrt", g("Sub", g("Mul", minus_b, minus_b), g("Mul", twice_a, twice_c))))
        # With no root ahead, the divisor is NaN or negative. The sign of c then says all or nothing.
        tiny = g.constant(1e-12)
        roots = g("Div", twice_c, g("Where", g("Greater", divisor, tiny), divisor, tiny))
        share = g("Clip", g("ReduceMin", roots, g.integers([1])), g.constant(0), g.constant(1))
        return self._clipped(g("Add", self.fallback, g("Mul", share, g("Sub", self._end, self.fallback))))

    def _clipped(self, action: str) -> str:
        g = self._g
        return g("Min", g("Max", action, g.constant(self._space.low)), g.constant(self._space.high))
