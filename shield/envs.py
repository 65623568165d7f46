"""Two grid worlds after the slides of Castellano, Min, Bazerque and Mallada (2021). The sizes are ours.

Importing this module registers them as shield/Corridor-v0 and shield/UnstableGrid-v0.
"""

from typing import Any

import gymnasium
import numpy as np

# As in FrozenLake: left, down, right, up.
_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
_REWARDS = {b"H": -1.0, b"G": 1.0}


class GridWorld(gymnasium.Env[int, int]):
    """Episodes begin on an S. Entering an H (reward -1) or a G (reward 1) ends them.

    With probability `slip`, the move is one of the four at random. `P` is the transition table.
    """

    def __init__(self, desc: list[str], slip: float = 0.0) -> None:
        self.desc = np.asarray(desc, dtype="c")
        self.observation_space = gymnasium.spaces.Discrete(self.desc.size)  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(len(_MOVES))  # type: ignore[assignment]
        self.P = {s: {a: self._outcomes(s, a, slip) for a in range(len(_MOVES))} for s in range(self.desc.size)}

    def _outcomes(self, state: int, action: int, slip: float) -> list[tuple[float, int, float, bool]]:
        outcomes, (rows, columns) = [], self.desc.shape
        row, column = divmod(state, columns)
        for index, (down, right) in enumerate(_MOVES):
            chance = slip / len(_MOVES) + (1 - slip) * (index == action)
            moved = min(max(row + down, 0), rows - 1) * columns + min(max(column + right, 0), columns - 1)
            reached = state if self.desc.flat[state] in _REWARDS else moved
            tile = self.desc.flat[reached]
            if chance > 0:
                outcomes.append((chance, reached, _REWARDS.get(tile, 0.0), tile in _REWARDS))
        return outcomes

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = int(self.np_random.choice(np.flatnonzero(self.desc == b"S")))
        return self.s, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self.P[self.s][int(action)]
        drawn = np.searchsorted(np.cumsum([outcome[0] for outcome in outcomes[:-1]]), self.np_random.random())
        _, self.s, reward, terminated = outcomes[drawn]
        return self.s, reward, terminated, False, {}


_CORRIDOR = ["H" * 15, "S" + "." * 13 + "G", "H" * 15]
_UNSTABLE = ["S" + "." * 14, *["." * 15] * 2, "...H.......H...", *["." * 15] * 4, ".......H.......", "." * 15]

gymnasium.register("shield/Corridor-v0", "shield.envs:GridWorld", kwargs={"desc": _CORRIDOR}, max_episode_steps=1000)
gymnasium.register(
    "shield/UnstableGrid-v0", "shield.envs:GridWorld", kwargs={"desc": _UNSTABLE, "slip": 0.2}, max_episode_steps=1000
)
