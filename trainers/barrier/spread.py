"""The barrier's two inner loops. They follow links one at a time, so they are compiled.

The *need* of a pair is the least number of damages that it can be held to, almost surely:

    need(s, a) = max over outcomes (s', d) of  d + min over a' of need(s', a')

This is the least fixed point, capped at `never`. With `never` = 1, need 0 and 1 are B* = 0 and -∞.
"""

import numpy as np
from numba import njit

from shield.arrays import Array


@njit(cache=True, error_model="numpy")
def spread(
    need: Array, never: int, least: Array, inbound: Array, below: Array,
    pair: Array, reached: Array, damage: Array, link: Array, first: int, last: int,
) -> None:  # fmt: skip
    """Take in transitions [first, last), and raise `need` [S, A] and `least` [S + 2] to the fixed point.

    `inbound[s]` and `link` chain the transitions into s. A state rises at most `never` times,
    and each rise visits its chain once, so the work is linear in the number of transitions.
    `below` links a stack of the states that rose, as 2 + the next one down; it is all 0 between calls.
    """
    actions, flat = np.uint32(need.shape[1]), need.reshape(-1)
    top = -1
    for new in range(first, last):
        link[new], inbound[reached[new]] = inbound[reached[new]], new
        # The new transition alone, and then the whole chain of each state that rose.
        edge, ahead, whole_chain = new, least[reached[new]], False
        while edge >= 0:
            # Unsigned, which spares a test for negative indices.
            at = np.uint32(edge)
            implied, source = min(never, ahead + damage[at]), np.uint32(pair[at])
            if implied > 0 and implied > flat[source]:
                flat[source] = lowest = implied
                state = source // actions
                for other in range(actions):
                    lowest = min(lowest, flat[np.uint32(state * actions + other)])
                if lowest > least[state]:
                    least[state] = lowest
                    if not below[state]:
                        below[state], top = top + 2, np.int64(state)  # type: ignore[assignment]
            edge = link[at] if whole_chain else -1
            while edge < 0 <= top:
                edge, ahead, whole_chain = inbound[top], least[top], True
                below[top], top = 0, below[top] - 2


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
