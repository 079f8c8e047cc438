"""The memory of one call: its slots, and the buffers that they point to."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.ir.dtypes import INT64, Array, DType

BYTE: DType = np.dtype(np.uint8)
ALIGNMENT = 64  # a cache line, and the widest vector
HANDED_OVER_BYTES = 1 << 18  # a larger result takes its buffer along, rather than being copied
# A view into one buffer is made five times as fast as an array from an address. None starts at 0.
_START = 64
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_START)).toreadonly()


def aligned_empty(shape: Sequence[int], dtype: DType) -> Array:
    count = math.prod(shape) * dtype.itemsize
    raw = np.empty(count + ALIGNMENT, BYTE)
    start = -raw.ctypes.data % ALIGNMENT
    return np.ndarray(shape, dtype, raw, start)


def aligned_copy(x: Array) -> Array:
    copy = aligned_empty(x.shape, x.dtype)
    copy[...] = x
    return copy


def array_at(address: int, shape: Sequence[int], dtype: DType) -> Array:
    """A read-only view of memory that it does not keep alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _ALL_MEMORY, address - _START)


class Frame:
    """The state of one call. A frame serves one call at a time, and is kept for later ones.

    A buffer is two neighbouring slots: an address and a capacity. Generated code may swap buffers,
    so their memory is found by address.
    """

    def __init__(self, first_values: Sequence[int]) -> None:
        self._words = aligned_empty([len(first_values)], INT64)
        self._words[:] = first_values
        self.address: int = self._words.ctypes.data
        self.slots = self._words.data.cast("B").cast("q")  # faster to index than an array
        self.held: dict[int, Any] = {}  # values that only NumPy can use, and borrowed feeds
        self.staged: dict[int, Array] = {}  # where small feeds are copied to
        self.weights: dict[int, Array] = {}  # by their slots, all of one moment
        self.weights_version = self.changes = -1  # of its weights' variables, and of all
        self.variables: dict[int, Array] = {}  # by their slots
        self.buffer_bytes = 0
        self.memory: dict[int, Array] = {}

    def reserve(self, buffer: int, count: int, *, keep: bool = False) -> Array:
        """The first `count` bytes of a buffer, which grows if it must. `keep` saves its data."""
        capacity = self.slots[buffer + 1]
        if count > capacity or not capacity:
            old = self.detach(buffer)
            if not keep:
                old = None  # freed before more is asked for
            memory = aligned_empty([max(count, capacity * 3 // 2, ALIGNMENT)], BYTE)
            if old is not None:
                memory[: len(old)] = old
            self.slots[buffer], self.slots[buffer + 1] = memory.ctypes.data, len(memory)
            self.memory[self.slots[buffer]] = memory
            self.buffer_bytes += len(memory)
        return self.memory[self.slots[buffer]][:count]

    def detach(self, buffer: int) -> Array | None:
        """Takes a buffer's memory away from the frame."""
        memory = self.memory.pop(self.slots[buffer], None)
        self.buffer_bytes -= self.slots[buffer + 1]
        self.slots[buffer] = self.slots[buffer + 1] = 0
        return memory
