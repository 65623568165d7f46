"""Random MDPs, and a slow reference for their barriers."""

import gymnasium
import numpy as np


def random_table(seed):
    """P[s][a] lists (probability, next state, reward, terminated). A reward of -1 is damage."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(3, 10), rng.integers(2, 4)

    def outcomes():
        count = rng.integers(1, 4)
        chances = 0.05 + (1 - 0.05 * count) * rng.dirichlet(np.full(count, 0.4))
        return [(p, int(rng.integers(states)), -float(rng.random() < 0.15), bool(rng.random() < 0.08)) for p in chances]

    return {state: {action: outcomes() for action in range(actions)} for state in range(states)}


class Hidden(gymnasium.Env):
    """Follows a table that it does not show. Episodes time out, which is never damage."""

    def __init__(self, seed):
        self._table = random_table(seed)
        self.observation_space = gymnasium.spaces.Discrete(len(self._table))
        self.action_space = gymnasium.spaces.Discrete(len(self._table[0]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self._steps = 0
        return 0, {}

    def step(self, action):
        draw = self.np_random.random()
        for outcome in self._table[self._state][action]:
            draw -= outcome[0]
            if draw < 0:
                break
        _, self._state, reward, terminated = outcome
        self._steps += 1
        return self._state, reward, terminated, self._steps == 40, {}


def reference_need(table, is_damage=lambda reached, reward: reward < 0, budget=0):
    """The recurrence, swept from 0 until it stands still."""
    need = np.zeros((len(table), len(table[0])), dtype=int)
    while True:
        before = need.copy()
        for state, action in np.ndindex(need.shape):
            costs = [
                is_damage(reached, reward) + (0 if ends else before[reached].min())
                for chance, reached, reward, ends in table[state][action]
                if chance > 0
            ]
            need[state, action] = min(max(costs), budget + 1)
        if (need == before).all():
            return need


def reachable(table, allowed, start):
    found, frontier = {start}, [start]
    while frontier:
        state = frontier.pop()
        for action in np.flatnonzero(allowed[state]):
            new = {reached for _, reached, _, ends in table[state][action] if not ends} - found
            found |= new
            frontier += new
    return sorted(found)
