"""Running windows over whole rows or slabs, in blocks of outputs that share a tap (van Herk).

Three outputs with windows of five taps take five steps. Each adds some taps to a slot:

    tap      0 1 2 3 4 5 6    slot        output
    step 0     #              suffix 1
    step 1   # .              suffix 0
    step 2       # # #        prefix      0, with suffix 0        # a tap that the step adds
    step 3       . . . #      prefix      1, with suffix 1        . one that it has from before
    step 4       . . . . #    prefix      2, alone
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, overload

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import I64, Int, Value

EMPTY, PREFIX, _FIRST_SUFFIX = 0, 1, 2  # slots; the caller keeps the identity in the empty one


class Growth(NamedTuple):
    """One step, which sets the slot `to` to the slot `so_far` and the taps `first` to `stop`."""

    to: Int
    so_far: Int
    first: Int
    stop: Int
    output: Int  # from 0 on, that output is then `to` combined with the slot `suffix`
    suffix: Int


@overload
def slots_for(outputs: int) -> int: ...
@overload
def slots_for(outputs: Value) -> Value: ...
def slots_for(outputs: Int) -> Int:
    return outputs + _FIRST_SUFFIX - 1


def growths(b: Builder, outputs: Int, taps: int, stride: int) -> Iterator[Growth]:
    """Emit one body for all the steps of a block. Its windows must have a tap in common."""
    if not isinstance(outputs, Value) and outputs == 1:
        yield Growth(PREFIX, EMPTY, 0, taps, 0, EMPTY)
        return
    last = b.value(outputs - 1, I64)

    def suffix(number: Value) -> Value:
        return b.select(number < last, number + _FIRST_SUFFIX, EMPTY)

    with b.loop(0 - last, last + 1, never_empty=True) as step:
        output = b.value(step, I64)
        is_suffix, number = output < 0, ~output
        stop = b.select(is_suffix, (number + 1) * stride, output * stride + taps)
        yield Growth(
            to=b.select(is_suffix, suffix(number), PREFIX),
            so_far=b.select(is_suffix, suffix(number + 1), b.min(output, PREFIX)),
            first=b.select(output.eq(0), last * stride, stop - stride),
            stop=stop,
            output=output,
            suffix=suffix(output),
        )
