"""The `pooldnn` command."""

from pooldnn.cli.commands import app, main

__all__ = ["app", "main"]
