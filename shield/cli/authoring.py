"""The commands for before training, and for showing the result."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from shield.cli import text
from shield.cli.common import Controller, File, Overwrite, PlantConfig, Settings, app, given_config, plain_errors, say
from shield.files import check_destination, write_files
from shield.runtime import Shield

_STARTER = "plant.py", "plant.yaml", "controller.py"


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write.")], overwrite: Overwrite = False) -> None:
    """Write a commented plant, config and controller to start from."""
    with plain_errors("train"):
        starter = resources.files("shield.starter")
        write_files({folder / name: (starter / name).read_bytes() for name in _STARTER}, overwrite, "folder")
    say(f"Wrote {', '.join(_STARTER)} in {folder}\nNext: {shlex.join(['shield', 'check', str(folder / 'plant.yaml')])}")


@app.command()
def check(
    config: Annotated[str, typer.Argument(help="A YAML config, or the name of a shipped one.")],
    settings: Settings = None,
) -> None:
    """Find mistakes in a config and its plant, before any training."""
    with plain_errors("train"):
        from shield.trainers import check as checking
        from shield.trainers.graph import draft_manifest

        trainee, warnings = checking.check(config, settings or ())
        draft = draft_manifest(trainee.plant, 0).model_copy(
            update={"config": trainee.run.config.model_dump(mode="json")}
        )
    learners = [trainee.run.learner, trainee.run.barrier and f"a barrier from {trainee.run.barrier}"]
    found = [*text.plant_rows(draft), *text.conditions(draft), ("Learner", ", and ".join(filter(None, learners)))]
    if trainee.logs is not None:
        steps = trainee.logs.steps
        outcome = trainee.logs.outcomes(steps)
        harm = f"{outcome.unsafe().sum():,} fail" + f", and {outcome.damage.sum():,} do damage" * bool(
            trainee.run.barrier
        )
        found.append(("Logs", f"{len(steps.action):,} steps, in {steps.begins.sum():,} unbroken runs; {harm}"))
    say(text.rows(*found, *(("Warning", warning) for warning in warnings)))
    train = ["shield", "train", config, "--out", f"runs/{Path(config).stem}", *(f"--set={s}" for s in settings or ())]
    say(f"\nNo {'error' if warnings else 'mistake'} found. Next: {shlex.join(train)}")


@app.command()
def report(
    file: File,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    config: PlantConfig = None,
    controller: Controller = "sticky",
    recording: Annotated[Path | None, typer.Option(help="A flight recording to show.")] = None,
    episodes: Annotated[int | None, typer.Option(min=1, max=10**6, help="At each threshold.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write one offline page: the claim and its limits, the safe set, trade-offs, trajectories and latency."""
    with plain_errors("report", "Interrupted. No file was written."):
        from shield.loop.recording import Recording
        from shield.report.page import report_page
        from shield.sim.evaluation import plant_for
        from shield.sim.plant import NeedsConfig

        check_destination(out, overwrite, "report.html")
        guard, flight = Shield.load(file, allow_unmeasured=True), Recording.load(recording) if recording else None
        try:
            plant = None if guard.manifest.admits_no_start else plant_for(guard, given_config(config))
        except NeedsConfig as lack:
            say(f"Note: the report has no trade-off and no trajectories. {lack}", err=True)
            plant = None
        page = report_page(guard, Path(file).stem, plant, controller, flight, episodes, seed)
        write_files({out: page.encode()}, overwrite)
    say(f"Wrote {out}")
