"""The C header that declares exported functions."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from pooldnn.core.dtypes import DType

_MASKED = str.maketrans({"*": r"\x2a", "?": r"\x3f"})  # they could end a comment, or be a trigraph


def c_type(dtype: DType) -> str:
    """A dtype's name in C. C99 has no 16-bit float, so those travel as their bits."""
    if dtype.is_float:
        return {2: "uint16_t", 4: "float", 8: "double"}[dtype.size]
    return f"{'int' if dtype.bounds[0] else 'uint'}{8 * dtype.size}_t"


def pointer(name: str, dtype: DType, *, output: bool) -> str:
    return f"{'' if output else 'const '}{c_type(dtype)} *{name}"


def harmless(text: str) -> str:
    """Any text in quotes, in a form that may stand in a comment."""
    return ascii(text).translate(_MASKED)


def header(name: str, paragraphs: Iterable[str], macros: list[str], functions: list[str]) -> bytes:
    """The text of a header. Each macro's name gets `name`, in upper case, before it."""
    lines = (line for text in paragraphs for line in textwrap.wrap(text, 96) or [""])
    comment = "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])
    definitions = "\n".join(f"#define {name.upper()}_{macro}" for macro in macros)
    declarations = "\n".join(f"void {function};" for function in functions)
    return f"""\
{comment}
#ifndef POOLDNN_{name}_H
#define POOLDNN_{name}_H

#include <stdint.h>

{definitions}

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
""".encode()
