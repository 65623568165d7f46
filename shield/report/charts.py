"""The report's charts of measurements."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from shield.arrays import Array
from shield.decision import Reason
from shield.loop.recording import Fault, Recording
from shield.manifest import Manifest
from shield.report.drawing import LIMIT, OVERRIDE, SHIELDED, Values, draw_path, time_axis
from shield.report.experiments import Trial
from shield.sim.recorded import Episode

_WIDTH, _ROW_HEIGHT = 10, 1.35


def draw_trade_off(trials: list[Trial], threshold: float) -> Figure:
    figure = Figure(figsize=(_WIDTH, 2.7), layout="constrained")
    series = {
        "hostile episodes that fail": [trial.failures / trial.episodes for trial in trials],
        "ordinary starts admitted": [trial.admitted for trial in trials],
        "hostile steps overridden": [trial.overridden for trial in trials],
    }
    for axes, (title, shares) in zip(figure.subplots(1, len(series)), series.items(), strict=True):
        axes.plot([trial.threshold for trial in trials], shares, "o-", color=SHIELDED, clip_on=False)
        axes.axvline(threshold, color=OVERRIDE, linewidth=1, label="this file")
        axes.set(title=title, xlabel="threshold", ylim=(0, min(max(1.1 * max(shares), 0.01), 1)))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(figure)


def draw_episodes(manifest: Manifest, shielded: Episode, unshielded: Episode) -> Figure:
    values = Values(manifest)
    figure = _rows_over_time(len(values.shown))
    for axes, column in zip(figure.axes, values.shown, strict=True):
        values.frame(axes, column)
        for episode in (unshielded, shielded):
            times, label = time_axis(manifest, len(episode.observations))
            draw_path(axes, times, episode.observations[:, column], *episode[1:], shielded=episode is shielded)
    figure.axes[-1].set_xlabel(label)
    return _with_legend(figure)


def draw_recording(manifest: Manifest, recording: Recording) -> Figure:
    values, ticks = Values(manifest), recording.ticks
    figure, times = _rows_over_time(len(values.shown) + 2), ticks["time"]
    *rows, value, response = figure.axes
    overridden = ticks["reason"] != Reason.PASSED
    for axes, column in zip(rows, values.shown, strict=True):
        values.frame(axes, column)
        draw_path(axes, times, ticks["observation"][:, column], overridden, failed=False, shielded=True)
    draw_path(value, times, ticks["value"], overridden, failed=False, shielded=True)
    value.axhline(manifest.threshold, color="black", linestyle=":", linewidth=1, label="threshold")
    value.set_ylabel("value")
    response.plot(times, 1000 * ticks["response_time"], color=SHIELDED, linewidth=0.8)
    if (faulty := ~np.isin(ticks["fault"], (Fault.NONE, Fault.SHUTDOWN))).any():
        response.plot(times[faulty], 1000 * ticks["response_time"][faulty], "|", color=LIMIT, label="fault")
    response.set(ylabel="action out, ms", xlabel="time, s", ylim=(0, None))
    for axes in figure.axes:
        # A long recording would otherwise put each of its points in the page.
        for line in axes.lines:
            line.set_rasterized(True)
    return _with_legend(figure)


def draw_latency(microseconds: Array) -> Figure:
    figure = Figure(figsize=(_WIDTH, 2), layout="constrained")
    axes = figure.subplots()
    axes.hist(microseconds, 80, range=(0, 1.5 * np.quantile(microseconds, 0.99)), color=SHIELDED)
    axes.set(xlabel="one decision, µs", ylabel="decisions")
    return figure


def _rows_over_time(count: int) -> Figure:
    figure = Figure(figsize=(_WIDTH, 0.8 + _ROW_HEIGHT * count), layout="constrained")
    figure.subplots(count, sharex=True)
    return figure


def _with_legend(figure: Figure) -> Figure:
    keys = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    keys = {label: line for label, line in keys.items() if not label.startswith("_")}
    figure.legend(list(keys.values()), list(keys), loc="outside upper center", ncols=len(keys))
    return figure
