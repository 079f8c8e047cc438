"""A compiled program as plain data: its instructions, its kernels, and records for the host.

The records say where values lie, how feeds get in and results get out, and what each side exit
asks for. They hold slots, labels, types and ops, and no code or graph. `interpreter.py` acts on
them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from headrace._immutable import immutable_by_identity as record
from headrace.backends.cpu.llvm.compiler import Routine
from headrace.backends.cpu.llvm.target import Target
from headrace.compiler.weights import Weight
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Op
from headrace.ir.sizes import Atom, Dim
from headrace.ir.types import TensorType
from headrace.ops.state.storage import VariableStorage

Slots: TypeAlias = tuple[int, ...]


@record
class HeldValue:
    """A Python object that a frame keeps under a slot, among its weights or its other values."""

    slot: int
    is_weight: bool = False


@record
class DenseValue:
    """An array in C order, by the slots of its address and its sizes."""

    pointer: int
    dims: Slots
    dtype: DType


@record
class ListValue:
    """A tensor list, by the slots of the addresses of its table and its heap."""

    table: int
    heap: int
    type: TensorType


@record
class SizesValue:
    """A small tensor of integers, each in a slot."""

    elements: Slots
    shape: tuple[int, ...]
    dtype: DType


Source: TypeAlias = HeldValue | DenseValue | ListValue | SizesValue


@record
class ShapeBinding:
    """How the axes of a value meet the program's sizes. A list's one axis is its length."""

    is_list: bool
    rank: int
    sets: tuple[tuple[int, int], ...]  # axes, and the slots of the unknowns that they define
    in_slots: tuple[tuple[int, int], ...]  # axes, and the slots that they must equal
    computed: tuple[tuple[int, Dim], ...]  # the same for sizes that no slot holds, which is slower


@record
class StageArray:
    """Copies a small array of a fixed shape to memory that the frame keeps for a pointer."""

    pointer: int
    dtype: DType


@record
class BorrowArray:
    """Points a slot to an array, which the frame holds until the call ends."""

    pointer: int
    shape: ShapeBinding | None


@record
class CopyValue:
    """Copies a value into buffers: one for an array, or two for a list. Else the frame holds it."""

    label: str
    type: TensorType
    shape: ShapeBinding | None
    target: Slots | HeldValue


Sink: TypeAlias = StageArray | BorrowArray | CopyValue


@record
class Result:
    """An output of the program. One that has a buffer to itself may take that along."""

    label: str
    source: Source
    own_bytes: int | None  # the slot of its size, if it has such a buffer


class Exit:
    """A side exit: what the host does when an instruction cannot finish."""


@record
class CheckInterrupts(Exit):
    """A side exit that only lets the host see Ctrl-C and the timeout."""


@record
class GrowBuffer(Exit):
    """A side exit that gives a buffer as many bytes as the slot `count` says."""

    label: str
    buffer: int
    count: int
    keep: bool  # whether its contents are still needed


@record
class RaiseError(Exit):
    """A side exit that fails the run."""

    message: str


@record
class RaiseShapeError(Exit):
    """A side exit for a failed guard. The op's type rule words the error, from the true sizes."""

    label: str
    op: Op
    types: tuple[TensorType, ...]


@record
class HostCall(Exit):
    """A side exit that runs an op by its NumPy kernel, or by its kernel on packed strings."""

    label: str
    op: Op
    inputs: tuple[Source, ...]
    outputs: tuple[Sink, ...] = ()
    guards: Slots | None = ()  # all zero if the type rule holds; None if only the rule can tell
    frees: Slots = ()  # held values that nothing reads afterwards
    copies_inputs: bool = False  # for an op whose results refer to them
    packed: bool = False


@record
class LoadCondition(Exit):
    """A side exit that puts a branch's or a loop's condition, which the host holds, in a slot."""

    label: str
    op: Op
    source: Source
    slot: int


@record
class MoveValues(Exit):
    """A side exit that moves some values at once: all are read before any is written."""

    sources: tuple[Source, ...]
    sinks: tuple[Sink, ...]


@record
class WeightSlot:
    """A slot that points to a weight's array. The label is that of its first reader."""

    slot: int
    weight: Weight
    label: str


@record
class Program:
    """A plan lowered for one target, before any code is compiled or linked."""

    target: Target
    words: Array  # the instructions
    first_values: tuple[int, ...]  # of the slots
    routines: Mapping[int, Routine]  # by the slots of their addresses
    exits: Mapping[int, tuple[Exit, int]]  # by position, each with the position to resume at
    unknowns: Mapping[Atom, int]  # the slot of each unknown size
    feeds: tuple[Sink, ...]
    results: tuple[Result, ...]
    weights: tuple[WeightSlot, ...]
    variables: tuple[tuple[int, VariableStorage], ...]  # those used in place, with their pointers
    assigned: frozenset[VariableStorage]
