"""Which axes of a file's array `pooldnn run` pools, where the file says what its axes are."""

from __future__ import annotations

from pooldnn.cli.formats.meaning import Meaning, Source, letter_of
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.functional.axes import Keywords, for_axes, with_named_axes

_CHANNELS = "CS"


def with_axes(source: Source, options: Keywords) -> Keywords:
    """The options with `axes` spelled out as numbers, and per-axis values for those alone."""
    shape, meaning, axes = source.data.shape, source.meaning, options["axes"]
    letters = meaning.letters or "".join(map(letter_of, meaning.dims))
    if axes is None:
        options = options | {"axes": _usual_axes(letters, bool(meaning.dims), options["kernel"])}
    elif isinstance(axes, tuple) and isinstance(axes[0], str):
        options = options | {"axes": tuple(_numbered(meaning, name) for name in axes)}
    padding = options["padding"]
    if isinstance(padding, tuple) and len(padding) == 1:  # one pair stands for all pooled axes
        options = with_named_axes(shape, options | {"padding": 0})
        options["padding"] = padding * len(options["axes"])
    is_chosen = axes is not None or _sides(options["kernel"]) > 3
    options = with_named_axes(shape, options)
    for axis in options["axes"] if letters and not is_chosen else ():
        own = for_axes(options, options["axes"], (axis,))
        if letters[axis] in _CHANNELS and not _passes_on(own):
            raise InvalidArguments(
                f"{source.path} has the axes {', '.join(meaning.dims) or letters}, so this kernel "
                "would pool its channels; if that is meant, pass --axes "
                + ",".join(map(str, options["axes"]))
            )
    return options


def along_shared_dims(dims: tuple[str, ...], first: Source, options: Keywords) -> Keywords:
    """The `first` variable's windows, for another. One with none of their dimensions is copied."""
    shared = tuple(axis for axis in options["axes"] if first.meaning.dims[axis] in dims)
    if not shared:
        window = {"kernel": 1, "stride": 1, "padding": 0, "dilation": 1, "axes": (len(dims) - 1,)}
        gaps = {"nodata": None, "min_count": 1, "ddof": 0}
        return options | window | gaps | {"alg": "max", "dtype": None}
    axes = tuple(dims.index(first.meaning.dims[axis]) for axis in shared)
    return for_axes(options, options["axes"], shared) | {"axes": axes}


def _sides(kernel: object) -> int:
    return len(kernel) if isinstance(kernel, tuple) else 0


def _usual_axes(letters: str, is_dataset: bool, kernel: object) -> tuple[int, ...] | None:
    """The rows and columns, and for a third side the depth, or else the time or the pages."""
    sides = _sides(kernel)
    if letters.count("Y") != 1 or letters.count("X") != 1 or sides not in (0, 2, 3):
        return None
    axes = [letters.index("Y"), letters.index("X")]
    is_volume = not sides and is_dataset and len(letters) == 5 and "Z" in letters  # as in the calls
    if sides == 3 or is_volume:
        others = [axis for axis, letter in enumerate(letters) if letter not in f"YX{_CHANNELS}"]
        if not others:
            return None
        axes.append(letters.index("Z") if "Z" in letters else others[-1])
    return tuple(sorted(axes))


def _numbered(meaning: Meaning, name: str) -> int:
    """The axis with this dimension name, or this letter."""
    if name in meaning.dims:
        return meaning.dims.index(name)
    if name.upper() in list(meaning.letters):
        return meaning.letters.index(name.upper())
    known = ", ".join(meaning.dims or meaning.letters)
    raise invalid("--axes", name, f"the axes are {known}" if known else "the axes have no names")


def _passes_on(options: Keywords) -> bool:
    """Whether the window on one axis is a single element, and leaves none out."""
    return options["kernel"] in (1, (1,)) and options["stride"] in (None, 1, (1,))
