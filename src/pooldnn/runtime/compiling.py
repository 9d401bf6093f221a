"""From IR that is yet to be written to object code: off the disk, or else through LLVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import BASELINES, Isa
from pooldnn.core.progress import progress
from pooldnn.runtime import disk
from pooldnn.runtime.fingerprint import fingerprint


class Source(NamedTuple):
    subject: object  # all that the IR depends on, beside pooldnn's own source
    isa: Isa
    write_ir: Callable[[], str]


def object_files(sources: Sequence[Source]) -> tuple[list[bytes], int]:
    """Each one's code for this process, and how many of them had to be compiled."""
    cache = disk.usable_cache()
    keys = [fingerprint((each.subject, each.isa)) if cache else None for each in sources]
    codes = [(cache and key and cache.read(key)) or b"" for key in keys]
    missing = [index for index, code in enumerate(codes) if not code]
    texts = ((sources[index].write_ir(), sources[index].isa) for index in missing)
    with progress("compiling", len(missing)) as advance:

        def keep(number: int, code: bytes) -> None:
            codes[missing[number]] = code
            if cache and (key := keys[missing[number]]):
                cache.write(key, code)
            advance()

        llvm.compile_for_host(texts, len(missing), keep)
    return codes, len(missing)


def lasting_library(name: str, write_ir: Callable[[], str], symbols: Sequence[str]) -> llvm.Library:
    """Code around kernels, which every host of this architecture runs and nothing unloads."""
    (code,), _ = object_files([Source(name, BASELINES[llvm.host_arch()], write_ir)])
    library = llvm.Library(code, symbols)
    library.keep_forever()
    return library
