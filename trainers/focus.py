"""How closely a learner looks at the edge of the safe set, where its errors decide."""

import numpy as np

from shield.arrays import Array

USUAL_ERROR = 0.02
_WIDEST = 0.1
# Narrower than this, so little weight is left for the rest that the fallback decays.
_NARROWEST = 0.008
_NARROWS_BELOW = 0.013
_LEAST_ERROR, _MOST_ERROR = 0.0024, 0.2
_LEAST_SHARE = 0.4
_PACE = 0.05
_LEAST_NEAR = 32


class Focus:
    """It closes in as the errors at the edge shrink, and draws back if they grow."""

    def __init__(self, error: float = USUAL_ERROR) -> None:
        self.error = error
        """Three quarters of the recent errors at the edge are below this."""

    @property
    def share(self) -> float:
        """Of the widest focus."""
        return min(max((self.error / _NARROWS_BELOW) ** 1.5, _NARROWEST / _WIDEST), 1.0)

    @property
    def width(self) -> float:
        return _WIDEST * self.share

    @property
    def threshold(self) -> float:
        """That of the shield that runs in training: about where calibration ends up."""
        return self.width / 2

    def importance(self, *values: Array, spread: float = 0.0) -> Array:
        """[B]: 1 if any of the values [B, k] is at the threshold, and less further off.

        The threshold may turn out up to `spread` higher than in training.
        """
        nearest = abs(np.concatenate(values, axis=1) - (self.threshold + spread / 2)).min(axis=1)
        away = np.maximum(nearest - spread / 2, 0)
        # However narrow the focus, the fallback should still do its best far from the edge.
        return np.maximum(self.width / (self.width + away), _LEAST_SHARE * _WIDEST / (_WIDEST + away))

    def follow(self, values: Array, targets: Array) -> None:
        errors = np.abs(values - targets)[np.abs(targets - self.threshold) < self.width]
        seen = np.quantile(errors, 0.75) if len(errors) >= _LEAST_NEAR else USUAL_ERROR
        self.error *= float(np.clip(seen, _LEAST_ERROR, _MOST_ERROR) / self.error) ** _PACE


WIDE = Focus()
"""For learners that keep one focus throughout."""
