"""Q-learning and SARSA that keep to an environment's action mask.

Adding the barrier B to Q, as assured learning does, is the same as never choosing or backing up an action
with B = -∞. So behind `BarrierLearningWrapper` these are assured Q-learning and assured SARSA; behind
`ShieldWrapper` they run on the MDP that a finished barrier has trimmed; with no mask they are the plain ones.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.sim.seeds import Rng

_METHODS = ("q-learning", "sarsa")


@dataclass
class Agent:
    q: Array
    """[states, actions], by index."""
    first_state: int
    first_action: int
    episodes: list[tuple[int, float]] = field(default_factory=list)
    """The length and the return of each episode of training."""

    def allowed_q(self, observation: int, info: dict[str, Any]) -> Array:
        """Q + B at one state. An empty mask, as some environments give at an ending, bars nothing."""
        mask = np.asarray(info.get("action_mask", 1))
        return np.where(mask if mask.any() else 1, self.q[observation - self.first_state], -np.inf)

    def act(self, observation: int, info: dict[str, Any], epsilon: float = 0.0, rng: Rng | None = None) -> int:
        """The best allowed action. With `rng`, ties are broken at random, and so is a share `epsilon` of choices."""
        values = self.allowed_q(observation, info)
        if rng is None:
            return self.first_action + int(values.argmax())
        choices = np.flatnonzero(values > -np.inf if rng.random() < epsilon else values == values.max())
        return self.first_action + int(choices[rng.integers(len(choices))])


def learn(
    env: gymnasium.Env[Any, Any],
    episodes: int,
    method: Literal["q-learning", "sarsa"] = "q-learning",
    *,
    gamma: float = 0.95,
    step_size: float = 0.1,
    epsilon: float = 0.3,
    seed: int = 0,
) -> Agent:
    """Train on an environment whose episodes end. `epsilon` falls to 0 over the run, as SARSA needs."""
    states, actions = env.observation_space, env.action_space
    if method not in _METHODS:
        raise ShieldError(f"Unknown method '{method}'. {suggest(method, _METHODS)}")
    if not isinstance(states, Discrete) or not isinstance(actions, Discrete):
        raise ShieldError(f"These agents need Discrete observations and actions, not {states} and {actions}.")
    agent = Agent(np.zeros((states.n, actions.n)), int(states.start), int(actions.start))
    rng = np.random.default_rng(seed)
    for episode in range(episodes):
        exploring = epsilon * (1 - episode / episodes)
        observation, info = env.reset(seed=seed if episode == 0 else None)
        action, steps, total, over = agent.act(observation, info, exploring, rng), 0, 0.0, False
        while not over:
            pair = observation - agent.first_state, action - agent.first_action
            observation, reward, terminated, truncated, info = env.step(action)
            action, ahead = agent.act(observation, info, exploring, rng), agent.allowed_q(observation, info)
            onward = ahead[action - agent.first_action] if method == "sarsa" else ahead.max()
            agent.q[pair] += step_size * (float(reward) + gamma * onward * (not terminated) - agent.q[pair])
            steps, total, over = steps + 1, total + float(reward), terminated or truncated
        agent.episodes.append((steps, total))
    return agent
