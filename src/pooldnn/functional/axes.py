"""Which axes a one-line call pools, and its options' values for each of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.window import parse_padding
from pooldnn.functional.folding import Ints

Keywords = dict[str, Any]

_PER_AXIS = ("kernel", "stride", "padding", "dilation", "output_size")


def pooled_axes(rank: int, axes: Any, field: str, window: Any) -> Ints:
    """The axes that `axes` names, or else those that the rank and the `window` argument imply."""
    if axes is not None:
        listed = axes if checks.is_sequence(axes) else [axes]
        if not 1 <= len(listed) <= min(3, rank):
            raise invalid("axes", axes, f"must name one to three of x's {rank} axes")
        named = tuple(checks.axis("axes", axis, rank) for axis in listed)
        if len(set(named)) < len(named):
            raise invalid("axes", axes, "names an axis twice")
        return named
    if rank == 0:
        raise InvalidArguments("x is a scalar, with no axis to pool")
    count = len(window) if checks.is_sequence(window) else None
    if rank == 3 and count in (None, 2):
        raise invalid(
            field, window, "x could be C×H×W or H×W×C; pass axes=(1, 2) or axes=(0, 1) to say which"
        )
    if count is None and rank > 5:
        raise invalid(field, window, f"x has {rank} axes; pass axes to say which to pool")
    count = (rank if rank <= 2 else rank - 2) if count is None else count
    if not 1 <= count <= min(3, rank):
        raise invalid(field, window, f"must cover one to three of x's {rank} axes")
    return tuple(range(rank - count, rank))


def with_named_axes(shape: Ints, options: Keywords) -> Keywords:
    """The same call with `axes` spelled out, and per-axis values for those axes alone."""
    field = "kernel" if "kernel" in options else "output_size"
    rank, axes, window = len(shape), options["axes"], options[field]
    if axes is not None or not (checks.is_sequence(window) and 3 < len(window) <= rank):
        return options | {"axes": pooled_axes(rank, axes, field, window)}

    covered = tuple(range(rank - len(window), rank))
    changed = tuple(
        axis for axis in covered if _changes(shape[axis], for_axes(options, covered, (axis,)))
    )
    # Indices count within the pooled axes, so these are all the spatial ones wherever that fits.
    channels_first, channels_last = covered[2:], covered[1:-1]
    for named in channels_first, channels_last, changed or covered[-1:]:
        if len(named) <= 3 and set(changed) <= set(named):
            return for_axes(options, covered, named) | {"axes": named}
    idle = "a kernel and stride of 1 and no padding" if field == "kernel" else "their own size"
    complaint = f"the call pools axes {changed}, and three is the most; give the others {idle}"
    raise invalid(field, window, complaint)


def _changes(size: int, options: Keywords) -> bool:
    """Whether a call on one axis does more than pass each element on."""
    if "output_size" in options:
        return bool(options["output_size"] != (size,))
    stride = 1 if options["stride"] is None else options["stride"]
    padding = parse_padding(options["padding"], 1)
    is_padded = not isinstance(padding, str) and padding != ((0, 0),)
    return is_padded or options["kernel"] != (1,) or checks.integers("stride", stride, 1) != (1,)


def for_axes(options: Keywords, given: Ints, wanted: Ints) -> Keywords:
    """Options whose per-axis values are for the `given` axes, with those for the `wanted` ones."""
    moved = dict(options)
    for name in filter(lambda name: checks.is_sequence(options.get(name)), _PER_AXIS):
        if name == "padding":
            values: Sequence[Any] = parse_padding(options[name], len(given))
        else:
            least = 0 if name == "output_size" else 1  # an empty batch keeps its size
            values = checks.integers(name, options[name], len(given), least)
        moved[name] = tuple(values[given.index(axis)] for axis in wanted)
    return moved
