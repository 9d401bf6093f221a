"""The names that an exported function and its parameters may have."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from pooldnn.core.errors import invalid

_LONGEST_NAME = 200  # it must fit a file's name too
_LONGEST_PARAMETER = 40
_MORE_MACROS = "complex", "imaginary", "noreturn", "math_errhandling"  # of C's own headers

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
        f(open|close|read|write|flush|seek|tell) (size|ptrdiff)_t NULL EOF ato(f|i|ll?)
        strto(f|l?d|u?ll?) (posix|pthread)_\w+ clock_(get|set)time
        (a?(sin|cos|tan)h?|exp2?|log(2|10)?|pow|sqrt|cbrt|hypot|erf|nan)[fl]?
        (fabs|fmax|fmin|fma|fmod|floor|ceil|trunc|round|rint)[fl]?""",
}


def check_name(name: object) -> None:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise invalid("name", name, "must be a C identifier: letters, digits and underscores")
    if len(name) > _LONGEST_NAME:
        raise invalid("name", name, f"must have at most {_LONGEST_NAME} characters")
    if complaint := _why_taken(name):
        raise invalid("name", name, complaint)


def _why_taken(name: str) -> str | None:
    for complaint, patterns in _TAKEN_NAMES.items():
        if re.fullmatch("|".join(patterns.split()), name):
            return complaint
    return None


def parameter_names(names: Iterable[str], beside: Iterable[str]) -> list[str]:
    """Distinct identifiers that resemble any text. They are in lower case, as few macros are."""
    taken, chosen = {*beside, *_MORE_MACROS}, []
    for name in names:
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:_LONGEST_PARAMETER].rstrip("_")
        stem = stem if stem[:1].isalpha() else f"tensor_{stem}".rstrip("_")
        tries = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        chosen.append(next(each for each in tries if each not in taken and not _why_taken(each)))
        taken.add(chosen[-1])
    return chosen
