"""The `shield` command."""

from shield.cli import commands, deployment
from shield.cli.common import app

__all__ = ["app", "commands", "deployment", "main"]


def main() -> None:
    app(prog_name="shield")
