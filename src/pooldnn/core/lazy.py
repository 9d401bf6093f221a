"""Work that is put off until first needed, in a way that threads and forks survive."""

# ruff: noqa: TID251

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pooldnn.core import system

# Importing, building a validator and compiling each take locks of their own, which a forked child
# would inherit held by a thread that it does not have. So a fork waits for these two.
lock = threading.RLock()  # for short work, such as describing a problem
compiling = threading.RLock()  # its holder may take `lock`, but not the other way round
for _each in lock, compiling:  # a fork takes the last first
    system.at_fork(
        before=_each.acquire, after_in_parent=_each.release, after_in_child=_each.release
    )

Result = TypeVar("Result")


def compiled_once(make: Callable[[], Result]) -> Callable[[], Result]:
    """`make()`, run once in the process. After that, a caller waits for nobody."""
    made = functools.cache(make)

    @functools.cache
    def result() -> Result:
        with compiling:
            return made()

    return result


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.12's. That of 3.11 takes a lock, which a forked child may inherit held."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
