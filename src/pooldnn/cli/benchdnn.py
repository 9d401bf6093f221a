"""benchdnn's notation: problem strings and batch files."""

from __future__ import annotations

import codecs
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid

_ENTRY = re.compile(r"(mb|ic|[iokspd][dhw])([0-9]+)_?")
_REPEATS = re.compile(r"\s*\*([0-9]+)\Z")
_WORD = re.compile(r'#.*|(?:"[^"]*"?|[^\s"#]|\s+(?=\*))+')
# By an axis key's first letter, the value that says no more than leaving the key out.
_UNSET = {"i": 0, "o": 0, "k": 0, "s": 1, "p": 0}


class ProblemAxis(NamedTuple):
    """One axis of a problem, in pooldnn's terms: a dilation of 1 is dense."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]


@dataclass(frozen=True)
class Problem:
    """The sizes of a pooling, as a problem string gives them."""

    text: str  # as it was written, less the name and the repeat count
    name: str
    repeats: int  # how often a network has this layer
    batch: int
    channels: int
    windows: tuple[ProblemAxis, ...]

    def with_batch(self, batch: int) -> Problem:
        return replace(self, batch=batch, text=f"mb{batch}" + re.sub(r"mb[0-9]+_?", "", self.text))


def parse_problem(text: str) -> Problem:
    """Read a string such as `mb1ic64_ih112oh56kh3sh2ph1_n"stem*2"`."""
    try:
        return _problem(text.strip())
    except InvalidArguments as error:
        raise invalid("problem", text, str(error)) from None


def _problem(text: str) -> Problem:
    values: dict[str, int] = {}
    end = 0
    while entry := _ENTRY.match(text, end):
        values[entry[1]] = _number(entry[1], entry[2], 1 if entry[1].startswith("s") else 0)
        end = entry.end()
    name, repeats = _name_and_repeats(text[end:])
    if "ic" not in values:
        raise InvalidArguments("ic is missing")
    named = "".join(axis for axis in "dhw" if _is_given(values, axis))
    axes = {"w": "w", "h": "hh", "hw": "hw", "d": "ddd", "dhw": "dhw"}.get(named)
    if axes is None:
        given = f", not {' and '.join(named)}" if named else ""
        raise InvalidArguments(f"give the axes w, h (a square), h and w, d (a cube) or all{given}")
    windows = tuple(_window(values, axis) for axis in axes)
    batch, channels = values.get("mb", 2), values["ic"]
    return Problem(text[:end].rstrip("_"), name, repeats, batch, channels, windows)


def _is_given(values: dict[str, int], axis: str) -> bool:
    """Whether a problem has this axis. oneDNN's lists write a square as `ih3kh3_dh2dw2`."""
    return any(values.get(kind + axis, unset) != unset for kind, unset in _UNSET.items())


def _number(key: str, digits: str, least: int) -> int:
    significant = digits.lstrip("0")[:20] or "0"  # int() refuses thousands of digits
    if not least <= int(significant) <= checks.LIMIT:
        raise invalid("token", key + digits, f"{key} must be between {least} and {checks.LIMIT}")
    return int(significant)


def _name_and_repeats(rest: str) -> tuple[str, int]:
    """The name and the repeat count, which may stand inside the name's quotes or after them."""
    name, repeats = _without_repeats(rest)
    if name and not name.startswith("n"):
        token = re.findall(r"_*[A-Za-z]*[^A-Za-z_]*", name)[0]
        keys = "mb, ic, or one of i, o, k, s, p, d with an axis d, h or w"
        raise invalid("token", token, f"must be {keys}, then a whole number")
    name = name[1:]
    if '"' in name:
        if not re.fullmatch(r'"[^"]*"', name):
            raise invalid("token", rest, "a name takes one pair of quotes, around all of it")
        name, inner_repeats = _without_repeats(name[1:-1])
        repeats *= inner_repeats
    if not name.isprintable():
        raise invalid("token", rest, "a name must be printable text")
    return name, repeats


def _without_repeats(text: str) -> tuple[str, int]:
    count = _REPEATS.search(text)
    return (text[: count.start()], _number("*", count[1], 1)) if count else (text, 1)


def _truncated(numerator: int, denominator: int) -> int:
    return abs(numerator) // denominator * (-1 if numerator < 0 else 1)


def _window(values: dict[str, int], axis: str) -> ProblemAxis:
    for key in "i" + axis, "k" + axis:
        if not values.get(key):
            rule = "each axis that is mentioned needs i and k"
            raise InvalidArguments(f"{key} is missing or 0: {rule}")
    size, kernel, stride = values["i" + axis], values["k" + axis], values.get("s" + axis, 1)
    dilation = values.get("d" + axis, 0) + 1
    extent = (kernel - 1) * dilation + 1
    out, before = values.get("o" + axis), values.get("p" + axis)
    if not out:
        before = before or 0
        out = _truncated(size - extent + 2 * before, stride) + 1
        if out < 1:
            raise invalid("token", f"k{axis}{kernel}", f"leaves no output from i{axis}{size}")
    total = (out - 1) * stride - size + extent
    before = _truncated(total, 2) if before is None else before
    return ProblemAxis(size, kernel, stride, dilation, (before, total - before))


def read_batch(path: Path) -> list[Problem]:
    """The problems of a file, which white space separates. `#` starts a comment."""
    problems: list[Problem] = []
    with path.open("rb") as file:
        is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Bytes of another encoding do no harm in a comment, so only problems are checked for them.
        lines = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8", errors="replace")
        for number, line in enumerate(lines, 1):
            text = line.lstrip("\ufeff").strip()  # joined files have a mark on later lines too
            words = [word for word in _WORD.findall(text) if not word.startswith("#")]
            try:
                problems += map(_batch_problem, words)
            except InvalidArguments as error:
                raise InvalidArguments(f"{path}:{number}: {error}") from None
    if not problems:
        raise InvalidArguments(f"{path} holds no problem")
    return problems


def _batch_problem(word: str) -> Problem:
    if "\N{REPLACEMENT CHARACTER}" in word or "\0" in word:
        raise invalid("token", word, "is not UTF-8 text; save the file as UTF-8")
    if word.startswith("--"):
        raise invalid("token", word, "options go on the command line, not in a batch file")
    return parse_problem(word)
