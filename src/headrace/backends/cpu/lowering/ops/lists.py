"""Lowers the ops on tensor lists. A list that nothing else reads is written in place."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels import tensor_list
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.ownership import header_word, table_bytes, take_over
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions, list_layout
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INT32, INT64
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims
from headrace.ops.lists import access
from headrace.ops.lists.cotangents import ListErase, ListPeek

_MAX_ADVANCE_BYTES = 1 << 27


def _set_word(context: Context, table: int, word: int, value: Dim) -> None:
    context.program.add(instructions.Store(INT64), table, word, context.program.size(value))


def _set_length(context: Context, table: int, old: Dim, new: Dim) -> None:
    """New rows are unwritten."""
    program = context.program
    program.reserve(table, table_bytes(new), keep=True)
    added = sizes.maximum(table_bytes(new) - table_bytes(old), 0)
    program.add(
        instructions.ClearBytes(), context.moved(table, table_bytes(old)), program.size(added)
    )
    _set_word(context, table, list_layout.LENGTH, new)


def _single(x: Tensor) -> Dim:
    (size,) = Checker().integers(x.type) or ()
    return size


@lowers(access.NewList)
def new_list(
    context: Context, step: Step, op: access.NewList, length: Tensor, *shape: Tensor
) -> None:
    (output,) = step.outputs
    context.settle(output, context.blank_place(output.type))
    table = context.pointer(output)
    _set_length(context, table, 0, _single(length))
    declared = [size for x in shape for size in Checker().integers(x.type) or ()]
    _set_word(context, table, list_layout.HEAP_BYTES, 0)
    _set_word(context, table, list_layout.DECLARED_RANK, len(declared) if shape else -1)
    for axis, size in enumerate(declared):
        _set_word(context, table, list_layout.DECLARED_SIZES + axis, size)


@lowers(access.ListSize)
def size(context: Context, step: Step, op: access.ListSize, items: Tensor) -> None:
    length = context.program.size(header_word(context, context.pointer(items), list_layout.LENGTH))
    context.program.add(instructions.Store(INT32), context.allocate(step.outputs[0]), 0, length)


@lowers(access.ListResize)
def resize(
    context: Context, step: Step, op: access.ListResize, items: Tensor, length: Tensor
) -> None:
    table = take_over(context, step, items).pointers[0]
    old, new = header_word(context, table, list_layout.LENGTH), _single(length)
    context.launch(tensor_list.ReclaimRoom(new, sizes.maximum(old - new, 0)), table)
    _set_length(context, table, old, new)


@lowers(access.ListWrite, access.ListScatter)
def write(
    context: Context, step: Step, op: object, items: Tensor, indices: Tensor, rows: Tensor
) -> None:
    program = context.program
    table, heap = take_over(context, step, items).pointers
    count, dims = indices.type.count, rows.type.known_dims[len(indices.type.known_dims) :]
    picked = context.pointer(indices)
    with context.fallback(step) as fallback:
        if items.type.items and items.type.items.growing:
            with context.temporary(INT64.itemsize) as result:
                needed = tensor_list.NeededLength(indices.dtype, count)
                context.launch(needed, table, picked, result, on_failure=fallback)
                new = header_word(context, result, 0)
            _set_length(context, table, header_word(context, table, list_layout.LENGTH), new)
        element_bytes = sizes.product(dims) * rows.dtype.itemsize
        room = sizes.maximum(element_bytes, rows.dtype.itemsize)
        used = header_word(context, table, list_layout.HEAP_BYTES)
        # Room for a whole list at once saves copying it as it grows. Untouched pages cost nothing.
        length = (items.type.items and items.type.items.length) or 0
        expected = sizes.minimum(length * room, _MAX_ADVANCE_BYTES)
        program.reserve(heap, sizes.maximum(used + count * room, expected), keep=True)
        kernel = tensor_list.WriteElements(indices.dtype, count, dims, element_bytes, room)
        context.launch(kernel, table, picked, heap, context.pointer(rows), on_failure=fallback)


@lowers(access.ListRead, access.ListGather, ListPeek)
def read(
    context: Context, step: Step, op: object, items: Tensor, indices: Tensor, *shape: Tensor
) -> None:
    (output,), program = step.outputs, context.program
    table, heap = context.memory(items).pointers
    count, dims = indices.type.count, output.type.known_dims[len(indices.type.known_dims) :]
    unknown = [(axis, size) for axis, size in enumerate(dims) if not program.is_bound(size)]
    context.settle(output, context.blank_place(output.type))
    picked, uniform = context.pointer(indices), bool(items.type.items and items.type.items.uniform)
    with context.fallback(step) as fallback:
        if unknown:
            with context.temporary(len(dims) * INT64.itemsize) as found:
                hints = len(dims), _stated_sizes(op, shape, len(dims)), uniform
                sizing = tensor_list.ElementSizes(indices.dtype, count, *hints)
                context.launch(sizing, table, picked, found, on_failure=fallback)
                for axis, size in unknown:
                    program.add(instructions.Load(INT64), program.bind(size), found, axis)
        element_bytes = sizes.product(dims) * output.dtype.itemsize
        program.reserve(context.pointer(output), count * element_bytes)
        peeks = isinstance(op, ListPeek)
        kernel = tensor_list.ReadElements(
            indices.dtype, count, dims, element_bytes, peeks or uniform, peeks
        )
        context.launch(kernel, table, picked, heap, context.pointer(output), on_failure=fallback)


def _stated_sizes(op: object, shape: Sequence[Tensor], rank: int) -> Dims | None:
    """Those that a read states for an unwritten element, or None if the plan does not know them."""
    stated: Sequence[Dim | None] = (-1,) * rank
    if isinstance(op, access.ListRead) and op.shape is not None:
        stated = [-1 if size is None else size for size in op.shape]
    elif shape:
        stated = shape[0].type.contents or ()
    known = tuple(size for size in stated if size is not None)
    return known if len(known) == len(stated) == rank else None


@lowers(ListErase)
def erase(context: Context, step: Step, op: ListErase, items: Tensor, indices: Tensor) -> None:
    kernel = tensor_list.EraseElements(indices.dtype, indices.type.count)
    context.launch(kernel, take_over(context, step, items).pointers[0], context.pointer(indices))
