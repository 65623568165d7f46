"""The signal that says "that step did damage"."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from pydantic import StrictBool, model_validator

from shield.arrays import Array
from shield.errors import ShieldError
from shield.spaces import Record

StepJudge = Callable[[Array, Array, Array, Array, Array], Any]
"""Batched (observation [B, n], action, reward, next observation [B, n], terminated) -> one boolean a row."""


class DamageRule(Record):
    """Damage told from the reward. Being data, it can travel in a shield file, as a function cannot."""

    reward_at_most: float | None = None
    terminated: StrictBool = False
    """Only steps that terminate count."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.reward_at_most is None and not self.terminated:
            raise ValueError("Give reward_at_most, terminated: true, or both.")
        return self

    def __call__(self, observation: Array, action: Array, reward: Array, reached: Array, terminated: Array) -> Array:
        # Asked this way round, a NaN reward counts as damage.
        unharmed = reward > (np.inf if self.reward_at_most is None else self.reward_at_most)
        return ~unharmed & (terminated | (not self.terminated))


def judge_steps(judge: StepJudge, who: str, discrete: bool, *step: Any) -> Array:
    """Call `judge` on copies of a batch of steps, and check its answer. Numbered states go in as integers."""
    count, kind = len(step[1]), np.int64 if discrete else np.float64
    before, actions, rewards, reached, terminated = map(np.array, step, (kind, None, np.float64, kind, bool))
    answer = np.asarray(judge(before.reshape(count, -1), actions, rewards, reached.reshape(count, -1), terminated))
    if answer.shape not in ((count,), (count, 1)):
        raise ShieldError(
            f"{who} returned shape {answer.shape} for {count} steps. Return one boolean for each. "
            f"Observations come as [{count}, n], even for a numbered state: use observation[:, 0]."
        )
    if answer.dtype.kind not in "biuf" or not ((answer == 0) | (answer == 1)).all():
        raise ShieldError(f"{who} must return booleans, but returned {answer.dtype} values such as {answer.flat[-1]}.")
    return answer.ravel() == 1


def spend(memory: Array | None, damage: Any) -> Array | None:
    """Memory [..., k] after damage [...] is taken from the budget, which is its first column."""
    if memory is None:
        return None
    after = memory.copy()
    after[..., 0] -= damage
    return after
