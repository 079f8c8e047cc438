"""Lowers the convolutions for which Winograd's method pays."""

from __future__ import annotations

import numpy as np

from headrace.backends.cpu.kernels.conv.cook_toom import FilterAtPoints
from headrace.backends.cpu.kernels.conv.window import axes_of
from headrace.backends.cpu.kernels.conv.winograd import Patching, Winograd
from headrace.backends.cpu.kernels.conv.winograd_choice import choose_patching
from headrace.backends.cpu.kernels.conv.winograd_guard import FilterScales
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant, weight_of
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ir.sizes import ceil_divide, product
from headrace.ops.conv.convolution import Conv
from headrace.ops.shape.transpose import Transpose

_MOST_ZEROS = 0.25  # of a filter's weights


def patching_for(context: Context, step: Step, op: Conv, filter: Tensor) -> Patching | None:
    is_plain = op.groups == 1 and {*op.sliding.strides, *op.sliding.dilations} == {1}
    if not (is_plain and op.sliding.rank == 2 and is_constant(filter) and filter.dtype == FLOAT32):
        return None
    height, width, channels, columns = _shape(filter)
    pixels = step.anchor.outputs[0].type.known_dims[:-1]
    patching = choose_patching(context.target, pixels, (height, width), channels, columns)
    return None if patching is None or _is_better_direct(context, filter) else patching


def _is_better_direct(context: Context, filter: Tensor) -> bool:
    """Whole numbers can give exact counts, and with many zeros the guard would doubt too much."""
    weight = weight_of(filter, context.weights)
    if weight.storages:
        return False
    values = weight.computed()
    is_sparse = np.count_nonzero(values == 0) > _MOST_ZEROS * values.size
    return bool(is_sparse) or all((row == row.round()).all() for row in values)


def winograd(
    context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor, patching: Patching
) -> None:
    images, *counts, _ = step.anchor.outputs[0].type.known_dims
    *window, channels, columns = _shape(filter)
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, window)
    panels = PackPanels((1, patching.points * channels, columns), patching.columns, grouped=False)
    layouts = (
        [FilterAtPoints(patching.schemes), panels],
        [FilterScales()],
        [Transpose((3, 0, 1, 2))],
    )
    weights = [context.prepared(filter, *ops) for ops in layouts]
    epilogue, finishing = epilogue_of(context, step)
    patches = (images, *map(ceil_divide, counts, (each.outputs for each in patching.schemes)))
    kernel = Winograd(down, along, channels, columns, patching, patches, product(patches), epilogue)
    context.launch(kernel, context.pointer(x), *weights, *finishing)


def _shape(known: Tensor) -> list[int]:
    return [size or 0 for size in known.shape or ()]
