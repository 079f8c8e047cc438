"""Lowers the ops that move elements. What lies in one piece already is not copied."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.backends.cpu.kernels.elementwise import Arange, CopyRows, Map, merge_axes
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.gather_scatter import GatherRows, ResizeImages, ScatterRows
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.backends.cpu.kernels.transposition import TransposeSquares
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import COMBINATIONS
from headrace.backends.cpu.lowering.ops.elementwise import broadcast_strides
from headrace.backends.cpu.lowering.ownership import take_over
from headrace.backends.cpu.lowering.places import InMemory
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.lowering.tied_tables import GatherColumns
from headrace.backends.cpu.vm.program import HeldValue, HostCall
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant, weight_of
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims, TensorType, strides_of
from headrace.ops.elementwise.functions import ADD
from headrace.ops.image.resize import Resize
from headrace.ops.indexing.gather import Gather, GatherNd, Scatter, ScatterAdd
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.slice import PICK, Slice, SliceAdd
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.sizes import Iota
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import View

_MAX_PART_KERNELS = 6


def _copy(
    context: Context, dtype: DType, dims: Dims, target: tuple[int, Dims], source: tuple[int, Dims]
) -> None:
    """Each side is a pointer with its strides."""
    if 0 not in dims:
        kernel = Map.over(Formula.copy(dtype), dims, [target[1], source[1]])
        context.launch(kernel, target[0], source[0])


def _strided(context: Context, output: Tensor, x: Tensor, offset: Dim, strides: Dims) -> None:
    dims = output.type.known_dims
    start = context.moved(context.pointer(x), offset * x.dtype.itemsize)
    if merge_axes(dims, [strides])[1][0] in ((), (1,)):
        context.define(output, InMemory((start,), context.memory(x).buffers))
    else:
        write_strided(context, x.dtype, dims, context.allocate(output), start, strides)


def write_strided(
    context: Context, dtype: DType, dims: Dims, target: int, source: int, strides: Dims
) -> None:
    """Copies a strided view into one piece of memory."""
    if kernel := TransposeSquares.of(dtype, dims, strides, context.program.passed):
        context.launch(kernel, source, target)
    else:
        _copy(context, dtype, dims, (target, strides_of(dims)), (source, strides))


@lowers(View)
def view(context: Context, step: Step, op: View, x: Tensor, *_: Tensor) -> None:
    context.define(step.outputs[0], context.place(x))


@lowers(Transpose)
def transpose(context: Context, step: Step, op: Transpose, x: Tensor) -> None:
    strides = strides_of(x.type.known_dims)
    _strided(context, step.outputs[0], x, 0, tuple(strides[axis] for axis in op.order))


@lowers(BroadcastTo)
def broadcast(context: Context, step: Step, op: BroadcastTo, x: Tensor, shape: Tensor) -> None:
    (output,) = step.outputs
    _strided(context, output, x, 0, broadcast_strides(x.type.known_dims, output.type.known_dims))


def _slice_layout(op: Slice, x: Tensor, bounds: Sequence[Tensor]) -> tuple[Dim, Dims]:
    """The offset and the strides of a slice within x."""
    spans = op.spans(Checker(), x.type, *(bound.type for bound in bounds))
    axes = list(zip(spans, strides_of(x.type.known_dims), strict=True))
    offset = sum(span.start * stride for span, stride in axes)
    return offset, tuple(span.step * stride for span, stride in axes if span.step != PICK)


@lowers(Slice)
def slice_(context: Context, step: Step, op: Slice, x: Tensor, *bounds: Tensor) -> None:
    _strided(context, step.outputs[0], x, *_slice_layout(op, x, bounds))


@lowers(SliceAdd)
def slice_add(
    context: Context, step: Step, op: SliceAdd, x: Tensor, part: Tensor, *bounds: Tensor
) -> None:
    offset, strides = _slice_layout(op.slice, x, bounds)
    target = context.moved(take_over(context, step, x).pointers[0], offset * x.dtype.itemsize)
    dims, add = part.type.known_dims, Formula.binary(ADD, x.dtype)
    kernel = Map.over(add, dims, [strides, strides, strides_of(dims)])
    context.launch(kernel, target, target, context.pointer(part))


@lowers(Concat)
def concat(context: Context, step: Step, op: Concat, *parts: Tensor) -> None:
    (output,) = step.outputs
    dims = output.type.known_dims
    axis, strides, target = op.axis % len(dims), strides_of(dims), context.allocate(output)
    start: Dim = 0
    lengths = [op.part_dims(Checker(), part.type.known_dims)[axis] for part in parts]
    # The narrowest parts gain most from a kernel of their own. All others share one.
    known = sorted({n for n in lengths if isinstance(n, int) and n})
    shared = set(known[_MAX_PART_KERNELS:])
    for part, length in zip(parts, lengths, strict=True):
        own = (*dims[:axis], length, *dims[axis + 1 :])
        into = context.moved(target, start * strides[axis] * part.dtype.itemsize)
        source = context.pointer(part)
        if length in shared:
            width = context.program.passed(product(own[axis:]))
            kernel = CopyRows(part.dtype, product(dims[:axis]), width, product(dims[axis:]))
            context.launch(kernel, source, into)
        else:
            _copy(context, part.dtype, own, (into, strides), (source, strides_of(own)))
        start += length


def _mirrors(op: Pad, *_: TensorType) -> str | None:
    return None if op.mode == "constant" else "it mirrors a scalar"


@lowers(Pad, unless=_mirrors)
def pad(context: Context, step: Step, op: Pad, x: Tensor, widths: Tensor, fill: Tensor) -> None:
    flat = Checker().integers(widths.type) or ()
    pairs = list(zip(flat[::2], flat[1::2], strict=True))
    write_padded(context, context.allocate(step.outputs[0]), x, pairs, context.pointer(fill))


def padded_dims(dims: Dims, widths: Sequence[tuple[Dim, Dim]]) -> Dims:
    return tuple(size + sum(pair) for size, pair in zip(dims, widths, strict=True))


def write_padded(
    context: Context,
    target: int,
    x: Tensor,
    widths: Sequence[tuple[Dim, Dim]],
    fill: int,
    conversion: Formula | None = None,
) -> None:
    """Writes each element once: the borders axis by axis, and then x inside them."""
    formula = conversion or Formula.copy(x.dtype)

    def write(part: Dims, corner: Dim, source: int, steps: Dims) -> None:
        if 0 not in part:
            into = context.moved(target, corner * formula.results[0].dtype.itemsize)
            context.launch(Map.over(formula, part, [strides, steps]), into, source)

    dims = x.type.known_dims
    whole = padded_dims(dims, widths)
    strides, still = strides_of(whole), (0,) * len(dims)
    corner: Dim = 0
    for axis, (before, after) in enumerate(widths):
        for start, length in ((0, before), (before + dims[axis], after)):
            if length != 0:
                border = (*dims[:axis], length, *whole[axis + 1 :])
                write(border, corner + start * strides[axis], fill, still)
        corner += before * strides[axis]
    write(dims, corner, context.pointer(x), strides_of(dims))


@lowers(Iota)
def iota(context: Context, step: Step, op: Iota, count: Tensor) -> None:
    (output,) = step.outputs
    context.launch(Arange(output.dtype, output.type.count), context.allocate(output))


def _lookup(op: Gather | GatherNd, x: Tensor, indices: Tensor) -> GatherRows:
    dims, index_dims = x.type.known_dims, indices.type.known_dims
    if isinstance(op, Gather):
        shared, first, from_end = op.batch_dims, op.axis % len(dims), op.from_end
        last, count = first + 1, product(index_dims[shared:])
    else:
        shared, first, from_end = 0, 0, False
        assert isinstance(index_dims[-1], int)
        last, count = index_dims[-1], product(index_dims[:-1])
    table = product(dims[:shared]), product(dims[shared:first]), dims[first:last]
    return GatherRows(x.dtype, indices.dtype, *table, product(dims[last:]), count, from_end)


@lowers(Gather, GatherNd)
def gather(context: Context, step: Step, op: Gather | GatherNd, x: Tensor, indices: Tensor) -> None:
    kernel = _lookup(op, x, indices)
    if is_constant(x) and x.ndim == 2 and isinstance(op, Gather) and op.axis % 2 == 0:
        context.gathered.add(table := weight_of(x, context.weights))
        if panels := context.panels.get(table):
            _gather_columns(context, step, kernel, panels)
            return
    pointers = context.pointer(x), context.pointer(indices), context.allocate(step.outputs[0])
    with context.fallback(step) as fallback:
        context.launch(kernel, *pointers, on_failure=fallback)


def _gather_columns(context: Context, step: Step, rows: GatherRows, panels: Weight) -> None:
    """A table of empty rows is enough for NumPy to word the error of a bad index."""
    node, (_, indices), packing = step.node, step.node.inputs, panels.op
    assert isinstance(packing, PackPanels)
    pointers = context.program.weight(panels), context.pointer(indices)
    empty = HeldValue(context.constant(np.empty((packing.shape[2], 0))), is_weight=True)
    refuse = HostCall(node.label, node.op, (empty, context.source(indices)))
    kernel = GatherColumns(**vars(rows), width=packing.width)
    context.launch(kernel, *pointers, context.allocate(node.outputs[0]), on_failure=refuse)


def _unknown_depth(op: Op, x: TensorType, indices: TensorType, rows: TensorType) -> str | None:
    if isinstance(op, ScatterAdd) or isinstance(indices.known_dims[-1], int):
        return None
    return "the number of axes that it indexes is known only in the run"


@lowers(Scatter, ScatterNd, unless=_unknown_depth)
def scatter(
    context: Context, step: Step, op: Scatter | ScatterNd, x: Tensor, indices: Tensor, rows: Tensor
) -> None:
    gather, combine = (
        (op.gather, ADD) if isinstance(op, Scatter) else (GatherNd(), COMBINATIONS.get(op.mode))
    )
    pointers = *take_over(context, step, x).pointers, *map(context.pointer, (indices, rows))
    with context.fallback(step) as fallback:
        kernel = ScatterRows(**vars(_lookup(gather, x, indices)), combine=combine)
        context.launch(kernel, *pointers, on_failure=fallback)


@lowers(Resize)
def resize(context: Context, step: Step, op: Resize, x: Tensor, size: Tensor) -> None:
    (output,) = step.outputs
    images, height, width, channels = x.type.known_dims
    _, new_height, new_width, _ = output.type.known_dims
    kernel = ResizeImages(x.dtype, op, images, (height, width), (new_height, new_width), channels)
    context.launch(kernel, context.pointer(x), context.allocate(output))
