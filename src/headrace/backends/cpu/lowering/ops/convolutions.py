"""Lowers convolutions and pooling, alone or chained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np

from headrace.backends.cpu.kernels.conv.strips import Strips
from headrace.backends.cpu.kernels.conv.window import Window, axes_of
from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.gemm import Batch, Gemm
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import describe_epilogue, epilogue_of
from headrace.backends.cpu.lowering.ops.matmul import Weights, gemm_for
from headrace.backends.cpu.lowering.ops.movement import padded_dims, write_padded
from headrace.backends.cpu.lowering.ops.winograd import patching_for, winograd
from headrace.backends.cpu.lowering.registry import lowers, lowers_step
from headrace.backends.cpu.passes.strip_fusion import StripChain
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import Dim, ceil_divide, if_negative, maximum, minimum, product
from headrace.ir.types import Dims, TensorType, strides_of
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes

_MAX_WINDOW_WIDTH = 256  # a row of the window is unrolled
_STRIP_ROWS = 14  # so that what neighbouring strips both compute is a small part
_STRIPS_A_THREAD = 4


def walk(dims: Dims, strides: Dims) -> Walk:
    merged, (steps,) = merge_axes(dims, [strides])
    return Walk(merged, steps)


@lowers(Conv)
def conv(context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor) -> None:
    pixels, dims = step.anchor.outputs[0].type.known_dims[:-1], filter.type.known_dims
    if patching := patching_for(context, step, op, filter):
        winograd(context, step, op, x, filter, patching)
        return
    with patches(context, x, op.sliding, dims, op.groups) as (left, spacing, depth):
        epilogue, finishing = epilogue_of(context, step)
        walks = walk(pixels, spacing), depth
        with _dense(context, filter, op.groups, walks, epilogue) as (kernel, right):
            context.launch(kernel, left, right, *finishing)


def _dense(
    context: Context, filter: Tensor, groups: int, walks: tuple[Walk, Walk], epilogue: Epilogue
) -> AbstractContextManager[tuple[Gemm, int]]:
    *_, inputs, outputs = filter.type.known_dims
    columns = outputs // groups

    def batch_for(matrix: Dim) -> Batch:
        dims, strides = merge_axes((groups,), [(inputs,), (matrix,), (columns,), (columns,)])
        return Batch(dims, *strides)

    weights = Weights(filter, groups, columns, grouped=True)
    return gemm_for(context, GemmTypes.all(filter.dtype), weights, walks, batch_for, epilogue)


@contextmanager
def patches(
    context: Context, x: Tensor, sliding: WindowAttributes, filter: Dims, groups: int
) -> Iterator[tuple[int, Dims, Walk]]:
    """A pointer to x, the strides from one window to the next, and the walk within one's group.

    A padded copy costs little beside a dense convolution, and leaves its kernel no tests.
    """
    *window, inputs, _ = filter
    widths = [(0, 0), *sliding.widths(x.type.known_dims[1:-1], window), (0, 0)]
    dims = (*padded_dims(x.type.known_dims, widths)[:-1], inputs * groups)
    image, *spacing, _ = strides_of(dims)

    def spaced(factors: tuple[int, ...]) -> Dims:
        return tuple(stride * factor for stride, factor in zip(spacing, factors, strict=True))

    between = (image, *spaced(sliding.strides))
    within = walk((*window, inputs), (*spaced(sliding.dilations), 1))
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
def window(context: Context, step: Step, op: DepthwiseConv | Pool, *inputs: Tensor) -> None:
    epilogue, finishing = epilogue_of(context, step)
    context.launch(_window(step.anchor, epilogue), *map(context.pointer, inputs), *finishing)


def _window(node: Node, epilogue: Epilogue) -> Window:
    op, (x, *filter) = node.op, node.inputs
    assert isinstance(op, DepthwiseConv | Pool)
    images, *counts, channels = node.outputs[0].type.known_dims
    sizes = op.window if isinstance(op, Pool) else filter[0].type.known_dims[:2]
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, sizes)
    mode = op.name if isinstance(op, Pool) else "depthwise_conv"
    return Window(mode, x.dtype, images, down, along, channels, epilogue)


@lowers_step(StripChain)
def strips(context: Context, step: StripChain) -> None:
    first, middle, *last = (stage.anchor for stage in step.stages)
    op, (x, filter) = first.op, first.inputs
    assert isinstance(op, Conv)
    endings = [*map(describe_epilogue, step.stages)]
    window = _window(middle, endings[1][0])
    images, rows, channels = window.images, window.down.outputs, window.channels
    with ExitStack() as stack:
        left, spacing, depth = stack.enter_context(
            patches(context, x, op.sliding, filter.type.known_dims, op.groups)
        )
        output = context.allocate(step.node.outputs[0])
        finishing = [[output, *map(context.pointer, others)] for _, others in endings]
        walks = walk((window.along.size,), spacing[2:]), depth
        before, right = stack.enter_context(_dense(context, filter, 1, walks, endings[0][0]))
        pointers = [left, right, *finishing[0]]
        pointers += [output, *map(context.pointer, middle.inputs[1:]), *finishing[1]]
        work, after = images * window.down.size * before.cycles + window.cycles, None
        for node in last:
            walks = walk((window.along.outputs,), (channels,)), Walk((channels,), (1,))
            after, right = stack.enter_context(
                _dense(context, node.inputs[1], 1, walks, endings[2][0])
            )
            pointers += [output, right, *finishing[2]]
            work += images * rows * after.cycles
        count = _strip_count(context.program.threads, images, rows)
        context.launch(Strips(before, spacing[:2], window, after, count, work), *pointers)


def _strip_count(threads: Dim, images: Dim, rows: Dim) -> Dim:
    """One for each thread, or several where they stay long, so that threads finish together."""
    each = minimum(maximum(images * rows // (threads * _STRIP_ROWS), 1), _STRIPS_A_THREAD)
    tasks = if_negative(threads - 2, 1, threads * each)  # a lone thread computes nothing twice
    return minimum(ceil_divide(tasks, maximum(images, 1)), rows)
