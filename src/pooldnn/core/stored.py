"""Objects that go to the disk cache without the parts that only planning needs.

Those parts are large, and take long to import. One that is read all the same says so:

    class Schedule(Stored, without="_scheduler"): ...

    pickle.loads(pickle.dumps(schedule))._scheduler    # raises NeedsPlanning
"""

from __future__ import annotations

from typing import Any, NoReturn

from pooldnn.core.errors import Unimplemented


class NeedsPlanning(Unimplemented):
    """A stored network was asked for more than it holds. Whoever has its model plans it anew."""


class _LeftOut:
    """A class's answer for an attribute that an instance lacks."""

    def __get__(self, instance: object, owner: object) -> NoReturn:
        if instance is None:
            raise AttributeError  # or a dataclass would take this for a default
        raise NeedsPlanning("this network came compiled from another process, and can only run")


class Stored:
    """An object whose pickle leaves out the attributes that `without` names."""

    _left_out: tuple[str, ...]

    def __init_subclass__(cls, without: str = "") -> None:
        super().__init_subclass__()
        cls._left_out = (*without.split(),)
        for name in cls._left_out:
            setattr(cls, name, _LeftOut())

    @property
    def is_whole(self) -> bool:
        """Whether it was made in this process."""
        return any(name in vars(self) for name in self._left_out)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).copy().items() if name not in self._left_out}
