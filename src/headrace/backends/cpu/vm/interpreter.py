"""The host's side of a run: an interpreter of a program's feeds, side exits and results."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.backends.cpu.strings.choosing import packed_kernel
from headrace.backends.cpu.vm import list_layout, program as records
from headrace.backends.cpu.vm.memory import (
    HANDED_OVER_BYTES,
    Frame,
    Unwritten,
    aligned_empty,
    array_at,
)
from headrace.backends.cpu.vm.program import (
    BorrowArray,
    DenseValue,
    HeldValue,
    HostCall,
    StageArray,
)
from headrace.backends.host import for_caller, out_of_memory, require_types, run_op
from headrace.errors import RunError, ShapeError
from headrace.ir import sizes
from headrace.ir.types import TensorType, format_dims


class HostInterpreter:
    """Does to a frame what a program's records say. It keeps no state of a run."""

    def __init__(self, program: records.Program) -> None:
        self._exits, self._unknowns = program.exits, program.unknowns
        calls = (x for x, _ in program.exits.values() if isinstance(x, HostCall) and x.packed)
        self._packed_kernels = {call: packed_kernel(call.op) for call in calls}

    def side_exit(self, frame: Frame, position: int) -> int:
        """Does the work of the side exit at a position, and gives the position to resume at."""
        (exit, resume), slots = self._exits[position], frame.slots
        match exit:
            case HostCall():
                self._call(frame, exit)
            case records.MoveValues(sources, sinks):
                for sink, value in zip(sinks, [_read(frame, x) for x in sources], strict=True):
                    self.write(frame, sink, value)
            case records.LoadCondition(label, op, source, slot):
                require_types(label, op, [TensorType.of(value := _read(frame, source))])
                slots[slot] = min(int(value.item()), 2**62)
            case records.GrowBuffer(label, buffer, count, keep):
                try:
                    frame.reserve(buffer, slots[count], keep=keep)
                except (MemoryError, ValueError):
                    raise RunError(
                        f"Node {label}: out of memory, for a result of {slots[count]:,} bytes."
                    ) from None
            case records.RaiseError(message):
                raise RunError(message)
            case records.RaiseShapeError(label, op, declared):
                types = [x.bound(self._values_in(frame)) for x in declared]
                require_types(label, op, types)
                raise ShapeError(f"Node {label}: it cannot take {', '.join(map(str, types))}.")
        return resume

    def _call(self, frame: Frame, call: HostCall) -> None:
        values = [_read(frame, x) for x in call.inputs]
        if call.copies_inputs:
            values = [x.copy() if isinstance(x, np.ndarray) else x for x in values]
        checks = call.guards is None or any(map(frame.slots.__getitem__, call.guards))
        results = run_op(call.label, call.op, values, checks, self._packed_kernels.get(call))
        try:
            for sink, result in zip(call.outputs, results, strict=bool(call.outputs)):
                self.write(frame, sink, result)
        except MemoryError as error:
            raise out_of_memory(call.label, error) from None
        for slot in call.frees:
            del frame.held[slot]

    def write(self, frame: Frame, sink: records.Sink, value: Any) -> None:
        """Puts a value where the program expects it, and gives the unknown sizes their values."""
        if isinstance(sink, StageArray):
            if (staged := frame.staged.get(sink.pointer)) is None:
                staged = frame.staged[sink.pointer] = aligned_empty(value.shape, sink.dtype)
                frame.slots[sink.pointer] = staged.ctypes.data
            staged[...] = value
            return
        fits = sink.shape is None or self._bind(frame, sink.shape, value)
        if isinstance(sink, BorrowArray):
            if not ((flags := value.flags).c_contiguous and flags.aligned):
                value = value.copy()
            frame.held[sink.pointer], frame.slots[sink.pointer] = value, value.ctypes.data
            return
        type = sink.type
        if not fits:
            raise RunError(f"Node {sink.label}: it gave {format_dims(value.shape)} for {type}.")
        if isinstance(value, Unwritten):
            if not isinstance(sink.target, HeldValue):
                memory = frame.reserve(
                    sink.target[0], math.prod(value.shape) * value.dtype.itemsize
                )
                value.write(np.ndarray(value.shape, value.dtype, memory))
                return
            value = value.array()
        if isinstance(sink.target, HeldValue):
            borrowed = isinstance(value, np.ndarray) and not value.flags.owndata
            frame.held[sink.target.slot] = value.copy() if borrowed else value
            return
        parts = list_layout.from_items(value) if type.items else (np.asarray(value, type.dtype),)
        for buffer, part in zip(sink.target, parts, strict=True):
            np.ndarray(part.shape, part.dtype, frame.reserve(buffer, part.nbytes))[...] = part

    def _bind(self, frame: Frame, binding: records.ShapeBinding, value: Any) -> bool:
        """Sets the unknowns that a value defines, and says whether its other sizes agree."""
        shape, slots = (value.length,) if binding.is_list else value.shape, frame.slots
        if len(shape) != binding.rank:
            return False
        for axis, slot in binding.sets:
            slots[slot] = shape[axis]
        for axis, slot in binding.in_slots:
            if slots[slot] != shape[axis]:
                return False
        for axis, size in binding.computed:
            if sizes.evaluate(size, self._values_in(frame)) != shape[axis]:
                return False
        return True

    def _values_in(self, frame: Frame) -> Callable[[sizes.Atom], int]:
        return lambda atom: frame.slots[self._unknowns[atom]]


def collect(frame: Frame, result: records.Result) -> Any:
    """A result as a value that belongs to the caller."""
    source, slots = result.source, frame.slots
    if result.own_bytes is None or not isinstance(source, DenseValue):
        return for_caller(result.label, _read(frame, source))
    shape, needed, buffer = [slots[x] for x in source.dims], slots[result.own_bytes], source.pointer
    if needed >= HANDED_OVER_BYTES and 2 * needed > slots[buffer + 1]:
        return np.ndarray(shape, source.dtype, frame.lend(buffer))
    return np.ndarray(shape, source.dtype, frame.memory.get(slots[buffer])).copy()


def _read(frame: Frame, source: records.Source) -> Any:
    """The value holds only until generated code runs again."""
    if isinstance(source, HeldValue):
        return (frame.weights if source.is_weight else frame.held)[source.slot]
    slots = frame.slots
    if isinstance(source, DenseValue):
        return array_at(slots[source.pointer], [slots[x] for x in source.dims], source.dtype)
    if isinstance(source, records.ListValue):
        return list_layout.to_items(source.type, slots[source.table], slots[source.heap])
    return np.array([slots[x] for x in source.elements], source.dtype).reshape(source.shape)
