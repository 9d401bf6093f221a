"""The `pooldnn` command."""

from pooldnn.cli.commands import main

__all__ = ["main"]
