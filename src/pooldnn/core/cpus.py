"""How many CPUs this process may keep busy, and sharing Python's own work among them."""

from __future__ import annotations

import operator
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from pooldnn.core import system

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROOT = Path("/")
_FAILED = -1  # in the place of an item's number


def usable_cpus() -> int:
    """The CPUs of the affinity mask, or fewer under a container's quota, which is rounded up."""
    return min([system.allowed_cpus(), *_quotas_at(int(time.monotonic()))])


@lru_cache(1)
def _quotas_at(_second: int) -> list[int]:
    """Reading them takes ten times as long as the rest of making an engine."""
    return list(_quotas())


def _quotas() -> Iterator[int]:
    """The CPUs of each Linux control group that limits the process, of either version."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            top, group = _ROOT / "sys/fs/cgroup" / controllers, PurePosixPath(own.lstrip("/"))
            for each in group, *group.parents:  # a container may see its own group at the top
                with suppress(OSError, ValueError):  # no limit is "max" or -1
                    text = " ".join((top / each / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    yield from [-(-quota // period)] * (quota > 0 < period)


def shared_out(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    receive: Callable[[int, Result], object] = lambda *_: None,
) -> None:
    """Helpers work on the items while this thread draws them, and then it works too.

    `receive(number, result)` is called on this thread. Python's own pools would refuse the work
    once the main thread has ended.
    """
    waiting, done = SimpleQueue[tuple[int, Item] | None](), SimpleQueue[tuple[int, Any]]()

    def attempt(number: int, item: Item) -> None:
        try:
            done.put((number, work(item)))
        except Exception as error:
            done.put((_FAILED, error))

    def unclaimed() -> tuple[int, Item] | None:
        with suppress(Empty):
            return waiting.get_nowait()
        return None

    def help_out() -> None:
        for task in iter(waiting.get, None):
            attempt(*task)

    def deliver() -> None:
        number, result = done.get()
        if number == _FAILED:
            raise result
        receive(number, result)

    helpers, pending = list[threading.Thread](), 0
    try:
        with suppress(RuntimeError):  # the system may refuse a thread
            for _ in range(1, threads > 1 and min(threads, usable_cpus())):
                helpers.append(threading.Thread(target=help_out, daemon=True))
                helpers[-1].start()
        for task in enumerate(items):
            waiting.put(task)
            pending += 1
            while not done.empty():
                deliver()
                pending -= 1
        for _ in range(pending):
            if done.empty() and (own := unclaimed()):
                attempt(*own)
            deliver()
    finally:
        while unclaimed():
            pass
        for _ in helpers:
            waiting.put(None)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()


def alongside(work: Callable[[], Result], meanwhile: Callable[[], object]) -> Result:
    """`work()`, on another thread if there is a CPU for it. It must take none of our locks."""
    results: list[Result] = []

    def items() -> Iterator[Callable[[], Result]]:
        yield work
        meanwhile()

    shared_out(operator.call, items(), 2, lambda _, result: results.append(result))
    return results[0]
