"""`dnn.export`: what it covers, and writing its two files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from pooldnn.core import checks
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.core.files import replacing
from pooldnn.export.header import header
from pooldnn.export.names import check_name
from pooldnn.export.object_file import object_file
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, program_of, ranking_of
from pooldnn.runtime.tuned import Tuned


def export(
    pd: PrimitiveDesc, folder: str | os.PathLike[str], name: str = "pool"
) -> tuple[Path, Path]:
    """Write `NAME.o` and `NAME.h` into `folder`, which is made if need be, and return their paths.

    `pd` is forward-inference pooling on a generated kernel, for any ISA. The object file is
    position-independent ELF, and needs no symbol but `memcpy` and `memset`.
    """
    checks.instance("pd", pd, PrimitiveDesc)
    if not isinstance(folder, str | os.PathLike) or not isinstance(os.fspath(folder), str):
        raise invalid("folder", folder, "must be a path")
    check_name(name)
    _check_covered(pd)
    paths = Path(folder, f"{name}.o"), Path(folder, f"{name}.h")
    files = dict(zip(paths, object_and_header(pd, name), strict=True))
    try:
        _write_together(files)
    except (OSError, ValueError) as error:
        raise invalid("folder", os.fspath(folder), f"cannot be written to: {error}") from None
    return paths


def _check_covered(pd: PrimitiveDesc) -> None:
    desc, covered = pd.desc, "export covers forward_inference pooling only"
    if not isinstance(desc, PoolingDesc):
        raise Unimplemented(f"{covered}, not a {type(desc).__name__}")
    if desc.prop != "forward_inference":
        raise Unimplemented(f"{covered}, not {desc.prop}")
    if program_of(pd) is None:
        tuned = (impl for impl in ranking_of(pd) if isinstance(impl, Tuned))
        answers = "".join(f"\n  {i.name}: {i.declines(desc) or 'It accepts.'}" for i in tuned)
        raise Unimplemented(
            f"{pd.impl_name} is not generated code, so it cannot be exported. "
            + (f"Those that are:{answers}" if answers else "Give the engine an ISA.")
        )


def object_and_header(pd: PrimitiveDesc, name: str) -> tuple[bytes, bytes]:
    """For any generated kernel. Its function takes the inputs, then the outputs."""
    program = program_of(pd)
    assert program is not None
    arguments = dict(sorted(arguments_of(pd).items(), key=lambda item: item[1].output))
    return object_file(name, list(arguments), program), header(name, pd, arguments).encode()


def _write_together(files: Mapping[Path, bytes]) -> None:
    """Files of one folder. None replaces what is there until all are written."""
    (folder,) = {path.parent for path in files}
    for path in files:
        if path.is_dir():
            raise IsADirectoryError(f"{path.name} is a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(list(files)) as opened:
        for file, content in zip(opened, files.values(), strict=True):
            file.write(content)
