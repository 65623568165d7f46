"""The report: one HTML page, with no script and nothing to fetch."""

import base64
import io
import platform
from collections import Counter
from datetime import date
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from shield.cli import text
from shield.decision import Reason
from shield.loop.recording import Fault, Recording
from shield.loop.replay import replay
from shield.report import charts
from shield.report.drawing import plain_style
from shield.report.experiments import decision_microseconds, trade_off
from shield.report.slices import draw_slices
from shield.runtime import Shield
from shield.sim.delay import facing
from shield.sim.evaluation import changed_conditions
from shield.sim.plant import Episodes, Plant
from shield.sim.recorded import record_episode

_EPISODES, _EPISODES_OF_AN_ENV, _STEPS_SHOWN, _ORDINARY_STARTS = 500, 25, 500, 128


def report_page(
    guard: Shield,
    title: str,
    plant: Plant | None,
    controller: str,
    recording: Recording | None = None,
    episodes: int | None = None,
    seed: int = 0,
) -> str:
    """With no `plant`, the page says that it lacks the parts that need one."""
    manifest = guard.manifest
    flight = None if recording is None else _flight(guard, recording)
    microseconds, ordinary = decision_microseconds(guard), None
    if plant is not None and not plant.system.placeable:
        ordinary = Episodes(plant, min(_ORDINARY_STARTS, plant.system.batch), np.random.default_rng(0)).observations
    with plain_style():
        slices, held = draw_slices(guard, None if ordinary is None else ordinary[:, : len(manifest.observations.names)])
        parts = {
            "slices": _image(slices),
            "held": held,
            "latency": _image(charts.draw_latency(microseconds)),
            "simulated": None if plant is None else _simulated(guard, plant, controller, episodes, seed),
            "flight": flight and recording and flight | {"chart": _image(charts.draw_recording(manifest, recording))},
        }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shield.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    claim = text.claim_rows(manifest)
    return templates.get_template("page.html.jinja").render(
        title=title,
        manifest=manifest,
        headline=dict(claim)["Claim"],
        claim=[row for row in claim if row[0] not in ("Claim", "Not promised")],
        plant=text.plant_rows(manifest),
        timing=np.quantile(microseconds, [0.5, 0.99, 1]),
        machine=f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}",
        today=date.today().isoformat(),
        **parts,
    )


def _simulated(guard: Shield, plant: Plant, controller: str, episodes: int | None, seed: int) -> dict[str, Any]:
    manifest, faced = guard.manifest, facing(plant, guard)
    horizon = (manifest.claim or plant.config.claim).horizon
    pair = [record_episode(plant, faced, controller, on, min(horizon, _STEPS_SHOWN), seed) for on in (True, False)]
    count = episodes or (_EPISODES_OF_AN_ENV if plant.system.has_resets else _EPISODES)
    trials = trade_off(plant, faced, count, horizon, seed)
    return {
        "controller": controller,
        "horizon": horizon,
        "changes": changed_conditions(manifest, plant),
        "episodes": _image(charts.draw_episodes(manifest, *pair)),
        "shielded": pair[0],
        "unshielded": pair[1],
        "trials": trials,
        "trade_off": _image(charts.draw_trade_off(trials, guard.threshold)) if len(trials) > 1 else None,
    }


def _flight(guard: Shield, recording: Recording) -> dict[str, Any]:
    ticks = recording.ticks
    return {
        "replay": replay(recording, guard),
        "rate": 1 / recording.header.period,
        "reasons": {Reason(code).name: count for code, count in sorted(Counter(ticks["reason"].tolist()).items())},
        "faults": {Fault(code).name: count for code, count in sorted(Counter(ticks["fault"].tolist()).items()) if code},
    }


def _image(figure: Figure) -> str:
    """In an <img>, an SVG can neither run a script nor fetch anything."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
