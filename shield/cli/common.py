"""What all commands share: options, output, and errors as messages."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shield.cli import text
from shield.errors import ShieldError, from_extra

if TYPE_CHECKING:
    from shield.sim.config import Config

REFUTED_OR_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Train, export and evaluate a safety filter for a controller that you cannot fully trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[str, typer.Argument(help="A shield file, or the name of a shipped one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
PlantConfig = Annotated[str | None, typer.Option(help="The plant's config. Needed if it names your code.")]
Controller = Annotated[
    str, typer.Option(help="hostile, constant, random, sticky, lowest, steady, fallback, file.py:name or policy.onnx")
]
AllowUnmeasured = Annotated[bool, typer.Option("--allow-unmeasured", help="Accept a file from logs alone.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key, such as claim.horizon=500.")
]


def given_config(config: str | None) -> "tuple[Config, Path] | None":
    if config is None:
        return None
    from shield.sim.config_file import load_config

    return load_config(config)


def say(message: str, err: bool = False) -> None:
    typer.echo(text.printable(message), err=err)


@contextmanager
def plain_errors(extra: str, interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn what users can cause into a message and an exit status. SHIELD_DEBUG=1 keeps the traceback."""
    try:
        with from_extra(extra), _output_to_stderr():
            yield
    except KeyboardInterrupt:
        say(interrupted, err=True)
        raise typer.Exit(INTERRUPTED) from None
    except (ShieldError, OSError) as error:
        if os.environ.get("SHIELD_DEBUG"):
            raise
        say(f"Error: {error}", err=True)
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
