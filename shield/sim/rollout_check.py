"""A shield that tries each action on the user's model before it lets it pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shield.arrays import Array
from shield.decision import Decision, Reason
from shield.errors import ShieldError
from shield.runtime import Observation, Shield
from shield.sim.builtin import BUILTIN_MARGINS
from shield.sim.config import Config
from shield.sim.constraints import Constraints
from shield.sim.region import Region
from shield.sim.user_code import call_batched

MAX_STEPS = 10_000
# As a share of the region. A hostile controller finds the path that only just holds, and rounding would then decide.
_CLEARANCE = 1e-4


class RolloutShield(Shield):
    """Made by `Shield.with_rollout`. The file's claim is not about this; `shield eval --rollout` measures it."""

    def __init__(
        self, guard: Shield, step: Callable[[Array, Array], Any], steps: int, margin: Callable[[Array], Any] | None
    ) -> None:
        super().__init__(guard.data, backend=guard.backend)
        manifest, config = self.manifest, Config.model_validate(self.manifest.config)
        if manifest.memory or manifest.barrier or manifest.noise or manifest.disturbances:
            raise ShieldError(
                "A rollout follows one exact path, so it cannot stand in for a file with a barrier, a hold, "
                "a delay, noise or disturbances."
            )
        if manifest.from_logs:
            raise ShieldError("A rollout would pass what the logs do not support. With a model, train on the model.")
        if not callable(step) or not (isinstance(steps, int) and 0 <= steps <= MAX_STEPS):
            raise ShieldError(f"Give the step function itself, and a number of steps from 0 to {MAX_STEPS:,}.")
        self._recipe = guard, step, steps, margin
        margin = margin or BUILTIN_MARGINS.get(config.margin or "")
        if margin is None and (config.margin or config.system.env or not config.constraints):
            raise ShieldError(
                "This plant can fail in ways that the file cannot state: by a margin function, or a termination. "
                "Pass margin=, a function of states [B, n] that is negative wherever it has failed."
            )
        self._step, self._steps, self._region = step, steps, Region(manifest.observations)
        self._constraints = Constraints(config, manifest.observations, len(manifest.observations.names), margin)
        self._clearance = _CLEARANCE * (self._region.high - self._region.low) * (not self._region.discrete)

    def filter(self, observation: Observation, action: ArrayLike, memory: ArrayLike | None = None) -> Decision:
        one = self.filter_batch(self.row(observation), self.action_row(action)[None], memory)
        applied = one.action.reshape(self._action_shape) if self._action_row else one.action.item()
        return Decision(applied, one.overridden.item(), one.value.item(), Reason(one.reason.item()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._recipe

    def _run(self, rows: Array, actions: Array, memory: Array | None) -> list[Array]:
        applied, value, reason = super()._run(rows, actions, None)
        judged = np.flatnonzero(reason < Reason.OUT_OF_DOMAIN)
        if len(judged):
            proposed = self._actions.admissible(actions[judged])[0].astype(applied.dtype)
            passes = self._recovers(rows[judged].astype(float), proposed)
            applied[judged] = self._files_fallback(rows[judged])
            applied[judged[passes]] = proposed[passes]
            reason[judged] = np.where(passes, Reason.PASSED, np.maximum(reason[judged], Reason.LOW_VALUE))
            # So that an action still passes exactly when its value reaches the threshold.
            least = np.nextafter(np.float32(self.threshold), np.array([np.inf, -np.inf], np.float32))
            value[judged] = np.where(passes, np.maximum(value[judged], least[0]), np.minimum(value[judged], least[1]))
        return [applied, value, reason]

    def _files_fallback(self, rows: Array) -> Array:
        invalid = self._actions.read(np.full((len(rows), *self._action_row), self._actions.invalid))
        return super()._run(rows, invalid, None)[0]

    def _recovers(self, states: Array, actions: Array) -> Array:
        """Whether the action, and then the fallback, lead within the constraints to a state that the file admits."""
        recovers, rows, hold = np.zeros(len(states), dtype=bool), np.arange(len(states)), self._constraints.hold
        for _ in range(self._steps + 1):
            states = self._next_states(states, actions)
            within = self._region.contains(states) & hold(states)
            rows, states = rows[within], states[within]
            if not len(rows):
                break
            actions = self._files_fallback(seen := states.astype(np.float32))
            recovers[rows] = admitted = super()._run(seen, actions, None)[2] == Reason.PASSED
            if admitted.all():
                break
            goes_on = ~admitted & hold(states + self._clearance) & hold(states - self._clearance)
            rows, states, actions = rows[goes_on], states[goes_on], actions[goes_on]
            if not len(rows):
                break
        return recovers

    def _next_states(self, states: Array, actions: Array) -> Array:
        exact = actions.astype(float) if self._actions.kind == "continuous" else actions
        reached = call_batched(self._step, "The rollout's step function", states, exact)
        if reached.shape != states.shape:
            raise ShieldError(f"The rollout's step function returned shape {reached.shape} for states {states.shape}.")
        return reached
