"""The `shield` command."""

from shield.cli.commands import main

__all__ = ["main"]
