"""The `pooldnn` command."""

from pooldnn.cli import commands  # noqa: F401 - importing them adds them to the parser
from pooldnn.cli.shell import main

__all__ = ["main"]
