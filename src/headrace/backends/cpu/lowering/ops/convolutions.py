"""Lowers convolutions and pooling, alone or chained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np

from headrace.backends.cpu.kernels.conv.strips import Strips
from headrace.backends.cpu.kernels.conv.window import Window, axes_of
from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.formula import Epilogue, Formula
from headrace.backends.cpu.kernels.gemm.gemm import Batch, Gemm
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import Fused, describe_epilogue, epilogue_of
from headrace.backends.cpu.lowering.ops.integer_products import IntegerProduct
from headrace.backends.cpu.lowering.ops.matmul import Weights, gemm_for
from headrace.backends.cpu.lowering.ops.movement import padded_dims, write_padded
from headrace.backends.cpu.lowering.ops.winograd import lower_by_winograd
from headrace.backends.cpu.lowering.registry import lowers, lowers_step
from headrace.backends.cpu.passes.prologue_fusion import WindowOfLevels
from headrace.backends.cpu.passes.quantised import IntegerConv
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
def conv(context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor, *_: Tensor) -> None:
    node = step.anchor
    if lower_by_winograd(context, step, op, filter):
        return
    with _patches_of(context, node) as (left, spacing, depth):
        walks = walk(node.outputs[0].type.known_dims[:-1], spacing), depth
        with _dense(context, node, walks, *epilogue_of(context, step)) as (kernel, pointers):
            context.launch(kernel, left, *pointers)


@contextmanager
def _dense(
    context: Context, node: Node, walks: tuple[Walk, Walk], epilogue: Epilogue, finishing: list[int]
) -> Iterator[tuple[Gemm, list[int]]]:
    """A convolution's kernel, and all its pointers but the first."""
    assert isinstance(node.op, Conv)
    if isinstance(node.op, IntegerConv):
        yield IntegerProduct(context, node).gemm(*walks, epilogue, finishing)
        return
    filter, groups = node.inputs[1], node.op.groups
    *_, inputs, outputs = filter.type.known_dims
    columns = outputs // groups

    def batch_for(matrix: Dim) -> Batch:
        dims, strides = merge_axes((groups,), [(inputs,), (matrix,), (columns,), (columns,)])
        return Batch(dims, *strides)

    weights = Weights(filter, groups, columns, grouped=True)
    types = GemmTypes.all(filter.dtype)
    with gemm_for(context, types, weights, walks, batch_for, epilogue) as (kernel, right):
        yield kernel, [right, *finishing]


def _patches_of(context: Context, node: Node) -> AbstractContextManager[tuple[int, Dims, Walk]]:
    op, (x, filter, *_) = node.op, node.inputs
    assert isinstance(op, Conv)
    integers = IntegerProduct(context, node) if isinstance(op, IntegerConv) else None
    return patches(context, x, op.sliding, filter.type.known_dims, op.groups, integers)


@contextmanager
def patches(
    context: Context,
    x: Tensor,
    sliding: WindowAttributes,
    filter: Dims,
    groups: int,
    integers: IntegerProduct | None = None,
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
    if integers:
        with integers.left(widths, within) as left:
            yield left, between, within
    elif all(pair == (0, 0) for pair in widths):
        yield context.pointer(x), between, within
    else:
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


@lowers_step(WindowOfLevels)
def window_of_levels(context: Context, step: WindowOfLevels) -> None:
    conversion, (_, *filter) = step.nodes[0], step.anchor.inputs
    fused = Fused([conversion], conversion.inputs[:1])
    levels, *scalars = fused.inputs
    epilogue, others = describe_epilogue(step)
    kernel = _window(step.anchor, epilogue, fused.formula(conversion.outputs))
    inputs = [*map(context.pointer, (levels, *filter, *scalars))]
    context.launch(
        kernel, *inputs, context.allocate(step.outputs[0]), *map(context.pointer, others)
    )


def _window(node: Node, epilogue: Epilogue, prologue: Formula | None = None) -> Window:
    op, (x, *filter) = node.op, node.inputs
    assert isinstance(op, DepthwiseConv | Pool)
    images, *counts, channels = node.outputs[0].type.known_dims
    sizes = op.window if isinstance(op, Pool) else filter[0].type.known_dims[:2]
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, sizes)
    mode = op.name if isinstance(op, Pool) else "depthwise_conv"
    return Window(mode, x.dtype, images, down, along, channels, epilogue, prologue)


@lowers_step(StripChain)
def strips(context: Context, step: StripChain) -> None:
    first, middle, *last = (stage.anchor for stage in step.stages)
    epilogues, inputs = zip(*map(describe_epilogue, step.stages), strict=True)
    between = epilogues[1]
    if last and isinstance(last[0].op, IntegerConv):
        between = between.then(IntegerProduct(context, last[0]).conversion)
    window = _window(middle, between)
    images, rows, channels = window.images, window.down.outputs, window.channels
    with ExitStack() as stack:
        left, spacing, depth = stack.enter_context(_patches_of(context, first))
        output = context.allocate(step.node.outputs[0])
        finishing = [[output, *map(context.pointer, others)] for others in inputs]
        walks = walk((window.along.size,), spacing[2:]), depth
        before, own = stack.enter_context(_dense(context, first, walks, epilogues[0], finishing[0]))
        pointers = [left, *own, output, *map(context.pointer, middle.inputs[1:]), *finishing[1]]
        work, after = images * window.down.size * before.cycles + window.cycles, None
        for node in last:
            walks = walk((window.along.outputs,), (channels,)), Walk((channels,), (1,))
            after, own = stack.enter_context(
                _dense(context, node, walks, epilogues[2], finishing[2])
            )
            pointers += [output, *own]
            work += images * rows * after.cycles
        count = _strip_count(context.program.threads, images, rows)
        context.launch(Strips(before, spacing[:2], window, after, count, work), *pointers)


def _strip_count(threads: Dim, images: Dim, rows: Dim) -> Dim:
    """One for each thread, or several where they stay long, so that threads finish together."""
    each = minimum(maximum(images * rows // (threads * _STRIP_ROWS), 1), _STRIPS_A_THREAD)
    tasks = if_negative(threads - 2, 1, threads * each)  # a lone thread computes nothing twice
    return minimum(ceil_divide(tasks, maximum(images, 1)), rows)
