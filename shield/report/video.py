"""One episode without the shield and with it, side by side."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import animation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shield.arrays import Array
from shield.errors import ShieldError
from shield.files import check_destination
from shield.manifest import Manifest
from shield.report.drawing import LIMIT, OVERRIDE, Values, draw_path, plain_style, time_axis
from shield.runtime import Shield
from shield.sim.delay import facing
from shield.sim.plant import Plant
from shield.sim.recorded import Episode, record_episode

_MOST_STEPS, _MOST_FRAMES, _FRAMES_A_SECOND, _VALUES_SHOWN = 500, 125, 20, 2


def check_video_destination(path: Path, overwrite: bool) -> None:
    check_destination(path, overwrite, "video.gif", "--video")
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ShieldError(f"--video: name a .gif or an .mp4 file, not {path.name}.")
    if path.suffix.lower() == ".mp4" and not animation.FFMpegWriter.isAvailable():
        raise ShieldError("--video: an .mp4 needs ffmpeg on the PATH. Install it, or name a .gif.")


def video(guard: Shield, plant: Plant, controller: str, horizon: int, seed: int, suffix: str) -> bytes:
    """The environment's own pictures are shown above the plots, if it can draw any."""
    steps, pictures = min(horizon, _MOST_STEPS), dict[bool, list[Array | None]]()
    stride, episodes = -(-steps // _MOST_FRAMES), {}
    plant, render = plant.with_pictures()
    for shielded in (False, True):
        taken = pictures[shielded] = []
        keep = _keeper(taken, render, stride)
        episodes[shielded] = record_episode(plant, facing(plant, guard), controller, shielded, steps, seed, keep)
    with plain_style(), tempfile.TemporaryDirectory() as folder:
        figure = Figure(figsize=(8, 5.6 if render else 3.6), layout="constrained")
        longest = max(len(episode.observations) for episode in episodes.values())
        columns = _columns(figure, guard.manifest, bool(render))
        shows = [
            _prepare(column, guard.manifest, episodes[on], pictures[on], on)
            for on, column in zip((False, True), columns, strict=True)
        ]
        writer = (animation.PillowWriter if suffix.lower() == ".gif" else animation.FFMpegWriter)(_FRAMES_A_SECOND)
        path = Path(folder, f"video{suffix.lower()}")
        with writer.saving(figure, path, dpi=80):
            for step in [*range(0, longest - 1, stride), longest - 1]:
                for show in shows:
                    show(step)
                writer.grab_frame()
                figure.set_layout_engine("none")
        return path.read_bytes()


def _keeper(taken: list[Array | None], render: Callable[[], Array] | None, stride: int) -> Callable[[], None]:
    """Keeps the pictures that will be shown, and always the latest."""

    def keep() -> None:
        if taken and (len(taken) - 1) % stride:
            taken[-1] = None
        taken.append(render() if render else None)

    return keep


def _columns(figure: Figure, manifest: Manifest, with_pictures: bool) -> Any:
    plots = min(len(manifest.observations.names), _VALUES_SHOWN)
    grid = figure.subplots(with_pictures + plots, 2, squeeze=False, height_ratios=[2.2] * with_pictures + [1] * plots)
    for left, right in grid[with_pictures:]:
        right.sharex(left)
        right.sharey(left)
    return grid.T


def _prepare(
    column: list[Axes], manifest: Manifest, episode: Episode, pictures: list[Array | None], shielded: bool
) -> Callable[[int], None]:
    """Draws the whole episode, and gives a function that shows it up to a step."""
    values, (times, label) = Values(manifest), time_axis(manifest, len(episode.observations))
    plots, screen = column, None
    if pictures[0] is not None:
        plots, screen = column[1:], column[0].imshow(pictures[0])
        column[0].set_axis_off()
    paths: list[tuple[Any, Array, Array]] = []
    for axes, shown in zip(plots, sorted(values.shown, key=lambda each: each not in values.limits), strict=False):
        draw_path(axes, times, episode.observations[:, shown], *episode[1:], shielded=shielded)
        paths += [(line, np.asarray(line.get_xdata()), np.asarray(line.get_ydata())) for line in axes.lines]
        values.frame(axes, shown)
        axes.autoscale_view()
    plots[-1].set_xlabel(label)
    name = "With the shield" if shielded else "Without"
    title = column[0].set_title(name)

    def show(step: int) -> None:
        step = min(step, len(times) - 1)
        for line, xs, ys in paths:
            line.set_data(xs[xs <= times[step]], ys[xs <= times[step]])
        if screen is not None and (picture := pictures[step]) is not None:
            screen.set_data(picture)
        failed, overridden = episode.failed and step == len(times) - 1, episode.overridden[step]
        title.set_text(name + (": FAILED" if failed else ": overriding" if overridden else ""))
        title.set_color(LIMIT if failed else OVERRIDE if overridden else "black")

    return show
