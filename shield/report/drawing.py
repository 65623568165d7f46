"""What all pictures share: colours, the plant's own names and limits, and one way to draw a path."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from shield.arrays import Array
from shield.cli.text import named, printable
from shield.manifest import Manifest
from shield.sim.constraints import column_of

SHIELDED, UNSHIELDED, OVERRIDE, LIMIT = "#1f5fa8", "#8a8a8a", "#e08214", "#b2182b"
_MOST_VALUES, _LONGEST_LABEL = 4, 28


@contextmanager
def plain_style() -> Iterator[None]:
    """Names stay text: a $ starts no formula, and the viewer's own fonts draw them."""
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "shield"}
    style |= {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Values:
    """A shield's observations, as they are shown."""

    def __init__(self, manifest: Manifest) -> None:
        names = manifest.observations.names
        self.labels = [printable(named("observation", name).replace("\n", " "))[:_LONGEST_LABEL] for name in names]
        self.limits = {
            column_of(name, names, "constraints"): [side for side in pair if side is not None]
            for name, pair in manifest.config.get("constraints", {}).items()
        }
        self.shown = sorted(
            [*self.limits, *(each for each in range(len(names)) if each not in self.limits)][:_MOST_VALUES]
        )
        """The few that are worth a plot, those with limits before any other."""

    def frame(self, axes: Axes, column: int) -> None:
        axes.set_ylabel(self.labels[column])
        for limit in self.limits.get(column, []):
            axes.axhline(limit, color=LIMIT, linestyle="--", linewidth=1, label="limit")


def draw_path(axes: Axes, times: Array, values: Array, overridden: Array, failed: bool, shielded: bool) -> None:
    colour, label = (SHIELDED, "with the shield") if shielded else (UNSHIELDED, "without")
    axes.plot(times, values, color=colour, linewidth=1.2, label=label)
    if overridden.any():
        axes.plot(times[overridden], values[overridden], ".", color=OVERRIDE, markersize=3, label="overridden")
    if failed:
        axes.plot(times[-1:], np.nan_to_num(values[-1:]), "X", color=LIMIT, markersize=8, label="failure")


def time_axis(manifest: Manifest, count: int) -> tuple[Array, str]:
    return np.arange(count) * (manifest.dt or 1), "time, s" if manifest.dt else "step"
