"""The commands that make and measure a shield. Each imports what it needs when it runs, for the base install."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from shield.cli import text
from shield.cli.barrier_text import draw_barrier
from shield.cli.common import (
    REFUTED_OR_FAILED,
    Controller,
    File,
    Json,
    Overwrite,
    PlantConfig,
    Settings,
    app,
    given_config,
    plain_errors,
    say,
)
from shield.cli.progress import progress
from shield.cli.sweep_text import describe_sweep
from shield.errors import from_extra
from shield.files import write_files
from shield.runtime import Shield


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML config, or the name of a shipped one.")],
    out: Annotated[Path, typer.Option(help="The folder for the run.")],
    seed: Annotated[int | None, typer.Option(min=0, help="The same seed gives the same run. Default: 0.")] = None,
    settings: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the last checkpoint.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Learn where a plant can still be kept safe."""
    again = shlex.join(["shield", "train", config, "--out", str(out), "--resume"])
    again += "".join(f" --set {shlex.quote(each)}" for each in settings or []) + f" --seed {seed}" * (seed is not None)
    with plain_errors("train", f"Interrupted. Continue with: {again}"), progress("Training") as show:
        from shield.trainers import training

        trainee = training.train(config, out, seed, settings or (), resume, overwrite, show)
    if trainee.barrier_unfinished():
        say(training.UNFINISHED_BARRIER, err=True)
    say(f"Trained. Next: {shlex.join(['shield', 'export', str(out), '--out', f'{out.resolve().name}.onnx'])}")


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A folder made by `shield train`.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    settings: Settings = None,
    overwrite: Overwrite = False,
    code: Annotated[Path | None, typer.Option(help="The folder of the plant's code, if it has moved.")] = None,
    config: Annotated[str | None, typer.Option(help="For a run from logs: a simulator to calibrate on.")] = None,
) -> None:
    """Calibrate a threshold against hostile controllers, and write the shield file with its claim."""
    with plain_errors("train", "Interrupted. No file was written."):
        from shield.trainers import export as exporting

        guard = exporting.export(
            run, out, settings or (), overwrite, code, lambda line: say(line, err=True), given_config(config)
        )
    say(f"Wrote {out}\n\n{text.describe_claim(guard.manifest)}")


@app.command("eval")
def evaluate(
    file: File,
    config: PlantConfig = None,
    controller: Controller = "hostile",
    episodes: Annotated[int, typer.Option(min=1, max=10**8)] = 1000,
    horizon: Annotated[int | None, typer.Option(min=1, help="Steps in an episode. Default: the claim's.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    settings: Settings = None,
    rollout: Annotated[int | None, typer.Option(min=0, help="Use the rollout check, of this many steps.")] = None,
    video: Annotated[Path | None, typer.Option(help="A .gif or .mp4 of both runs, side by side.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Run a controller with and without the shield. Exits with 1 if that refutes the file's claim."""
    with plain_errors("sim"), progress("Evaluating") as show:
        from shield.sim import evaluation

        guard = Shield.load(file, allow_unmeasured=True)
        if video is not None:
            with from_extra("report"):
                from shield.report import video as filming
            filming.check_video_destination(video, overwrite)
        given = given_config(config)
        plant = evaluation.plant_for(guard, given, settings or ())
        if rollout is not None:
            # The model stays as it was, so that --set shows what its errors cost.
            guard = evaluation.with_rollout_on(evaluation.plant_for(guard, given), guard, rollout)
        result = evaluation.evaluate(guard, plant, controller, episodes, horizon, seed, show)
        if rollout is not None:
            result = result.model_copy(update={"changes": (*result.changes, f"a rollout check of {rollout} steps")})
        if video is not None:
            film = filming.video(guard, plant, controller, result.horizon, seed, video.suffix)
            write_files({video: film}, overwrite, "--video")
    say(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else text.describe_evaluation(result))
    if result.claim_refuted:
        raise typer.Exit(REFUTED_OR_FAILED)


@app.command()
def sweep(
    config: Annotated[str, typer.Argument(help="A YAML config, or the name of a shipped one.")],
    out: Annotated[Path, typer.Option(help="The folder for the runs and the table.")],
    seeds: Annotated[str | None, typer.Option(help="Such as 0-9 or 1,5,7. Default: 0-4.")] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Try each value, such as learner.rounds=10,30.")
    ] = None,
    settings: Settings = None,
    episodes: Annotated[int | None, typer.Option(min=1, max=10**8, help="To measure each run. Default: 1000.")] = None,
    no_export: Annotated[bool, typer.Option("--no-export", help="Make no shields; measure only the fallback.")] = False,
    address: Annotated[str | None, typer.Option(help="Of a Ray cluster. Default: this machine alone.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="The most runs at once. Default: one a core.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue, and try failed runs again.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train, export and evaluate a config over seeds and settings. Exits with 1 if a run fails or is refuted."""
    given = {"seeds": seeds, "vary": vary, "settings": settings, "episodes": episodes}
    options = {key: value for key, value in given.items() if value is not None} | (
        {"export": False} if no_export else {}
    )
    interrupted = (
        "Interrupted. To continue, give the same command with --resume" + " in place of --overwrite" * overwrite
    )
    with plain_errors("sweep", f"{interrupted}."), progress("Sweeping") as show:
        from shield.trainers.sweep import driver
        from shield.trainers.sweep.folder import TABLE

        rows = driver.sweep(config, out, options, address, workers, resume, overwrite, show)
    say(json.dumps(rows, indent=2) if as_json else describe_sweep(rows, out / TABLE))
    if any(row["error"] or row["claim_refuted"] for row in rows):
        raise typer.Exit(REFUTED_OR_FAILED)


@app.command()
def inspect(file: File, as_json: Json = False) -> None:
    """Show what a shield file reads, answers and claims."""
    with plain_errors("sim"):
        guard = Shield.load(file, allow_unmeasured=True)
    if as_json:
        say(guard.manifest.model_dump_json(indent=2, ensure_ascii=True))
    else:
        say(text.describe_manifest(guard.manifest) + draw_barrier(guard))
