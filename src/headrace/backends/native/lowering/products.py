"""Lowers matrix products, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from headrace.backends.native.kernels.mapping import merge_axes
from headrace.backends.native.kernels.product import Batch, PackPanels, Product, Walk, choose_tile
from headrace.backends.native.kernels.window import Axis, Window
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.elementwise import broadcast_strides, epilogue_of
from headrace.backends.native.lowering.movement import padded_dims, write_padded
from headrace.backends.native.lowering.registry import lowers
from headrace.graph.sizes import Dim, ceil_divide, product
from headrace.graph.types import Dims, TensorType, strides_of
from headrace.ops.products import MatMul
from headrace.ops.tensor import Tensor
from headrace.ops.windows import Conv, DepthwiseConv, Pool
from headrace.planning.plan import Step
from headrace.planning.simplify import is_known

_MAX_WINDOW_WIDTH = 256  # a row of the window is unrolled


def _walk(dims: Dims, strides: Dims) -> Walk:
    merged, (steps,) = merge_axes(dims, [strides])
    return Walk(merged, steps)


def _packed(context: Context, weights: Tensor, shape: Dims, width: int, grouped: bool) -> int:
    batch, depth, columns = (size for size in shape if isinstance(size, int))
    return context.prepared(weights, PackPanels((batch, depth, columns), width, grouped))


@lowers(MatMul)
def matmul(context: Context, step: Step, op: MatMul, a: Tensor, b: Tensor) -> None:
    *outer, height, columns = step.nodes[0].outputs[0].type.known_dims
    *left_outer, _, _ = a.type.known_dims
    *right_outer, depth, _ = b.type.known_dims
    if all(size == 1 for size in right_outer):  # one matrix serves all, so the batch is more rows
        outer, left_outer, right_outer, height = [], [], [], product(outer) * height
    rows = Walk((height,), (depth,))
    tile = choose_tile(context.target, a.dtype, rows, columns)
    if is_known(b):
        shape = product(right_outer), depth, columns
        right, right_stride = _packed(context, b, shape, tile.columns, False), None
        matrix = depth * ceil_divide(columns, tile.columns) * tile.columns
    else:
        right, right_stride, matrix = context.pointer(b), columns, depth * columns

    def along_batch(own: list[Dim], each: Dim) -> Dims:
        return tuple(stride * each for stride in broadcast_strides(tuple(own), tuple(outer)))

    strides = [
        along_batch(left_outer, height * depth),
        along_batch(right_outer, matrix),
        along_batch(outer, height * columns),
        (0,) * len(outer),
    ]
    dims, steps = merge_axes(tuple(outer), strides)
    epilogue, finishing = epilogue_of(context, step)
    walks = Batch(dims, *steps), rows, Walk((depth,), (1,))
    kernel = Product.over(a.dtype, *walks, columns, right_stride, columns, tile, epilogue)
    context.launch(kernel, context.pointer(a), right, *finishing)


@lowers(Conv)
def conv(context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor) -> None:
    *pixels, outputs = step.nodes[0].outputs[0].type.known_dims
    *window, inputs, _ = filter.type.known_dims
    columns, sliding = outputs // op.groups, op.sliding
    widths = [(0, 0), *sliding.widths(x.type.known_dims[1:-1], window), (0, 0)]
    dims = (*padded_dims(x.type.known_dims, widths)[:-1], inputs * op.groups)
    image, *spacing, _ = strides_of(dims)

    def spaced(factors: tuple[int, ...]) -> Dims:
        return tuple(stride * factor for stride, factor in zip(spacing, factors, strict=True))

    rows = _walk(tuple(pixels), (image, *spaced(sliding.strides)))
    depth = _walk((*window, inputs), (*spaced(sliding.dilations), 1))
    tile = choose_tile(context.target, x.dtype, rows, columns)
    if is_known(filter):
        shape = op.groups, product(depth.dims), columns
        right, right_stride = _packed(context, filter, shape, tile.columns, True), None
        matrix = shape[1] * ceil_divide(columns, tile.columns) * tile.columns
    else:
        right, right_stride, matrix = context.pointer(filter), outputs, columns
    groups = Batch((op.groups,), (inputs,), (matrix,), (columns,), (columns,))
    with _with_border(context, x, widths) as left:
        epilogue, finishing = epilogue_of(context, step)
        walks = groups if op.groups > 1 else Batch(), rows, depth
        kernel = Product.over(x.dtype, *walks, columns, right_stride, outputs, tile, epilogue)
        context.launch(kernel, left, right, *finishing)


@contextmanager
def _with_border(context: Context, x: Tensor, widths: list[tuple[Dim, Dim]]) -> Iterator[int]:
    """A padded copy costs little beside a dense convolution, and leaves its kernel no tests."""
    if all(pair == (0, 0) for pair in widths):
        yield context.pointer(x)
        return
    count = product(padded_dims(x.type.known_dims, widths)) * x.dtype.itemsize
    with context.temporary(count) as padded:
        write_padded(context, padded, x, widths, context.constant(np.zeros((), x.dtype)))
        yield padded


def _unusual_window(op: DepthwiseConv | Pool, x: TensorType, *filter: TensorType) -> str | None:
    window = op.window if isinstance(op, Pool) else filter[0].known_dims[:-2]
    if len(window) != 2:
        return "no code is generated for windows over three axes"
    if not all(isinstance(size, int) and size <= _MAX_WINDOW_WIDTH for size in window):
        return "its window is very wide, or known only in the run"
    return None


@lowers(DepthwiseConv, Pool, unless=_unusual_window)
def window(
    context: Context, step: Step, op: DepthwiseConv | Pool, x: Tensor, *filter: Tensor
) -> None:
    images, *counts, channels = step.nodes[0].outputs[0].type.known_dims
    space, sliding = x.type.known_dims[1:-1], op.sliding
    sizes = op.window if isinstance(op, Pool) else filter[0].type.known_dims[:2]
    taps = [size for size in sizes if isinstance(size, int)]
    before = [pair[0] for pair in sliding.widths(space, taps)]
    down, along = map(Axis, space, counts, taps, sliding.strides, sliding.dilations, before)
    epilogue, finishing = epilogue_of(context, step)
    mode = op.name if isinstance(op, Pool) else "depthwise_conv"
    kernel = Window(mode, x.dtype, images, down, along, channels, epilogue)
    context.launch(kernel, *map(context.pointer, (x, *filter)), *finishing)
