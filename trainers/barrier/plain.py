"""The baseline: Algorithm 3 of Castellano, Min, Bazerque and Mallada's slides (2021), as they state it."""

import numpy as np

from shield.trainers.barrier.table import END


class PlainBarrier:
    """It remembers no transition, so each predecessor must be sampled again after its successor is barred."""

    def __init__(self, states: int, actions: int) -> None:
        self.need = np.zeros((states, actions), dtype=np.int8)
        """0 where B = 0, and 1 where B = -∞."""

    def observe(self, pair: int, reached: int, damage: bool) -> None:
        """B(s, a) <- B(s, a) + log(1 - d) + max over a' of B(s', a')"""
        if damage or (reached != END and self.need[reached].all()):
            self.need.flat[pair] = 1
