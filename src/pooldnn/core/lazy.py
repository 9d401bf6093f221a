"""Work that is put off until first needed, in a way that threads and forks survive."""

# ruff: noqa: TID251

import functools
import gc
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from pooldnn.core import system

# Importing, building a validator and compiling each take locks of their own, which a forked child
# would inherit held by a thread that it does not have. So a fork waits for these.
lock = threading.RLock()  # for short work, such as describing a problem
compiling = threading.RLock()  # also for late imports. Its holder may take `lock`
importing = threading.RLock()  # its holder may take either of those, and not the reverse
for _each in lock, compiling, importing:  # a fork takes the last first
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


def exports(package: str, homes: Mapping[str, str], advice: str = "") -> tuple[Any, Any, list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`. Each name is imported when first used.

    `homes` gives the names that come from each of its modules. Under "" stand modules themselves.
    `advice` ends the error for any other name.
    """
    members = vars(sys.modules[package])
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def member(name: str) -> Any:
        if name not in home_of:
            text = f"module {package!r} has no attribute {name!r}" + f"; {advice}" * bool(advice)
            # `from package import name` would put words of its own in the place of that error.
            is_import = advice and sys._getframe(1).f_code.co_name == "_handle_fromlist"  # noqa: SLF001
            if is_import and not importlib.util.find_spec(f"{package}.{name}"):
                raise ImportError(text)
            raise AttributeError(text)
        with importing:
            module = importlib.import_module(f"{package}.{home_of[name] or name}")
        return members.setdefault(name, getattr(module, name) if home_of[name] else module)

    return member, lambda: sorted({*members, *home_of}), sorted(home_of)


@contextmanager
def planning() -> Iterator[None]:
    """`compiling`, with the garbage collector paused. It would take a fifth of the time."""
    with compiling:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
