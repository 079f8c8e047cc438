"""The memory of one call: its slots, and the buffers that they point to."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import INT64, Array, DType

BYTE: DType = np.dtype(np.uint8)
ALIGNMENT = 64  # a cache line, and the widest vector
HANDED_OVER_BYTES = 1 << 16  # a larger result takes its buffer along, rather than being copied
_MOST_LENT_BYTES = 1 << 28  # that a frame waits to get back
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


@immutable
class Unwritten:
    """A host kernel's result that is computed straight into its buffer, which saves a copy."""

    shape: tuple[int, ...]
    dtype: DType
    write: Callable[[Array], object]

    def array(self) -> Array:
        self.write(result := np.empty(self.shape, self.dtype))
        return result


class _Loan(NamedTuple):
    """A buffer's memory that went to the caller with a result."""

    buffer: int
    address: int
    memory: Array
    owner: weakref.ref[Array]  # the base of the result and of all its views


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
        self.ownership: object = None  # that of all variables, when `variables` was filled
        self.buffer_bytes = 0
        self.memory: dict[int, Array] = {}
        self._new_loans: list[_Loan] = []  # of the last call
        self._old_loans: list[_Loan] = []  # of the one before
        self._lent_bytes = 0

    def reserve(self, buffer: int, count: int, *, keep: bool = False) -> Array:
        """The first `count` bytes of a buffer, which grows if it must. `keep` saves its data."""
        if self._new_loans:
            self._take_back()
        capacity = self.slots[buffer + 1]
        if count > capacity or not capacity:
            old = self._detach(buffer)
            if not keep:
                old = None  # freed before more is asked for
            memory = aligned_empty([max(count, capacity * 3 // 2, ALIGNMENT)], BYTE)
            if old is not None:
                memory[: len(old)] = old
            self._attach(buffer, memory.ctypes.data, memory)
        return self.memory[self.slots[buffer]][:count]

    def lend(self, buffer: int) -> Array:
        """Gives a buffer's memory to the caller, for as long as that keeps any view of it."""
        address, memory = self.slots[buffer], self._detach(buffer)
        assert memory is not None
        if self._lent_bytes + len(memory) > _MOST_LENT_BYTES:
            return memory
        owner = np.frombuffer(memory.data, BYTE)
        self._new_loans.append(_Loan(buffer, address, memory, weakref.ref(owner)))
        self._lent_bytes += len(memory)
        return owner

    def _take_back(self) -> None:
        """Refills the empty buffers whose results were dropped, as fresh pages are slow to get.

        A loan lasts for two calls, since a decoder's cache is fed to the next before it is dropped.
        """
        for buffer, address, memory, owner in (*self._old_loans, *self._new_loans):
            if owner() is None and not self.slots[buffer + 1]:
                self._attach(buffer, address, memory)
        self._old_loans = [loan for loan in self._new_loans if loan.address not in self.memory]
        self._new_loans = []
        self._lent_bytes = sum(len(loan.memory) for loan in self._old_loans)

    def _attach(self, buffer: int, address: int, memory: Array) -> None:
        self.slots[buffer], self.slots[buffer + 1] = address, len(memory)
        self.memory[address] = memory
        self.buffer_bytes += len(memory)

    def _detach(self, buffer: int) -> Array | None:
        """Takes a buffer's memory away from the frame."""
        memory = self.memory.pop(self.slots[buffer], None)
        self.buffer_bytes -= self.slots[buffer + 1]
        self.slots[buffer] = self.slots[buffer + 1] = 0
        return memory
