"""Lowers matrix products, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from headrace.backends.native.kernels.mapping import merge_axes
from headrace.backends.native.kernels.product import Batch, PackPanels, Product
from headrace.backends.native.kernels.tiling import Walk, choose_tiling
from headrace.backends.native.kernels.window import Window, axes_of
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.elementwise import broadcast_strides
from headrace.backends.native.lowering.formulas import epilogue_of
from headrace.backends.native.lowering.movement import padded_dims, write_padded
from headrace.backends.native.lowering.registry import lowers
from headrace.backends.native.lowering.winograd import patching_for, winograd
from headrace.graph.sizes import Dim, ceil_divide, product
from headrace.graph.types import Dims, TensorType, strides_of
from headrace.ops.products import MatMul
from headrace.ops.tensor import Tensor
from headrace.ops.windows import Conv, DepthwiseConv, Pool, Sliding
from headrace.planning.plan import Step
from headrace.planning.simplify import is_known

_MAX_WINDOW_WIDTH = 256  # a row of the window is unrolled


def _walk(dims: Dims, strides: Dims) -> Walk:
    merged, (steps,) = merge_axes(dims, [strides])
    return Walk(merged, steps)


class _Weights(NamedTuple):
    """The right operand. Its matrices lie one after another or, if `grouped`, side by side."""

    tensor: Tensor
    matrices: Dim
    columns: Dim
    grouped: bool


def _launch_product(
    context: Context,
    step: Step,
    left: int,
    weights: _Weights,
    walks: tuple[Walk, Walk],
    batch_for: Callable[[Dim], Batch],
) -> None:
    """`batch_for` takes the distance from one matrix of weights to the next."""
    (rows, depth), (x, count, columns, grouped) = walks, weights
    height, length = product(rows.dims), product(depth.dims)
    tiling = choose_tiling(context.target, x.dtype, rows, depth, columns, packed=is_known(x))
    width = count * columns if grouped else columns
    if is_known(x):
        assert isinstance(count, int) and isinstance(length, int) and isinstance(columns, int)
        right = context.prepared(x, PackPanels((count, length, columns), tiling.columns, grouped))
        stride, matrix = None, length * ceil_divide(columns, tiling.columns) * tiling.columns
    else:
        right, stride, matrix = context.pointer(x), width, columns if grouped else length * columns
    epilogue, finishing = epilogue_of(context, step)
    kernel = Product(
        x.dtype,
        batch_for(matrix),
        rows,
        depth,
        columns,
        stride,
        width,
        tiling,
        epilogue,
        height,
        length,
    )
    context.launch(kernel, left, right, *finishing)


@lowers(MatMul)
def matmul(context: Context, step: Step, op: MatMul, a: Tensor, b: Tensor) -> None:
    *outer, height, columns = step.nodes[0].outputs[0].type.known_dims
    *left_outer, _, _ = a.type.known_dims
    *right_outer, depth, _ = b.type.known_dims
    if all(size == 1 for size in right_outer):  # one matrix serves all, so the batch is more rows
        outer, left_outer, right_outer, height = [], [], [], product(outer) * height

    def batch_for(matrix: Dim) -> Batch:
        operands = (left_outer, height * depth), (right_outer, matrix), (outer, height * columns)
        strides = [
            tuple(stride * each for stride in broadcast_strides(tuple(own), tuple(outer)))
            for own, each in (*operands, (outer, 0))
        ]
        dims, steps = merge_axes(tuple(outer), strides)
        return Batch(dims, *steps)

    weights = _Weights(b, product(right_outer), columns, grouped=False)
    walks = Walk((height,), (depth,)), Walk((depth,), (1,))
    _launch_product(context, step, context.pointer(a), weights, walks, batch_for)


@lowers(Conv)
def conv(context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor) -> None:
    if patching := patching_for(context, step, op, filter):
        winograd(context, step, op, x, filter, patching)
        return
    *pixels, outputs = step.nodes[0].outputs[0].type.known_dims
    dims, columns = filter.type.known_dims, outputs // op.groups

    def batch_for(matrix: Dim) -> Batch:
        return Batch((op.groups,), (dims[-2],), (matrix,), (columns,), (columns,))

    weights = _Weights(filter, op.groups, columns, grouped=True)
    with patches(context, x, op.sliding, dims, op.groups, tuple(pixels)) as (left, rows, depth):
        _launch_product(context, step, left, weights, (rows, depth), batch_for)


@contextmanager
def patches(
    context: Context, x: Tensor, sliding: Sliding, filter: Dims, groups: int, pixels: Dims
) -> Iterator[tuple[int, Walk, Walk]]:
    """A pointer to x, the walk from one window to the next, and that within a window's group.

    A padded copy costs little beside a dense convolution, and leaves its kernel no tests.
    """
    *window, inputs, _ = filter
    widths = [(0, 0), *sliding.widths(x.type.known_dims[1:-1], window), (0, 0)]
    dims = (*padded_dims(x.type.known_dims, widths)[:-1], inputs * groups)
    image, *spacing, _ = strides_of(dims)

    def spaced(factors: tuple[int, ...]) -> Dims:
        return tuple(stride * factor for stride, factor in zip(spacing, factors, strict=True))

    between = _walk(pixels, (image, *spaced(sliding.strides)))
    within = _walk((*window, inputs), (*spaced(sliding.dilations), 1))
    if all(pair == (0, 0) for pair in widths):
        yield context.pointer(x), between, within
        return
    with context.temporary(product(dims) * x.dtype.itemsize) as padded:
        write_padded(context, padded, x, widths, context.constant(np.zeros((), x.dtype)))
        yield padded, between, within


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
    sizes = op.window if isinstance(op, Pool) else filter[0].type.known_dims[:2]
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, sizes)
    epilogue, finishing = epilogue_of(context, step)
    mode = op.name if isinstance(op, Pool) else "depthwise_conv"
    kernel = Window(mode, x.dtype, images, down, along, channels, epilogue)
    context.launch(kernel, *map(context.pointer, (x, *filter)), *finishing)
