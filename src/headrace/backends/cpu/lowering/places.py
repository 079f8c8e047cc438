"""Where a tensor's value lies during a run, and how Python reads and writes it there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.vm import list_layout
from headrace.backends.cpu.vm.memory import BYTE, Frame, array_at
from headrace.backends.cpu.vm.program import Program
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, TensorType, format_dims

Reader: TypeAlias = Callable[[Frame], Any]
Writer: TypeAlias = Callable[[Frame, Any], None]
Slots: TypeAlias = Mapping[Dim, int]  # those in which the program has put some sizes

_NO_SLOTS: Slots = {}


def is_native_dtype(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64)


def fits_memory(type: TensorType) -> bool:
    """Whether generated code can hold such a value. Python holds all others."""
    if not is_native_dtype(type.dtype):
        return False
    if type.items is None:
        return type.dims is not None
    element = type.items.element
    return type.items.blank if element is None else len(element) <= list_layout.MAX_RANK


@dataclass(eq=False)
class Buffer:
    """Memory that one tensor after another uses, as a register is used."""

    slot: int
    nominal_bytes: int  # the most that it has held, with a guess for unknown sizes
    users: int = 0


@immutable
class InMemory:
    """A tensor has one pointer, and a list two. Feeds and weights lie in no buffer."""

    pointers: tuple[int, ...]
    buffers: tuple[Buffer, ...] = ()

    @staticmethod
    def filling(*buffers: Buffer) -> InMemory:
        return InMemory(tuple(buffer.slot for buffer in buffers), buffers)

    @property
    def is_sole_user(self) -> bool:
        """Whether its buffers could be overwritten, or given away, once it is no longer read."""
        from_start = self.pointers == tuple(buffer.slot for buffer in self.buffers)
        return from_start and all(buffer.users == 1 for buffer in self.buffers)


@immutable
class Borrowed(InMemory):
    """An array of these sizes, which `Frame.held` keeps under the slot that points to it."""

    dims: Dims | None = None


@immutable
class InPython:
    key: int  # of `Frame.held`
    buffers: tuple[Buffer, ...] = ()


Place: TypeAlias = InMemory | InPython


def reader(program: Program, place: Place, type: TensorType) -> Reader:
    """What it gives holds only until generated code runs again."""
    if isinstance(place, InPython):
        return lambda frame: frame.held[place.key]
    if isinstance(place, Borrowed) and place.dims == type.dims:
        return lambda frame: frame.held[place.pointers[0]]
    if type.items:
        return lambda frame: list_layout.to_items(type, *_list_parts(frame, *place.pointers))
    (pointer,), dims, dtype = place.pointers, [program.size(n) for n in type.known_dims], type.dtype
    return lambda frame: array_at(frame.slots[pointer], [frame.slots[n] for n in dims], dtype)


def _list_parts(frame: Frame, table: int, heap: int) -> tuple[Array, Array]:
    header = array_at(frame.slots[table], [list_layout.HEADER_WORDS], INT64).tolist()
    words = list_layout.HEADER_WORDS + header[list_layout.LENGTH] * list_layout.ROW_WORDS
    return (
        array_at(frame.slots[table], [words], INT64),
        array_at(frame.slots[heap], [header[list_layout.HEAP_BYTES]], BYTE),
    )


def writer(program: Program, place: Place, type: TensorType, at_hand: Slots = _NO_SLOTS) -> Writer:
    """Copies a value into a place of its own, and gives the unknown sizes their values."""
    set_sizes, label = size_setter(program, type, at_hand), program.node_label

    def write(frame: Frame, value: Any) -> None:
        if not set_sizes(frame, value):
            raise RunError(f"Node {label}: it gave {format_dims(value.shape)} for {type}.")
        if isinstance(place, InPython):
            borrowed = isinstance(value, np.ndarray) and not value.flags.owndata
            frame.held[place.key] = value.copy() if borrowed else value
            return
        parts = list_layout.from_items(value) if type.items else (np.asarray(value, type.dtype),)
        for buffer, part in zip(place.pointers, parts, strict=True):
            np.ndarray(part.shape, part.dtype, frame.reserve(buffer, part.nbytes))[...] = part

    return write


def size_setter(
    program: Program, type: TensorType, at_hand: Slots = _NO_SLOTS
) -> Callable[[Frame, Any], bool]:
    """Sets the unknowns that first appear in `type`, and says if the other sizes agree.

    Sizes that are not `at_hand` are computed in Python, which takes far longer.
    """
    if type.dims is None and type.items is None:
        return lambda frame, value: True
    dims: tuple[Dim | None, ...] = (type.items.length,) if type.items else type.dims or ()
    fresh, known, expected = [], [], []
    for axis, size in enumerate(dims):
        if size is not None and size in at_hand:
            known.append((axis, at_hand[size]))
        elif size is not None and program.is_bound(size):
            expected.append((axis, size))
        elif size is not None:
            fresh.append((axis, program.bind(size)))

    def set_sizes(frame: Frame, value: Any) -> bool:
        shape = (value.length,) if type.items else value.shape
        if type.dims is not None and len(shape) != len(dims):
            return False
        for axis, slot in fresh:
            frame.slots[slot] = shape[axis]
        for axis, slot in known:
            if frame.slots[slot] != shape[axis]:
                return False
        return not expected or all(
            shape[axis] == _now(program, frame, size) for axis, size in expected
        )

    return set_sizes


def _now(program: Program, frame: Frame, size: Dim) -> int:
    if isinstance(size, int):
        return size
    return sizes.evaluate(size, lambda atom: program.value_of(frame, atom))
