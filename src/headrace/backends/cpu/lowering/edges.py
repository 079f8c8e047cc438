"""Lowers the two ends of a plan: how feeds get in, and how results get out."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.places import (
    InMemory,
    Reader,
    Writer,
    fits_memory,
    size_setter,
    writer,
)
from headrace.backends.cpu.vm.memory import Frame, aligned_empty
from headrace.backends.host import for_caller
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array

_COPIED_BYTES = 1 << 14  # copying this much is cheaper than asking NumPy for an address
_HANDED_OVER_BYTES = 1 << 18  # a larger result takes its buffer along, rather than being copied


def feeder(context: Context, x: Tensor) -> Writer:
    program, type = context.program, x.type
    if type.items or not fits_memory(type):
        context.settle(x, context.blank_place(type))
        return writer(program, context.place(x), type)
    slot, count, set_sizes = program.slot(), byte_count(type), size_setter(program, type)
    context.define(x, InMemory((slot,)))

    def copy(frame: Frame, value: Array) -> None:
        if slot not in frame.staged:
            frame.staged[slot] = aligned_empty(value.shape, type.dtype)
            frame.slots[slot] = frame.staged[slot].ctypes.data
        frame.staged[slot][...] = value

    def borrow(frame: Frame, value: Array) -> None:
        set_sizes(frame, value)
        if not (value.flags.c_contiguous and value.flags.aligned):
            value = value.copy()
        frame.held[slot], frame.slots[slot] = value, value.ctypes.data

    return copy if isinstance(count, int) and 0 < count <= _COPIED_BYTES else borrow


def collector(context: Context, x: Tensor, *, repeated: bool) -> Reader:
    """Gives a result that belongs to the caller. A `repeated` one is collected more than once."""
    context.program.node_label = x.producer.label
    (read,), place, type = context.readers([x]), context.place(x), x.type
    if type.items or not isinstance(place, InMemory) or not place.is_sole_user or repeated:
        return lambda frame: for_caller(x, read(frame))
    (buffer,), dtype = place.pointers, type.dtype
    dims, count = (
        [context.program.size(n) for n in type.known_dims],
        context.program.size(byte_count(type)),
    )

    def collect(frame: Frame) -> Any:
        slots = frame.slots
        shape, needed = [slots[slot] for slot in dims], slots[count]
        if needed >= _HANDED_OVER_BYTES and 2 * needed > slots[buffer + 1]:
            return np.ndarray(shape, dtype, frame.detach(buffer))
        return np.ndarray(shape, dtype, frame.memory.get(slots[buffer])).copy()

    return collect
