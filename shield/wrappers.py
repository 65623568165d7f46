"""Gymnasium wrappers that put a shield between an agent and its environment."""

import math
import os
from typing import Any, SupportsFloat

import numpy as np

from shield.actions import DiscreteActions
from shield.arrays import Array
from shield.damage import StepJudge, judge_steps, spend
from shield.decision import Decision, Decisions
from shield.errors import ShieldError, missing_extra
from shield.runtime import Shield
from shield.spaces import concatenate_parts

try:
    import gymnasium
    from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(str(missing_extra(error.name, "sim")), name=error.name) from None

from shield.environments import AnyEnv, check_fit, with_own_mask

Info = dict[str, Any]
Guard = Shield | str | os.PathLike[str]


class _Shielding:
    """What the single and the vector wrapper share."""

    def _attach(
        self, env: AnyEnv, guard: Guard, override_penalty: float, check_bounds: bool, damage: StepJudge | None
    ) -> None:
        if not 0 <= override_penalty < math.inf:
            raise ShieldError(
                f"override_penalty is subtracted from the reward, so give 0 or more, not {override_penalty}."
            )
        if damage is not None and not callable(damage):
            raise ShieldError(f"Give `damage` as the function itself, not {damage!r}.")
        self.guard = guard if isinstance(guard, Shield) else Shield.load(guard)
        self.override_penalty = override_penalty
        manifest = self.guard.manifest
        check_fit(manifest, env, check_bounds)
        self._damage = damage or (manifest.barrier.damage_rule if manifest.barrier else None)
        self._actions = actions = manifest.actions
        # Gymnasium's masks cannot describe other actions.
        self._numbers = actions.numbers() if isinstance(actions, DiscreteActions) else None
        self._rows: Array | None = None
        self._count = env.num_envs if isinstance(env, VectorEnv) else 1
        # A budget is used only if damage can be counted.
        self._memory = self.guard.initial_memory(self._count, budget=self._damage is not None)

    def _clear_memory(self, chosen: Array | bool) -> None:
        if self._memory is not None:
            self._memory[chosen] = self.guard.initial_memory(budget=self._damage is not None)

    def _count_damage(self, applied: Array, rewards: Any, reached: Array, terminated: Any) -> Array:
        """Whether each step did damage, which is taken from its budget."""
        assert self._damage is not None
        discrete = self.guard.manifest.observations.kind == "discrete"
        step = self._observed(), applied, rewards, reached, terminated
        damage = judge_steps(self._damage, "The damage function", discrete, *step)
        if self.guard.has_budget:
            self._memory = spend(self._memory, damage)
        return damage

    def _flat(self, observations: Any, batch: bool) -> Array:
        """Always a copy, because the agent may change what it is handed."""
        if parts := self.guard.manifest.observations.parts:
            observations = concatenate_parts(observations, parts, np.float64, batch)
        return np.array(observations).reshape(self._count if batch else 1, -1)

    def _observe(self, rows: Array, info: Info) -> Array | None:
        """Keep the observations for the next decision, and return their int8 action masks, if there can be any."""
        self._rows = rows
        if self._numbers is None:
            return None
        self._options = options = self.guard.filter_every_action(rows, self._memory)
        # The actions that pass or, where none does, the replacement. So no mask is empty.
        self._masks = with_own_mask(options.action.reshape(self._count, -1) == self._numbers, info)
        return self._masks.astype(np.int8)

    def _observed(self) -> Array:
        if self._rows is None:
            raise gymnasium.error.ResetNeeded("Call reset() first: the shield needs an observation.")
        return self._rows


def _report(proposed: Any, decision: Decision | Decisions) -> Info:
    return {
        "proposed_action": proposed,
        "applied_action": decision.action,
        "overridden": decision.overridden,
        "safety_value": decision.value,
        "reason": decision.reason,
    }


class ShieldWrapper(_Shielding, gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Filters each action. `override_penalty` is subtracted from the reward of an overridden step.

    `damage` is the config's damage function. Without it, or a rule in the file, a damage budget is not used.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        guard: Guard,
        override_penalty: float = 0.0,
        check_bounds: bool = True,
        damage: StepJudge | None = None,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, guard=guard, override_penalty=override_penalty, check_bounds=check_bounds, damage=damage
        )
        gymnasium.Wrapper.__init__(self, env)
        self._attach(env, guard, override_penalty, check_bounds, damage)
        self._places = {} if self._numbers is None else {number: at for at, number in enumerate(self._numbers.tolist())}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._clear_memory(True)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        proposed = self._actions.read(action)
        proposed = proposed.copy() if proposed.ndim else proposed.item()
        decision = self._decide(proposed)
        applied = decision.action.astype(self.action_space.dtype) if self._actions.row else decision.action
        observation, reward, terminated, truncated, info = self.env.step(applied)
        report = _report(proposed, decision) | {"applied_action": applied, "reason": int(decision.reason)}
        self._memory = None if decision.memory is None else decision.memory[None]
        if self._damage is not None:
            step = np.reshape(decision.action, (1, *self._actions.row)), [reward], self._flat(observation, batch=False)
            report["damage"] = self._count_damage(*step, [terminated]).item()
        if self.override_penalty and decision.overridden:
            reward = float(reward) - self.override_penalty
        return observation, reward, terminated, truncated, self._with_mask(observation, info) | report

    def _decide(self, proposed: Any) -> Decision:
        """Each discrete action was judged for the mask, so the graph runs again only for an impossible one."""
        rows = self._observed()
        if type(proposed) is int and (at := self._places.get(proposed)) is not None:
            action, _, value, reason, memory = self._options
            code, kept = reason.item(at), None if memory is None else memory[at]
            return Decision(action.item(at), code != 0, value.item(at), code, kept)
        return self.guard.filter(rows[0], proposed, None if self._memory is None else self._memory[0])

    def action_masks(self) -> Array:
        """The current mask as booleans, under the name that maskable agents call."""
        if self._numbers is None:
            raise ShieldError("Only Discrete actions have a mask. Other actions are filtered all the same.")
        self._observed()
        return self._masks[0].copy()

    def _with_mask(self, observation: Any, info: Info) -> Info:
        masks = self._observe(self._flat(observation, batch=False), info)
        return {**info} if masks is None else {**info, "action_mask": masks[0]}


class VectorShieldWrapper(_Shielding, VectorWrapper[Any, Any, Any, Any, Any]):
    """`ShieldWrapper` for a vector environment, in any autoreset mode, with one batch for each step."""

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        guard: Guard,
        override_penalty: float = 0.0,
        check_bounds: bool = True,
        damage: StepJudge | None = None,
    ) -> None:
        VectorWrapper.__init__(self, env)
        self._attach(env, guard, override_penalty, check_bounds, damage)
        # Environments of one class may share their metadata, so the instance's own word comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._resets_on_next_step = AutoresetMode(mode or AutoresetMode.NEXT_STEP) is AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(self.num_envs, dtype=bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        # Read first: the environment takes the mask out of the options.
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        observations, info = self.env.reset(seed=seed, options=options)
        if not isinstance(info, dict):
            raise ShieldError("VectorShieldWrapper needs `info` as a dict. Put DictInfoToList outside it.")
        self._resetting = self._resetting & ~chosen
        self._clear_memory(chosen)
        return observations, self._with_masks(observations, info)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Info]:
        proposed = self._actions.read(actions)
        decisions = self._decide(proposed)
        observations, rewards, terminated, truncated, info = self.env.step(self._for_env(decisions, self.action_space))
        report = _report(proposed, decisions)
        self._memory = decisions.memory
        if self._damage is not None:
            report["damage"] = self._count_damage(
                decisions.action, rewards, self._reached(observations, info), terminated
            )
        # An environment that is being reset ignores its action, so nothing was decided there.
        acted = ~self._resetting
        self._clear_memory(self._resetting | info.get("_final_obs", False))
        self._resetting = (terminated | truncated) & self._resets_on_next_step
        if self.override_penalty:
            rewards = rewards - self.override_penalty * (decisions.overridden & acted)
        info = {**info, **_for_some(report, acted)}
        if "final_info" in info:
            info["final_info"] = {**info["final_info"], **_for_some(report, info["_final_info"])}
        return observations, rewards, terminated, truncated, self._with_masks(observations, info)

    def _decide(self, proposed: Array) -> Decisions:
        """As the single wrapper's."""
        rows = self._observed()
        if self._numbers is not None and proposed.shape == (self._count,):
            chosen = np.flatnonzero(proposed[:, None] == self._numbers)
            if len(chosen) == self._count:
                action, overridden, value, reason, memory = self._options
                kept = None if memory is None else memory[chosen]
                return Decisions(action[chosen], overridden[chosen], value[chosen], reason[chosen], kept)
        return self.guard.filter_batch(rows, proposed, self._memory)

    def _for_env(self, decisions: Decisions, space: gymnasium.Space[Any]) -> Array:
        """A copy in the environment's own shape and type."""
        return decisions.action.reshape(self._count, *self._actions.shape).astype(space.dtype)

    def _reached(self, observations: Any, info: Info) -> Array:
        rows = self._flat(observations, batch=True)
        for row in np.flatnonzero(info.get("_final_obs", False)):
            rows[row] = self._flat(info["final_obs"][row], batch=False)
        return rows

    def _with_masks(self, observations: Any, info: Info) -> Info:
        masks = self._observe(self._flat(observations, batch=True), info)
        if masks is None:
            return info
        return {**info, "action_mask": masks, "_action_mask": np.ones(self.num_envs, dtype=bool)}


def _for_some(report: Info, present: Array) -> Info:
    """Gymnasium's form for vector info: zero where an entry is absent, and `_key` to say where it is not."""
    info: Info = {}
    for key, values in report.items():
        info[key] = np.where(present, values.T, values.dtype.type(0)).T
        info[f"_{key}"] = present.copy()
    return info
