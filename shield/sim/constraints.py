"""The constraints of a config: limits by name, a margin function, or both."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.sim.builtin import BUILTIN_MARGINS, BUILTINS
from shield.sim.config import Config, KeyProblem
from shield.sim.region import wrap
from shield.sim.user_code import call_batched
from shield.spaces import Observations


def column_of(name: str, names: list[str], section: str) -> int:
    """By name, or else by index."""
    columns = {str(index): index for index in range(len(names))} | {n: i for i, n in enumerate(names)}
    if name not in columns:
        hint = f"Indices run from 0 to {len(names) - 1}." if name.lstrip("-").isdecimal() else suggest(name, names)
        raise ShieldError(f"{section}.{name}: No such observation. {hint}")
    return columns[name]


class Constraints:
    def __init__(
        self, config: Config, region: Observations, width: int, function: Callable[[Array], Any] | None
    ) -> None:
        """They speak of the first `width` values of an observation. `function` is the margin function."""
        names, self._width = region.names[:width], width
        self.low, self.high = np.full(len(region.names), -np.inf), np.full(len(region.names), np.inf)
        for name, (low, high) in config.constraints.items():
            column = column_of(name, names, "constraints")
            try:
                config.check_within_region("constraints", name, (low, high), (region.low[column], region.high[column]))
            except KeyProblem as problem:
                raise ShieldError(f"constraints.{name}: {problem}") from None
            self.low[column] = max(self.low[column], -np.inf if low is None else low)
            self.high[column] = min(self.high[column], np.inf if high is None else high)
        self.limited = np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))
        ranges = config.system.state
        self._periods = {
            column_of(name, names, "system.periodic"): ranges[name][1] - ranges[name][0]
            for name in config.system.periodic
        }
        given = config.margin
        if given in BUILTIN_MARGINS and len(names) != len(reads := BUILTINS[given].state):
            raise ShieldError(f"margin: {given} reads {len(reads)} values ({', '.join(reads)}), and not {len(names)}.")
        self.function = function
        self._who = f"The margin function {config.margin or ''}".strip()

    def columns(self, observations: Array) -> Array:
        """The observations as [n, B], with each limited angle on the turn nearest to its limits."""
        columns = np.array(observations.T, order="C")
        for column, period in self._periods.items():
            if column in self.limited:
                middle = (self.low[column] + self.high[column]) / 2
                with np.errstate(invalid="ignore"):
                    columns[column] = wrap(columns[column], middle - period / 2, period)
        return columns

    def function_margins(self, observations: Array) -> Array:
        """What the margin function returns, as [k, B]; k is 0 if there is none."""
        if self.function is None:
            return np.empty((0, len(observations)))
        margins = call_batched(self._margin_of, self._who, observations)
        if margins.ndim not in (1, 2) or len(margins) != len(observations) or 0 in margins.shape[1:]:
            raise ShieldError(
                f"{self._who} returned shape {margins.shape} for states of shape {observations.shape}. "
                "Return one number for each state, or one row with a column for each constraint."
            )
        return np.ascontiguousarray(np.atleast_2d(margins.T))

    def hold(self, observations: Array) -> Array:
        """Whether each observation meets every constraint. One that is not finite does not."""
        columns = self.columns(observations)
        within = np.isfinite(columns) & (columns >= self.low[:, None]) & (columns <= self.high[:, None])
        return np.logical_and.reduce(within) & np.logical_and.reduce(self.function_margins(observations) >= 0)

    def _margin_of(self, observations: Array) -> Array:
        assert self.function is not None
        margins = self.function(observations[:, : self._width])
        # False would count as a margin of 0, which is safe.
        if getattr(margins, "dtype", None) == np.bool_:
            raise ShieldError(f"{self._who} returned booleans. Return a distance: negative where unsafe.")
        return margins
