"""`dnn.export`: checking its arguments, and writing files together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid, own_memory_errors
from pooldnn.core.files import replacing
from pooldnn.exporting.names import check_name
from pooldnn.exporting.network import ExportedNetwork
from pooldnn.exporting.primitive import primitive_files
from pooldnn.graph.network import Network, OwnCopy, why_several_calls
from pooldnn.runtime.dispatch import PrimitiveDesc


class _Default(str):
    """A name that the caller did not choose."""


_POOL = _Default("pool")


@own_memory_errors()
def export(
    pd: PrimitiveDesc | Network,
    folder: str | os.PathLike[str],
    name: str = _POOL,
    *,
    weights: Any = None,
) -> tuple[Path, Path]:
    """Write `NAME.o` and `NAME.h` into `folder`, which is made if need be, and return their paths.

    `pd` is a forward primitive, with its packed `weights` if it takes any, or a network, whose
    default name is `net`. The object file is position-independent ELF, and needs no symbol.
    """
    if isinstance(pd, OwnCopy) and (reason := why_several_calls(pd)):
        raise Unimplemented(reason)
    if not isinstance(pd, PrimitiveDesc | Network):
        raise invalid("pd", pd, "must be a PrimitiveDesc, or a Network whose shapes are all given")
    if not isinstance(folder, str | os.PathLike) or not isinstance(os.fspath(folder), str):
        raise invalid("folder", folder, "must be a path")
    check_name(name)
    if isinstance(pd, PrimitiveDesc):
        code, header = primitive_files(pd, name, weights)
    elif weights is not None:
        raise InvalidArguments("a network has its own weights, and takes no others")
    else:
        name = "net" if name is _POOL else name
        code, header = ExportedNetwork(pd, name).files()
    write_together(folder, {f"{name}.o": code, f"{name}.h": header})
    return Path(folder, f"{name}.o"), Path(folder, f"{name}.h")


def write_together(folder: str | os.PathLike[str], files: Mapping[str, bytes]) -> None:
    """Write files into a folder. None replaces what is there until all are written."""
    paths = [Path(folder, name) for name in files]
    try:
        for path in filter(Path.is_dir, paths):
            raise IsADirectoryError(f"{path.name} is a folder")
        Path(folder).mkdir(parents=True, exist_ok=True)
        with replacing(paths) as opened:
            for file, content in zip(opened, files.values(), strict=True):
                file.write(content)
    except (OSError, ValueError) as error:
        raise invalid("folder", os.fspath(folder), f"cannot be written to: {error}") from None
