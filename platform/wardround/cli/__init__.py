"""The `wardround` command."""

from wardround.cli.commands import main

__all__ = ["main"]
