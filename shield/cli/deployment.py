"""The commands that put a shield to work."""

from pathlib import Path
from typing import Annotated, Any

import typer

from shield.cli.common import (
    INTERRUPTED,
    REFUTED_OR_FAILED,
    AllowUnmeasured,
    Controller,
    File,
    Json,
    Overwrite,
    PlantConfig,
    app,
    given_config,
    plain_errors,
    say,
)
from shield.errors import ShieldError
from shield.files import write_files
from shield.runtime import Shield


@app.command("compile")
def compile_to_c(
    file: File,
    out: Annotated[Path, typer.Option(help="The folder for the C files.")],
    name: Annotated[str | None, typer.Option(help="The prefix of the files and functions. Default: FILE's.")] = None,
    overwrite: Overwrite = False,
    allow_unmeasured: AllowUnmeasured = False,
) -> None:
    """Write a shield as a C99 header and source, with a self-test."""
    with plain_errors("native", "Interrupted. No file was written."):
        from shield.native.sources import c_files, c_name

        files = c_files(
            Shield.load(file, allow_unmeasured=allow_unmeasured), c_name(Path(file).stem) if name is None else name
        )
        write_files({out / each: text.encode() for each, text in files.items()}, overwrite)
    say(f"Wrote {', '.join(files)} in {out}")


@app.command()
def run(
    file: File,
    controller: Controller = "hostile",
    config: PlantConfig = None,
    seconds: Annotated[float | None, typer.Option(help="How long to run. Default: until Ctrl-C.")] = None,
    rate: Annotated[float | None, typer.Option(help="In Hz, for a file that states no time step.")] = None,
    record: Annotated[Path | None, typer.Option(help="A new file for the flight recording.")] = None,
    own_process: Annotated[bool, typer.Option("--own-process", help="Run the controller in its own process.")] = False,
    backend: Annotated[str, typer.Option(help="onnxruntime or native")] = "onnxruntime",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    allow_unmeasured: AllowUnmeasured = False,
) -> None:
    """Drive the simulated plant in real time, behind the shield. Exits with 1 if the plant fails."""
    with plain_errors("sim"):
        from shield.cli.loop_text import describe_run, status_line
        from shield.loop.supervisor import ActuatorError, Supervisor
        from shield.sim.live import LivePlant
        from shield.sim.plant import Ending

        guard = Shield.load(file, backend, allow_unmeasured)
        live = LivePlant(guard, given_config(config), controller, seed)
        options: dict[str, Any] = {"own_process": own_process, "record": record, "damaged": live.damaged}
        supervisor = Supervisor(guard, live.sense, live.control, live.act, rate, **options)
        live.loop, status = supervisor, 0
        try:
            with status_line(supervisor):
                supervisor.run(seconds)
        except KeyboardInterrupt:
            status = INTERRUPTED
        except ActuatorError as error:
            raise ShieldError(str(error.__cause__)) from error
    failed = live.ending == Ending.FAILURE
    ending = "FAILED" if failed else "ended safely" if live.ending == Ending.SAFE else "no failure"
    say(describe_run(supervisor, ending))
    raise typer.Exit(status or REFUTED_OR_FAILED * failed)


@app.command()
def replay(
    recording: Annotated[Path, typer.Argument(help="A flight recording.")],
    file: File,
    listed: Annotated[int, typer.Option("--list", min=0, help="The most differences to list.")] = 20,
    as_json: Json = False,
) -> None:
    """Run a flight recording through a shield. Exits with 1 if any decision differs."""
    with plain_errors("sim"):
        from shield.cli.loop_text import describe_replay
        from shield.loop import replay as replaying
        from shield.loop.recording import Recording

        guard = Shield.load(file, allow_unmeasured=True)
        result = replaying.replay(Recording.load(recording), guard, listed)
    say(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else describe_replay(result, guard.manifest))
    raise typer.Exit(REFUTED_OR_FAILED * bool(result.differences))
