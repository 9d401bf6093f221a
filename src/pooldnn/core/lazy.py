"""Work that is put off until first needed, in a way that threads and forks survive."""

# ruff: noqa: TID251

import functools
import threading
from typing import TYPE_CHECKING, Any

from pooldnn.core import system

# Held while compiling, importing or building a validator, and across a fork. Each of those takes
# locks of its own, which a child would inherit held by a thread that it does not have.
lock = threading.RLock()
system.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.12's. That of 3.11 takes a lock, which a forked child may inherit held."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
