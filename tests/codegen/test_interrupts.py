"""Ctrl-C may land anywhere in compiling and linking."""

import signal
import subprocess
import sys

import pytest

from pooldnn.codegen import llvm

IR = "define i32 @f() { ret i32 7 }"

AT_EVERY_POINT = f"""
import ctypes, gc, itertools, signal, sys
from pooldnn.codegen import llvm

def work():
    isa = llvm.host_isas()[0]
    codes = [llvm.host_code({IR!r}, isa)]
    llvm.compile_for_host([({IR!r}, isa)], 1, lambda _, code: codes.append(code))
    library = llvm.Library(codes[1], ["f"])
    assert ctypes.CFUNCTYPE(ctypes.c_int)(library.addresses["f"])() == 7

def interrupt_once(frame, event, _):  # Python looks for signals at these events
    if event in ("call", "c_return") and "llvmlite" in frame.f_code.co_filename:
        if next(events) == point:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
work()
gc.freeze()
for point in itertools.count():
    events = itertools.count()
    try:
        sys.setprofile(interrupt_once)
        work()
    except KeyboardInterrupt:
        pass
    sys.setprofile(None)
    gc.collect()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if next(events) <= point:
        break
assert point > 100
"""


def test_nothing_is_freed_twice():
    done = subprocess.run([sys.executable, "-c", AT_EVERY_POINT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_batch_stops_at_its_next_text():
    drawn = []

    def texts():
        for number in range(9):
            drawn.append(number)
            if number == 2:
                signal.raise_signal(signal.SIGINT)
            yield IR, llvm.host_isas()[0]

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            llvm.compile_for_host(texts(), 9, lambda *_: None)
    finally:
        signal.signal(signal.SIGINT, before)
    assert drawn == [0, 1, 2]
