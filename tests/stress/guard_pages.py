"""Puts all that generated code can point to beside a page that no one may touch.

A stray read or write then ends the process, so call `install` only in one of its own.
"""

import ctypes
import math
import mmap
import sys

import numpy as np

import headrace as hr
from headrace.backends.cpu import (
    backend,  # noqa: F401
    executable,
)
from headrace.backends.cpu.vm import memory
from headrace.compiler.weights import Weight

_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
SIDES = ("after", "before")


def guarded_empty(shape, dtype, side):
    """An array whose last byte, or its first, touches such a page."""
    count, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
    room = count + -count % page
    try:
        raw = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    except (OSError, OverflowError) as error:
        raise MemoryError(error) from None
    for offset in (0, page + room):
        assert _protect(raw.ctypes.data + offset, page, 0) == 0
    return np.ndarray(shape, dtype, raw, page + (room - count if side == "after" else 0))


def install(side):
    def empty(shape, dtype):
        return guarded_empty(shape, dtype, side)

    def copy(x):
        if not isinstance(x, np.ndarray) or x.dtype.hasobject:
            return x
        guarded = empty(x.shape, x.dtype)
        guarded[...] = x
        return guarded

    plain, array, run = memory.aligned_empty, Weight.array, executable.NativeExecutable.run
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{hr.__name__}.") and vars(module).get("aligned_empty") is plain:
            module.aligned_empty = empty
    memory.ALIGNMENT = 1  # which is also the least size of a buffer
    Weight.array = lambda weight: copy(array(weight))
    executable.NativeExecutable.run = lambda self, feeds, *rest: run(
        self, list(map(copy, feeds)), *rest
    )
