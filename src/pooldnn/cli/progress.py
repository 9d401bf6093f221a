"""The progress bar of a command."""

from __future__ import annotations

import os

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn


def progress_bar(*, wanted: bool = True) -> Progress:
    """A bar on standard error, if that is a terminal. It has no thread to disturb a timing."""
    console = Console(stderr=True)
    console.quiet = not (wanted and console.is_terminal)  # a disabled bar may still end its line
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=console.quiet,
        transient=True,
        auto_refresh=False,
        redirect_stdout=os.isatty(1),
    )
