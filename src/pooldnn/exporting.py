"""A kernel to take away: an object file and the C header that declares it."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import I32, I64, PTR, Int
from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.core.files import replacing
from pooldnn.core.memory import ALIGNMENT
from pooldnn.kernel.program import Program
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import Argument, definition_of
from pooldnn.runtime.native import scratch_stride
from pooldnn.runtime.threads import emit_share
from pooldnn.runtime.tuned import Tuned

_LONGEST_NAME = 200  # it must fit a file's name too

# What a name must not match, and why. A space separates alternatives.
_TAKEN_NAMES = {
    "is a keyword of C or C++": """
        alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
        char16_t char32_t class co_await co_return co_yield compl concept const const_cast
        consteval constexpr constinit continue contract_assert decltype default delete do double
        dynamic_cast else enum explicit export extern false float for friend goto if inline int
        long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
        public register reinterpret_cast requires restrict return short signed sizeof static
        static_assert static_cast struct switch template this thread_local throw true try typedef
        typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t
        while xor xor_eq""",
    "is reserved for the compiler": r"""
        _[A-Z_]\w* _(start|init|fini|exit|end|edata|etext) main std linux unix""",
    "is one that the header uses": r"""
        u?int\w*_t (U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|WIDTH|C) POOLDNN_\w*_H""",
    "belongs to the C library": r"""
        mem(cpy|set|move|cmp|chr) str(n?(cpy|cat|cmp)|len|r?chr|str) (m|c|re|aligned_)alloc free
        abort exit assert errno l{0,2}(abs|div) s?rand qsort time clock signal raise system remove
        rename (v?(f|s|sn)?printf) [fs]?scanf f?(put|get)[cs] (put|get)char std(in|out|err)
        f(open|close|read|write|flush|seek|tell) (size|ptrdiff)_t NULL EOF
        (a?(sin|cos|tan)h?|exp2?|log(2|10)?|pow|sqrt|cbrt|hypot|erf|nan)[fl]?
        (fabs|fmax|fmin|fma|fmod|floor|ceil|trunc|round|rint)[fl]?""",
}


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
    _check_name(name)
    _check_covered(pd)
    paths = Path(folder, f"{name}.o"), Path(folder, f"{name}.h")
    files = dict(zip(paths, object_and_header(pd, name), strict=True))
    try:
        _write_together(files)
    except (OSError, ValueError) as error:
        raise invalid("folder", os.fspath(folder), f"cannot be written to: {error}") from None
    return paths


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise invalid("name", name, "must be a C identifier: letters, digits and underscores")
    if len(name) > _LONGEST_NAME:
        raise invalid("name", name, f"must have at most {_LONGEST_NAME} characters")
    for complaint, patterns in _TAKEN_NAMES.items():
        if re.fullmatch("|".join(patterns.split()), name):
            raise invalid("name", name, complaint)


def _check_covered(pd: PrimitiveDesc) -> None:
    desc, covered = pd.desc, "export covers forward_inference pooling only"
    if not isinstance(desc, PoolingDesc):
        raise Unimplemented(f"{covered}, not a {type(desc).__name__}")
    if desc.prop != "forward_inference":
        raise Unimplemented(f"{covered}, not {desc.prop}")
    if pd._program is None:
        tuned = (impl for impl in pd._ranking if isinstance(impl, Tuned))
        answers = "".join(f"\n  {i.name}: {i.declines(desc) or 'It accepts.'}" for i in tuned)
        raise Unimplemented(
            f"{pd.impl_name} is not generated code, so it cannot be exported. "
            + (f"Those that are:{answers}" if answers else "Give the engine an ISA.")
        )


@default_mode()
def object_and_header(pd: PrimitiveDesc, name: str) -> tuple[bytes, bytes]:
    """For any generated kernel. Its function takes the inputs, then the outputs."""
    program = pd._program
    assert program is not None
    given = definition_of(pd.desc).arguments(pd.desc, pd._impl)
    arguments = dict(sorted(given.items(), key=lambda item: item[1].output))
    # No C identifier has a dot, so the two functions cannot clash.
    kernel = replace(program, name=f"kernel.{name}").builder()
    kernel.internal = True
    ir = module(_entry(name, list(arguments), program, kernel.name), kernel)
    return llvm.object_code(ir, program.isa), _header(name, pd, arguments).encode()


def _entry(name: str, order: Sequence[str], program: Program, kernel: str) -> Builder:
    """The function that C calls. It runs one share; an id out of range does nothing."""
    b = Builder(name, [*(PTR for _ in order), PTR, I32, I32])
    *pointers, scratch, thread, threads = b.parameters
    tensors = dict(zip(order, pointers, strict=True))
    words: list[Int] = [*map(tensors.__getitem__, program.tensors), *program.sizes]
    arguments = b.effect(PTR, f"alloca [{len(words)} x i64], align 8")
    for index, word in enumerate(words):
        b.store(arguments.at(index, I64), b.value(word, I64))
    thread, threads = thread.to(I64), threads.to(I64)
    with b.when((thread >= 0) & (thread < threads)):
        share = emit_share(b, program.items, thread, threads)
        b.call_void(kernel, arguments, *share, scratch.at(thread * scratch_stride(program)))
    return b


def _c_type(dtype: DType) -> str:
    """C99 has no 16-bit float, so those travel as their bits."""
    if dtype.is_float:
        return {2: "uint16_t", 4: "float", 8: "double"}[dtype.size]
    return f"{'int' if dtype.bounds[0] else 'uint'}{8 * dtype.size}_t"


def _comment(name: str, pd: PrimitiveDesc, tensors: Mapping[str, Argument]) -> str:
    problem = pd.desc.model_dump(
        mode="json", exclude={"src", "dst"}, exclude_defaults=True, serialize_as_any=True
    )
    paragraphs = [
        f"Pooling, generated by pooldnn with {pd.impl_name}.",
        ", ".join(f"{field}={value}" for field, value in problem.items()),
        "",
        *(f"{tensor}: {spec.md}, {spec.md.nbytes} bytes" for tensor, spec in tensors.items()),
        "",
        "Each pointer is to the element at index 0 of every axis, and dst overlaps no input. "
        "A call does share thread_id of num_threads; (0, 1) does all the work. Shares may run in "
        f"any order or at once. All take the same scratch: num_threads * {name.upper()}"
        f"_SCRATCH_BYTES bytes, aligned to {ALIGNMENT}, or NULL if that is 0.",
    ]
    lines = (line for text in paragraphs for line in textwrap.wrap(text, 96) or [""])
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


def _header(name: str, pd: PrimitiveDesc, arguments: Mapping[str, Argument]) -> str:
    tensors = {key.replace("s[", "").rstrip("]"): spec for key, spec in arguments.items()}
    pointers = ", ".join(
        f"{'' if spec.output else 'const '}{_c_type(spec.md.dtype)} *{tensor}"
        for tensor, spec in tensors.items()
    )
    return f"""\
{_comment(name, pd, tensors)}
#ifndef POOLDNN_{name}_H
#define POOLDNN_{name}_H

#include <stdint.h>

#define {name.upper()}_SCRATCH_BYTES {pd.scratchpad_size(1)}

#ifdef __cplusplus
extern "C" {{
#endif

void {name}({pointers}, void *scratch, int thread_id, int num_threads);

#ifdef __cplusplus
}}
#endif

#endif
"""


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
