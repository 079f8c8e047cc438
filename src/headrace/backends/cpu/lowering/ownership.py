"""Buffer ownership: moves into a list's next version, a branch's result or a loop's state."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.places import InMemory, InPython, Place, sink_of
from headrace.backends.cpu.vm import instructions, list_layout
from headrace.backends.cpu.vm.program import MoveValues
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INT64
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType


def header_word(context: Context, pointer: int, word: int) -> Dim:
    """A word in memory as it is now, as a size."""
    value = sizes.unknown()
    context.program.add(instructions.Load(INT64), context.program.bind(value), pointer, word)
    return value


def table_bytes(length: Dim) -> Dim:
    return (list_layout.HEADER_WORDS + length * list_layout.ROW_WORDS) * INT64.itemsize


def own(context: Context, tensors: Sequence[Tensor], dying: Collection[Tensor]) -> list[InMemory]:
    """A place for each value that may be overwritten, held once more. Copies only if it must."""
    places = []
    for x in tensors:
        place = context.memory(x)
        if x in dying and place.is_sole_user:
            context.hold(place.buffers)
        else:
            place = copied(context, place, x.type)
        places.append(place)
    return places


def take_over(context: Context, step: Step, x: Tensor) -> InMemory:
    """Makes a step's output start as x, for a kernel that changes a part of it."""
    (place,) = own(context, [x], context.dying if step.node.inputs.count(x) == 1 else ())
    context.settle(step.outputs[0], place)
    return place


def copied(context: Context, source: InMemory, type: TensorType) -> InMemory:
    """A place of its own with the same value, held once."""
    program = context.program
    if type.items:
        table = source.pointers[0]
        length = header_word(context, table, list_layout.LENGTH)
        counts = [table_bytes(length), header_word(context, table, list_layout.HEAP_BYTES)]
    else:
        counts = [byte_count(type)]
    copy = InMemory.filling(*map(context.take_buffer, counts))
    for target, pointer, count in zip(copy.pointers, source.pointers, counts, strict=True):
        program.reserve(target, count)
        program.add(instructions.CopyBytes(), target, pointer, program.size(count))
    return copy


def hand_over(
    context: Context,
    sources: Sequence[Tensor],
    targets: Sequence[tuple[Place, TensorType]],
    open_sizes: Collection[Dim],
    dying: Collection[Tensor],
) -> None:
    """Moves all values at once, as a source may be what a target holds now.

    The targets' `open_sizes` are unknowns that take the sources' sizes.
    """
    program = context.program
    assignments = []
    for x, (_, type) in zip(sources, targets, strict=True):
        for old, new in zip(x.type.dims or (), type.dims or (), strict=False):
            if new in open_sizes and old != new:
                assignments.append((program.bind(new), kept := program.slot()))
                program.add(instructions.Assign(), kept, program.size(old))

    pairs = list(zip(sources, (place for place, _ in targets), strict=True))
    _through_python(context, [(x, place) for x, place in pairs if isinstance(place, InPython)])
    native = [(x, place) for x, place in pairs if isinstance(place, InMemory)]
    owned = own(context, [x for x, _ in native], dying)
    current = [pointer for place in owned for pointer in place.pointers]
    wanted = [pointer for _, place in native for pointer in place.pointers]
    for index, target in enumerate(wanted):
        if (source := current[index]) != target:
            program.add(instructions.Swap(), source, target)
            current = [source if pointer == target else pointer for pointer in current]
    for place in owned:
        context.drop(place.buffers)

    for target, kept in assignments:
        program.add(instructions.Assign(), target, kept)


def _through_python(context: Context, pairs: Sequence[tuple[Tensor, Place]]) -> None:
    if pairs:
        sources = tuple(context.source(x) for x, _ in pairs)
        sinks = tuple(sink_of(context.program, place, x.type.with_dims(None)) for x, place in pairs)
        context.program.add(instructions.SideExit(), exit=MoveValues(sources, sinks))
