"""Lowers the gradients of weights, and those of pooling and depthwise convolution."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels.blocked_sum import BLOCK
from headrace.backends.cpu.kernels.conv.mending import MendNaN
from headrace.backends.cpu.kernels.conv.window import axes_of
from headrace.backends.cpu.kernels.conv.window_backward import Mode, WindowBackward
from headrace.backends.cpu.kernels.gemm.tiling import Walk
from headrace.backends.cpu.kernels.gemm.weight_gradient import (
    AddParts,
    WeightGradient,
    choose_blocking,
)
from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.ops.convolutions import patches, walk
from headrace.backends.cpu.lowering.ops.reductions import summed_parts
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.conv_expansions import UnlessNaN
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import TransposedMatMul
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import Dim, ceil_divide, evaluate, maximum, minimum, product
from headrace.ir.types import Dims, TensorType
from headrace.ops.conv.convolution import ConvBackwardData, ConvBackwardFilter
from headrace.ops.conv.pooling import Unpool

_LEAST_SHARE = 1024  # of the depth, for a part of its own
_MOST_SHARE = 1 << 18  # so that no more than 1,024 runs are added up in the operands' dtype
_MOST_PARTS, _PARTS_BYTES = 12, 1 << 20
_NOMINAL_SIZE = 16  # what an unknown size counts as
_SHARED_ELEMENTS = 1 << 15  # a larger gradient gains nothing from a kernel for its own sizes


def _weight_gradient(
    context: Context,
    output: Tensor,
    operands: tuple[int, int],
    walks: tuple[Walk, Walk],
    groups: tuple[int, Dim] = (1, 0),
    totals: Sequence[Tensor] = (),
) -> None:
    """`groups` is their number, and how far apart they lie in the left operand."""
    (rows, depth), columns = walks, output.type.known_dims[-1] // groups[0]
    height, length = product(rows.dims), product(depth.dims)
    parts, threads = _parts(output.type, length), context.program.threads
    shape = parts * groups[0], height, columns
    blocking = choose_blocking(context.target, output.dtype, shape, depth, threads)
    sizes = parts, ceil_divide(length, parts), height, length
    kernel = WeightGradient(
        output.dtype, *groups, rows, depth, columns, blocking, *sizes, bool(totals)
    )
    if _nominal(height * columns) >= _SHARED_ELEMENTS or _nominal(length) >= _LEAST_SHARE:
        kernel = kernel.passing(context.program.passed)
    starts = [context.pointer(x) for x in totals]
    target = context.allocate(output, [x for x in totals if context.pointer(x) not in operands])
    with context.temporary((parts - 1) * byte_count(output.type)) as later:
        context.launch(kernel, *operands, target, later, *starts)
        if parts != 1:
            counts = map(context.program.passed, (parts - 1, output.type.count))
            context.launch(AddParts(output.dtype, *counts), later, target)


def _parts(output: TensorType, depth: Dim) -> Dim:
    """Into how many the depth is cut. Threads share a small output's, so none reads all of it."""
    most = min(_PARTS_BYTES // max(_nominal(byte_count(output)), 1), _MOST_PARTS) // 2 * 2
    parts = minimum(depth // (2 * _LEAST_SHARE) * 2, most) if most else 1
    return maximum(maximum(parts, 1), ceil_divide(depth, _MOST_SHARE))


def _nominal(size: Dim) -> int:
    return evaluate(size, lambda _: _NOMINAL_SIZE)


@lowers(TransposedMatMul)
def transposed_matmul(
    context: Context, step: Step, op: TransposedMatMul, a: Tensor, b: Tensor, *totals: Tensor
) -> None:
    depth, height = a.type.known_dims
    walks = Walk((height,), (1,)), Walk((depth,), (height,))
    operands = context.pointer(a), context.pointer(b)
    _weight_gradient(context, step.outputs[0], operands, walks, totals=totals)


def _unusual_filter(op: ConvBackwardData | ConvBackwardFilter, *inputs: TensorType) -> str | None:
    filter = inputs[1].known_dims if isinstance(op, ConvBackwardData) else inputs[2].contents or ()
    if isinstance(op, ConvBackwardFilter) and not op.depthwise:
        return None
    if op.depthwise and filter[-1] == 1 and all(isinstance(size, int) for size in filter[:-2]):
        return None
    return "its filter's sizes are known only in the run"


@lowers(ConvBackwardFilter, unless=_unusual_filter)
def backward_filter(
    context: Context, step: Step, op: ConvBackwardFilter, x: Tensor, dy: Tensor, _: Tensor
) -> None:
    (output,) = step.outputs
    filter, pixels = output.type.known_dims, dy.type.known_dims[:-1]
    if op.depthwise:
        kernel = _window_backward("backward_filter", op, x, dy, filter[:-2])
        with summed_parts(context, output, pixels[0] * kernel.parts) as target:
            context.launch(kernel, target, context.pointer(dy), context.pointer(x))
        return
    with patches(context, x, op.sliding, filter, op.groups) as (left, spacing, elements):
        operands, groups = (left, context.pointer(dy)), (op.groups, filter[-2])
        _weight_gradient(context, output, operands, (elements, walk(pixels, spacing)), groups)


@lowers(ConvBackwardData, unless=_unusual_filter)
def backward_data(
    context: Context, step: Step, op: ConvBackwardData, dy: Tensor, filter: Tensor, _: Tensor
) -> None:
    """A plan has made all others plain convolutions."""
    (output,) = step.outputs
    kernel = _window_backward("backward_data", op, output, dy, filter.type.known_dims[:-2])
    context.launch(kernel, context.allocate(output), context.pointer(dy), context.pointer(filter))


@lowers(UnlessNaN)
def unless_nan(
    context: Context, step: Step, op: UnlessNaN, x: Tensor, dy: Tensor, filter: Tensor, _: Tensor
) -> None:
    (*outer, channels), (*window, inputs, outputs) = x.type.known_dims, filter.type.known_dims
    groups = channels if op.op.depthwise else op.op.groups
    axes = axes_of(op.op.sliding, outer[1:], dy.type.known_dims[1:-1], window)
    inputs, outputs = (1, outputs) if op.op.depthwise else (inputs, outputs // groups)
    kernel = MendNaN(x.dtype, x.type.count, (*outer, groups, inputs), axes, outputs)
    source, operands = context.pointer(x), (context.pointer(dy), context.pointer(filter))
    context.launch(kernel, source, context.allocate(step.outputs[0], [x]), *operands)


@lowers(Unpool)
def unpool(context: Context, step: Step, op: Unpool, dy: Tensor, x: Tensor, y: Tensor) -> None:
    sources = map(context.pointer, (dy, x, y) if op.name == "max_unpool" else (dy,))
    kernel = _window_backward(op.name, op, x, dy, op.window)
    context.launch(kernel, context.allocate(step.outputs[0]), *sources)


def _window_backward(
    mode: Mode,
    op: ConvBackwardData | ConvBackwardFilter | Unpool,
    x: Tensor,
    dy: Tensor,
    window: Dims,
) -> WindowBackward:
    images, *space, channels = x.type.known_dims
    axes = axes_of(op.sliding, space, dy.type.known_dims[1:-1], window)
    pixels = product(axis.outputs for axis in axes)
    parts = maximum(ceil_divide(pixels, BLOCK), 1) if mode == "backward_filter" else 1
    return WindowBackward(mode, x.dtype, images, axes, channels, pixels, parts)
