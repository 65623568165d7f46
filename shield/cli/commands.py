"""The commands. Each imports what it needs when it runs, so that the base install can start them all."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from shield.cli import text
from shield.cli.barrier_text import draw_barrier
from shield.cli.progress import progress
from shield.cli.sweep_text import describe_sweep
from shield.errors import ShieldError, missing_extra
from shield.runtime import Shield

REFUTED_OR_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_FROM_EXTRAS = {"filelock", "gymnasium", "loky", "numba", "onnx", "ray", "ruamel", "torch"}

app = typer.Typer(
    help="Train, export and evaluate a safety filter for a controller that you cannot fully trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[str, typer.Argument(help="A shield file, or the name of a shipped one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key, such as claim.horizon=500.")
]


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
    with _plain_errors("train", f"Interrupted. Continue with: {again}"), progress("Training") as show:
        from shield.trainers import training

        trainee = training.train(config, out, seed, settings or (), resume, overwrite, show)
    if trainee.barrier_unfinished():
        _say(training.UNFINISHED_BARRIER, err=True)
    _say(f"Trained. Next: {shlex.join(['shield', 'export', str(out), '--out', f'{out.resolve().name}.onnx'])}")


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A folder made by `shield train`.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    settings: Settings = None,
    overwrite: Overwrite = False,
    code: Annotated[Path | None, typer.Option(help="The folder of the plant's code, if it has moved.")] = None,
) -> None:
    """Calibrate a threshold against hostile controllers, and write the shield file with its claim."""
    with _plain_errors("train", "Interrupted. No file was written."):
        from shield.trainers import export as exporting

        guard = exporting.export(run, out, settings or (), overwrite, code, lambda line: _say(line, err=True))
    _say(f"Wrote {out}\n\n{text.describe_claim(guard.manifest)}")


@app.command("eval")
def evaluate(
    file: File,
    config: Annotated[str | None, typer.Option(help="The plant's config. Needed if it names your code.")] = None,
    controller: Annotated[
        str,
        typer.Option(help="hostile, constant, random, sticky, lowest, steady, fallback, file.py:name or policy.onnx"),
    ] = "hostile",
    episodes: Annotated[int, typer.Option(min=1, max=10**8)] = 1000,
    horizon: Annotated[int | None, typer.Option(min=1, help="Steps in an episode. Default: the claim's.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: Json = False,
) -> None:
    """Run a controller with and without the shield. Exits with 1 if that refutes the file's claim."""
    with _plain_errors("sim"), progress("Evaluating") as show:
        from shield.sim import evaluation

        guard, given = Shield.load(file), None
        if config is not None:
            from shield.sim.config_file import load_config

            given = load_config(config)
        plant = evaluation.plant_for(guard, given)
        result = evaluation.evaluate(guard, plant, controller, episodes, horizon, seed, show)
    _say(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else text.describe_evaluation(result))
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
    with _plain_errors("sweep", f"{interrupted}."), progress("Sweeping") as show:
        from shield.trainers.sweep import driver
        from shield.trainers.sweep.folder import TABLE

        rows = driver.sweep(config, out, options, address, workers, resume, overwrite, show)
    _say(json.dumps(rows, indent=2) if as_json else describe_sweep(rows, out / TABLE))
    if any(row["error"] or row["claim_refuted"] for row in rows):
        raise typer.Exit(REFUTED_OR_FAILED)


@app.command()
def inspect(file: File, as_json: Json = False) -> None:
    """Show what a shield file reads, answers and claims."""
    with _plain_errors("sim"):
        guard = Shield.load(file)
    if as_json:
        _say(guard.manifest.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _say(text.describe_manifest(guard.manifest) + draw_barrier(guard))


def main() -> None:
    app(prog_name="shield")


def _say(message: str, err: bool = False) -> None:
    typer.echo(text.printable(message), err=err)


@contextmanager
def _plain_errors(extra: str, interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn what users can cause into a message and an exit status. SHIELD_DEBUG=1 keeps the traceback."""
    try:
        try:
            with _output_to_stderr():
                yield
        except ModuleNotFoundError as error:
            module = (error.name or "").partition(".")[0]
            if module not in _FROM_EXTRAS:
                raise
            raise missing_extra(module, extra) from error
    except KeyboardInterrupt:
        _say(interrupted, err=True)
        raise typer.Exit(INTERRUPTED) from None
    except (ShieldError, OSError) as error:
        if os.environ.get("SHIELD_DEBUG"):
            raise
        _say(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """What a user's code prints, from Python or from a native library, must not end up in our JSON."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
