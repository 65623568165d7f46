"""Pictures of the set in which a shield lets actions pass."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from shield.arrays import Array
from shield.report.drawing import LIMIT, Values
from shield.runtime import Shield
from shield.sim.region import Region

_KINDS = {"no action passes": "#eeeeee", "some actions pass": "#f6c98a", "every action passes": "#9cc3e6"}
_PIXELS, _SAMPLES, _MOST_CORNERS, _STATES_IN_A_ROW = 160, 4000, 16, 32


def draw_slices(guard: Shield, ordinary: Array | None) -> tuple[Figure, str]:
    """The picture, and where the values that it does not show are held. `ordinary` are usual observations."""
    values, seen = Values(guard.manifest), guard.manifest.observations
    pairs = [values.shown[at : at + 2] for at in range(0, len(values.shown), 2)]
    pairs = [pair if len(pair) == 2 or len(seen.names) == 1 else [values.shown[-2], *pair] for pair in pairs]
    figure = Figure(figsize=(4.6 * len(pairs) + 1, 3.9), layout="constrained")
    panels, anchor = figure.subplots(1, len(pairs), squeeze=False)[0], _anchor(guard, ordinary)
    for axes, pair in zip(panels, pairs, strict=True):
        if seen.kind == "discrete":
            _draw_states(axes, guard)
        else:
            _draw_plane(axes, guard, values, anchor, pair)
    keys: list[Patch | Line2D] = [Patch(color=colour, label=label) for label, colour in _KINDS.items()]
    keys += [Line2D([], [], color=LIMIT, linestyle="--", label="limit")] * bool(values.limits)
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    held = ", ".join(f"{label} = {value:.3g}" for label, value in zip(values.labels, anchor, strict=True))
    return figure, held if len(seen.names) > 2 else ""


def _kinds(guard: Shield, points: Array) -> Array:
    """0, 1 or 2, as in _KINDS. Of continuous actions, the fallback and corners are tried."""
    space, memory = guard.manifest.actions, guard.initial_memory(len(points))
    if space.kind == "continuous":
        corners = np.unique(space.corners(_MOST_CORNERS, np.random.default_rng(0)), axis=0)
        tried = [guard.fallback(points, memory), *(np.tile(corner, (len(points), 1)) for corner in corners)]
        passes = np.stack([~guard.filter_batch(points, each, memory).overridden for each in tried], axis=1)
    else:
        passes = ~guard.filter_every_action(points, memory).overridden.reshape(len(points), -1)
    return passes.any(axis=1).astype(int) + passes.all(axis=1)


def _anchor(guard: Shield, ordinary: Array | None) -> Array:
    """The middle of what is admitted, or else the admitted point nearest to that."""
    region, rng = Region(guard.manifest.observations), np.random.default_rng(0)
    points, middle = region.sample(_SAMPLES, rng), (region.low + region.high) / 2
    points = np.concatenate([points, (points + 3 * middle) / 4]) if ordinary is None else ordinary
    admitted = points[_kinds(guard, points) > 0]
    if not len(admitted):
        return middle
    centre, widths = admitted.mean(axis=0), region.high - region.low + 1e-30
    centre = np.where(np.abs(centre - middle) < 0.03 * widths, middle, centre)
    return centre if _kinds(guard, centre[None])[0] else admitted[np.abs((admitted - centre) / widths).sum(1).argmin()]


def _show(axes: Axes, kinds: Array, **placing: object) -> None:
    colours = ListedColormap(list(_KINDS.values()))
    axes.imshow(kinds, cmap=colours, vmin=0, vmax=2, interpolation="nearest", **placing)  # type: ignore[arg-type]


def _draw_plane(axes: Axes, guard: Shield, values: Values, anchor: Array, pair: list[int]) -> None:
    low, high = guard.manifest.observations.bounds()
    shares = (np.arange(_PIXELS) + 0.5) / _PIXELS
    grid = np.array(list(product(shares, repeat=len(pair))))[:, ::-1]
    points = np.tile(anchor, (len(grid), 1))
    points[:, pair] = low[pair] + (high - low)[pair] * grid
    extent = [*np.stack([low[pair], high[pair]], axis=1).ravel(), 0, 1][:4]
    _show(axes, _kinds(guard, points).reshape(-1, _PIXELS), origin="lower", extent=extent, aspect="auto")
    axes.set_xlabel(values.labels[pair[0]])
    for limit in values.limits.get(pair[0], []):
        axes.axvline(limit, color=LIMIT, linestyle="--", linewidth=1)
    if len(pair) == 2:
        values.frame(axes, pair[1])
    else:
        axes.set_yticks([])


def _draw_states(axes: Axes, guard: Shield) -> None:
    seen, barrier = guard.manifest.observations, guard.manifest.barrier
    count, tiles = seen.state_count(), barrier.tiles if barrier else None
    columns = len(tiles[0]) if tiles else max(min(count, _STATES_IN_A_ROW), int(count**0.5))
    kinds = np.full(-(-count // columns) * columns, np.nan)
    kinds[:count] = _kinds(guard, seen.low[0] + np.arange(count)[:, None])
    _show(axes, kinds.reshape(-1, columns))
    axes.set(xlabel=f"the states in order from {seen.low[0]:g}, with {columns} in each row", xticks=[], yticks=[])
    for state, tile in enumerate("".join(tiles) if tiles and count <= _STATES_IN_A_ROW**2 else ""):
        axes.text(state % columns, state // columns, tile if tile.isprintable() else "?", ha="center", va="center")
