"""Storage assignment: where a tensor lies during a run, and the host's records for that place."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import TypeAlias

from headrace._immutable import immutable
from headrace.backends.cpu.vm import list_layout
from headrace.backends.cpu.vm.builder import ProgramBuilder
from headrace.backends.cpu.vm.program import (
    CopyValue,
    DenseValue,
    HeldValue,
    ListValue,
    ShapeBinding,
    Source,
)
from headrace.ir.dtypes import FLOAT32, FLOAT64, DType, is_half
from headrace.ir.sizes import Dim, as_atom
from headrace.ir.types import Dims, TensorType


def is_native_dtype(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64) or is_half(dtype)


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
    """A value in raw memory: one pointer, or two for a list. Feeds and weights lie in no buffer."""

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
    """A value that generated code cannot hold, and the host keeps."""

    key: int  # of `Frame.held`
    buffers: tuple[Buffer, ...] = ()


Place: TypeAlias = InMemory | InPython


def source_of(program: ProgramBuilder, place: Place, type: TensorType) -> Source:
    if isinstance(place, InPython):
        return HeldValue(place.key)
    if isinstance(place, Borrowed) and place.dims == type.dims:
        return HeldValue(place.pointers[0])
    if type.items:
        return ListValue(place.pointers[0], place.pointers[1], type)
    return DenseValue(place.pointers[0], tuple(map(program.size, type.known_dims)), type.dtype)


def sink_of(
    program: ProgramBuilder, place: Place, type: TensorType, at_hand: Container[Dim] = ()
) -> CopyValue:
    target = HeldValue(place.key) if isinstance(place, InPython) else place.pointers
    return CopyValue(program.node_label, type, shape_binding(program, type, at_hand), target)


def _has_slot(program: ProgramBuilder, size: Dim) -> bool:
    """Whether a size is a number or a bound unknown, and so needs no arithmetic."""
    atom = as_atom(size)
    return isinstance(size, int) or bool(atom and not atom.function and program.is_bound(size))


def shape_binding(
    program: ProgramBuilder, type: TensorType, at_hand: Container[Dim] = ()
) -> ShapeBinding | None:
    """Binds the unknowns that first appear in `type`. Sizes `at_hand` have slots by then."""
    dims: tuple[Dim | None, ...] | None = (type.items.length,) if type.items else type.dims
    if dims is None:
        return None
    sets, in_slots, computed = [], [], []
    for axis, size in enumerate(dims):
        if size is not None and (size in at_hand or _has_slot(program, size)):
            in_slots.append((axis, program.size(size)))
        elif size is not None and program.is_bound(size):
            computed.append((axis, size))
        elif size is not None:
            sets.append((axis, program.bind(size)))
    return ShapeBinding(bool(type.items), len(dims), tuple(sets), tuple(in_slots), tuple(computed))
