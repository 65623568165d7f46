"""The barrier's two inner loops. They follow links one at a time, so they are compiled.

The *need* of a pair is the least number of damages that it can be held to, almost surely:

    need(s, a) = max over outcomes (s', d) of  d + min over a' of need(s', a')

This is the least fixed point, capped at `never`. With `never` = 1, need 0 and 1 are B* = 0 and -∞.
"""

import numpy as np
from numba import njit

from shield.arrays import Array


@njit(cache=True)
def spread(
    need: Array, least: Array, never: int, pair: Array, reached: Array, damage: Array, inbound: Array, link: Array,
    first: int, last: int,
) -> None:  # fmt: skip
    """Take in transitions [first, last), and raise `need` [S, A] and `least` [S + 2] to the fixed point.

    `inbound[s]` and `link` chain the transitions into s. A state rises at most `never` times,
    and each rise visits its chain once, so the work is linear in the number of transitions.
    """
    actions = need.shape[1]
    risen = [np.int64(0)][:0]
    for new in range(first, last):
        link[new] = inbound[reached[new]]
        inbound[reached[new]] = new
        # The new transition alone, and then the whole chain of each state that rose.
        edge, whole_chain = new, False
        while True:
            implied = min(never, least[reached[edge]] + damage[edge])
            if implied > 0:
                state, action = divmod(pair[edge], actions)
                if implied > need[state, action]:
                    need[state, action] = lowest = implied
                    for other in range(actions):
                        lowest = min(lowest, need[state, other])
                    if lowest > least[state]:
                        least[state] = lowest
                        risen.append(state)
            edge = link[edge] if whole_chain else -1
            while edge < 0 and risen:
                edge, whole_chain = inbound[risen.pop()], True
            if edge < 0:
                break


@njit(cache=True)
def merge(
    pair: Array, reached: Array, damage: Array, count: Array, outbound: Array, link: Array, size: int,
    new_pair: Array, new_reached: Array, new_damage: Array,
) -> int:  # fmt: skip
    """Count the new transitions, append those not seen before to the `size` so far, and return the new size."""
    for new in range(len(new_pair)):
        edge = outbound[new_pair[new]]
        while edge >= 0 and (reached[edge] != new_reached[new] or damage[edge] != new_damage[new]):
            edge = link[edge]
        if edge < 0:
            edge, size = size, size + 1
            pair[edge], reached[edge], damage[edge] = new_pair[new], new_reached[new], new_damage[new]
            count[edge], link[edge] = 0, outbound[new_pair[new]]
            outbound[new_pair[new]] = edge
        count[edge] += 1
    return size
