"""Tensors between pages that fault, so that a stray read or write cannot pass unseen."""

import ctypes as ct
import mmap
import sys

import numpy as np

import pooldnn as dnn
from pooldnn.core.memory import logical

SIDES = ("start", "end")

if sys.platform == "win32":
    _PRIVATE, _PAGE_NOACCESS = {}, 1

    def _forbid(address, size):
        before = ct.byref(ct.c_ulong())
        if not ct.windll.kernel32.VirtualProtect(address, size, _PAGE_NOACCESS, before):
            raise ct.WinError()

else:
    _PRIVATE, _PROT_NONE = {"flags": mmap.MAP_PRIVATE}, 0
    _mprotect = ct.CDLL(None, use_errno=True).mprotect

    def _forbid(address, size):
        if _mprotect(address, size, _PROT_NONE):
            raise OSError(ct.get_errno(), "cannot protect a guard page")


def _fenced_pages(nbytes):
    """At least `nbytes` of seeded garbage, with a page that faults on either side."""
    page = mmap.PAGESIZE
    size = -(-nbytes // page) * page
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * page, **_PRIVATE), np.uint8)
    for fence in whole[:page], whole[-page:]:
        _forbid(ct.c_void_p(fence.ctypes.data), ct.c_size_t(page))
    pages = whole[page : page + size]
    pages.view(np.uint64)[:] = np.random.PCG64(nbytes).random_raw(size // 8)
    return pages


def _flush(pages, nbytes, side, misalign):
    start = {"start": misalign, "end": pages.size - nbytes - misalign}[side]
    return pages[start : start + nbytes]


def guarded_bytes(nbytes, side="end", misalign=0):
    """Garbage bytes whose `side` is `misalign` bytes away from a guard page."""
    return _flush(_fenced_pages(nbytes + misalign), nbytes, side, misalign)


class Guarded(dnn.Memory):
    """A `Memory` for any descriptor, whose `side` is `misalign` bytes away from a guard page.

    `values` are in logical order. All else holds garbage: gaps, a blocked tail, and with no
    `values` the tensor itself.
    """

    def __init__(self, desc, values=None, *, side="end", misalign=0):
        self.pages = _fenced_pages(desc.nbytes + misalign)
        self._place = desc.nbytes, side, misalign
        super().__init__(desc, _flush(self.pages, *self._place))
        if values is not None:
            self._assign(np.broadcast_to(values, desc.dims))
        self.initial_pages = self.pages.copy()

    def _assign(self, values):
        block = self.desc.block
        if not block:
            logical(self.array, self.desc)[...] = values
            return
        for lane in range(min(block, values.shape[1])):
            channels = values[:, lane::block]
            self.array[:, : channels.shape[1], ..., lane] = channels

    @property
    def values(self):
        """A copy in logical order."""
        return logical(self.array, self.desc).copy()

    def is_untouched(self):
        return np.array_equal(self.pages, self.initial_pages)

    def gaps_are_untouched(self):
        """Whether every byte that belongs to no element is as it was at first."""
        expected = self.initial_pages.copy()
        dnn.Memory(self.desc, _flush(expected, *self._place)).array[...] = self.array
        return np.array_equal(self.pages, expected)

    def tail_is_zero(self):
        """Whether the lanes past the last channel of a blocked layout hold zero bits."""
        used = self.desc.dims[1] % (self.desc.block or 1)
        return not used or not any(self.array[:, -1, ..., used:].tobytes())
