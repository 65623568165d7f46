"""The `shield` command."""

from shield.cli import authoring, commands, deployment
from shield.cli.common import app

__all__ = ["app", "authoring", "commands", "deployment", "main"]


def main() -> None:
    app(prog_name="shield")
