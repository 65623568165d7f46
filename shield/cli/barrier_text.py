"""A barrier in words, and as a map."""

import numpy as np

from shield.manifest import BarrierClaim
from shield.runtime import Shield

_ARROWS = {"left": "<", "down": "v", "right": ">", "up": "^"}
_MOST_ROWS, _MOST_CHARACTERS = 60, 200


def describe_barrier(barrier: BarrierClaim) -> str:
    promise = f"At most {barrier.budget} damages in an episode" if barrier.budget else "No damage"
    if barrier.exact:
        grounds = "The table is exact: it was solved from the plant's own P, which also stepped the episodes below."
    else:
        cells = ", with states spread evenly over each cell," if barrier.grid else ""
        grounds = (
            f"Each allowed pair had at least {barrier.tries:,} tries. If no outcome{cells} is rarer than "
            f"mu = {barrier.rarest:g}, one was missed with probability at most delta = {barrier.risk:g}."
        )
    unproven = f"; {barrier.pairs_unproven:,} more are barred for want of tries" if barrier.pairs_unproven else ""
    allows = f"It allows {barrier.pairs_allowed:,} of {barrier.pairs:,} pairs{unproven}."
    return f"{promise}, almost surely. {grounds} {allows}"


def draw_barrier(guard: Shield) -> str:
    """Each tile of a grid world, with the actions that pass there. Nothing for any other plant."""
    manifest = guard.manifest
    tiles = manifest.barrier.tiles if manifest.barrier else None
    if not tiles:
        return ""
    names, columns = manifest.actions.names, len(tiles[0])
    if len(tiles) > _MOST_ROWS or columns * (len(names) + 2) > _MOST_CHARACTERS:
        return f"\n\nThe map, {len(tiles)} by {columns}, is too large to draw."
    symbols = [_ARROWS.get(name.lower(), name[-1]) for name in names]
    states = manifest.observations.low[0] + np.arange(len(tiles) * columns)
    passes = guard.values(states, guard.initial_memory(len(states))) >= guard.threshold
    cells = np.array(["".join(row) for row in np.where(passes, symbols, "-")]).reshape(len(tiles), columns)
    lines = [" ".join(map("".join, zip(row, marks, strict=True))) for row, marks in zip(tiles, cells, strict=True)]
    legend = ", ".join(f"{symbol} {name}" for symbol, name in zip(symbols, names, strict=True))
    title = "Each tile, then the actions that pass there" + " with the whole budget" * bool(manifest.memory)
    return f"\n\n{title} ({legend}; - is barred):\n\n" + "\n".join(lines)
