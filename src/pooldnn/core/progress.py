"""A bar on standard error, for work of many steps that turns out long at a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_SECONDS = 1.0


def _is_at_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


@contextmanager
def progress(what: str, steps: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Quick work shows nothing, and imports nothing."""
    due, done = time.monotonic() + _PATIENCE_SECONDS, 0
    show: Callable[[int], None] | None = None

    def advance() -> None:
        nonlocal done, show
        done += 1
        if not show and done < steps and time.monotonic() >= due and _is_at_terminal():
            show = stack.enter_context(_bar(what, steps))
        if show:
            show(done)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(what: str, steps: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress(
        f"pooldnn: {what}",
        BarColumn(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(what, total=steps)
        yield lambda done: bar.update(task, completed=done, refresh=True)
