"""Lowers the ops in which values decide a size or an order."""

from __future__ import annotations

from headrace.backends.cpu.kernels import nms, selection
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.image.nms import NonMaxSuppression, SuppressionByClass
from headrace.ops.indexing.mask import ArgWhere
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.indexing.sort import Unique


def _bind_length(context: Context, x: Tensor, word: int) -> None:
    """Gives the first size of x the value that a kernel left at the pointer `word`."""
    program = context.program
    program.add(instructions.Load(INT64), program.bind(x.type.known_dims[0]), word, 0)


def _reserve_outputs(context: Context, step: Step, most: Dim) -> None:
    """For vectors whose length is not known until their kernel has run."""
    for output in step.outputs:
        context.settle(output, context.blank_place(output.type))
        context.program.reserve(context.pointer(output), most * output.dtype.itemsize)


@lowers(ArgWhere, unless=lambda op, x: None if x.rank else "it has no axis to search")
def argwhere(context: Context, step: Step, op: ArgWhere, x: Tensor) -> None:
    (rows,), source = step.outputs, context.pointer(x)
    with context.temporary(INT64.itemsize) as count:
        context.launch(selection.CountNonzero(x.dtype, x.type.count), source, count)
        _bind_length(context, rows, count)
    context.launch(
        selection.FindNonzero(x.dtype, x.type.known_dims), source, context.allocate(rows)
    )


def _unless_integers(op: Unique, x: TensorType) -> str | None:
    return None if x.dtype.kind in INTEGERS else "only integers are grouped in generated code"


@lowers(Unique, unless=_unless_integers)
def unique(context: Context, step: Step, op: Unique, x: Tensor) -> None:
    count = x.type.count
    _reserve_outputs(context, step, count)
    with context.temporary((2 * count + 2) * INT64.itemsize) as table:
        pointers = context.pointer(x), table, *map(context.pointer, step.outputs)
        context.launch(selection.HashUnique(x.dtype, op.dtype, count), *pointers)
        _bind_length(context, step.outputs[0], table)


@lowers(RowIds)
def row_ids(context: Context, step: Step, op: RowIds, splits: Tensor, count: Tensor) -> None:
    (output,) = step.outputs
    (given,) = count.type.contents or ()
    assert given is not None
    kernel = selection.SplitsToRowIds(splits.dtype, splits.type.count - 1, given)
    pointers = context.pointer(splits), context.allocate(output)
    with context.fallback(step) as fallback:
        context.launch(kernel, *pointers, on_failure=fallback)


def _unless_one_float(op: object, boxes: TensorType, *others: TensorType) -> str | None:
    floats = {x.dtype for x in (boxes, *others) if x.dtype.kind not in INTEGERS}
    is_plain = floats in ({FLOAT32}, {FLOAT64})
    return None if is_plain else "its floats are not all float32, or all float64"


@lowers(NonMaxSuppression, unless=_unless_one_float)
def suppress(context: Context, step: Step, op: NonMaxSuppression, *inputs: Tensor) -> None:
    boxes, _, most, *_ = inputs
    count, pointers = boxes.type.known_dims[0], [*map(context.pointer, inputs)]
    _reserve_outputs(context, step, count)
    with (
        context.fallback(step) as fallback,
        context.temporary((nms.BOX_FIELDS + 1) * count * boxes.dtype.itemsize) as floats,
        context.temporary((2 * count + 1) * INT64.itemsize) as words,
    ):
        pointers += floats, words, *map(context.pointer, step.outputs)
        context.launch(nms.Suppress(boxes.dtype, most.dtype, count), *pointers, on_failure=fallback)
        _bind_length(context, step.outputs[0], words)


@lowers(SuppressionByClass, unless=_unless_one_float)
def suppress_by_class(context: Context, step: Step, op: object, *inputs: Tensor) -> None:
    boxes, scores, _, each, *thresholds = inputs
    (batch, count, classes), most = scores.type.known_dims, step.outputs[0].type.known_dims[1]
    scratch = count * classes + nms.BOX_FIELDS * most, (count + 1) * classes
    sizes = batch, count, classes, boxes.type.known_dims[2], most, *scratch
    kernel = nms.SuppressByClass(boxes.dtype, each.dtype, *sizes)
    pointers = [*map(context.pointer, (boxes, scores, each, *thresholds))]
    outputs = [*map(context.allocate, step.outputs)]
    with (
        context.fallback(step) as fallback,
        context.temporary(batch * kernel.floats * boxes.dtype.itemsize) as floats,
        context.temporary(batch * kernel.words * INT64.itemsize) as words,
    ):
        context.launch(kernel, *pointers, floats, words, *outputs, on_failure=fallback)
