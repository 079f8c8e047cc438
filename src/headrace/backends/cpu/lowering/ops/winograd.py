"""Lowers the convolutions for which Winograd's method pays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from headrace.backends.cpu.kernels.conv.cook_toom import (
    FilterAtPoints,
    Scheme,
    WholeFilterAtPoints,
    WholeScheme,
    schemes_for,
)
from headrace.backends.cpu.kernels.conv.integer_winograd import IntegerWinograd, factors
from headrace.backends.cpu.kernels.conv.window import Axis, axes_of
from headrace.backends.cpu.kernels.conv.winograd import Patching, Winograd
from headrace.backends.cpu.kernels.conv.winograd_choice import Arithmetic, choose_patching
from headrace.backends.cpu.kernels.conv.winograd_guard import FilterScales
from headrace.backends.cpu.kernels.gemm.integer_weights import CentreWeights
from headrace.backends.cpu.kernels.gemm.integers import INT16, fastest_method, wide_types
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.passes.quantised import IntegerConv
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant, weight_of
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ir.types import Dims
from headrace.ops.conv.convolution import Conv
from headrace.ops.shape.transpose import Transpose

_INTEGER_TRANSFORM_CYCLES = 3.5
_REPEATED_ELEMENTS = 1 << 14  # a filter up to this size may be stored for two methods
_MOST_ZEROS = 0.25  # of a filter's weights


def lower_by_winograd(context: Context, step: Step, op: Conv, filter: Tensor) -> bool:
    """Lowers the step if the method pays, and tells whether it did."""
    is_plain = op.groups == 1 and {*op.sliding.strides, *op.sliding.dilations} == {1}
    if not (is_plain and op.sliding.rank == 2 and is_constant(filter)):
        return False
    if isinstance(op, IntegerConv):
        return _of_integers(context, step, op, *step.anchor.inputs)
    return filter.dtype == FLOAT32 and _of_floats(context, step, *step.anchor.inputs)


def _of_floats(context: Context, step: Step, x: Tensor, filter: Tensor) -> bool:
    arithmetic, pixels = Arithmetic(), step.anchor.outputs[0].type.known_dims[:-1]
    patching = _float_patching(context.target, pixels, filter)
    if patching is None or _is_better_direct(context, filter):
        return False
    layouts = (
        [FilterAtPoints(patching.schemes), _panels(filter, arithmetic.types, patching)],
        [FilterScales()],
        [Transpose((3, 0, 1, 2))],
    )
    weights = [context.prepared(filter, *ops) for ops in layouts]
    epilogue, finishing = epilogue_of(context, step)
    kernel = Winograd(arithmetic.types, *_geometry(step, patching), epilogue)
    context.launch(kernel, context.pointer(x), *weights, *finishing)
    return True


def _float_patching(target: Target, pixels: Dims, filter: Tensor) -> Patching | None:
    """A level that reads another's weights takes that one's method, unless the filter is small."""
    candidates, problem = list(_candidates(filter, Scheme)), (pixels, _shape(filter))
    own = choose_patching(target, Arithmetic(), candidates, *problem)
    if not target.layout:
        return own
    other = choose_patching(target.layout, Arithmetic(), candidates, *problem)
    agree = own and other and own.schemes == other.schemes
    if not agree and math.prod(_shape(filter)) <= _REPEATED_ELEMENTS:
        return own
    return other and choose_patching(target, Arithmetic(), [other.schemes], *problem, other.columns)


def _is_better_direct(context: Context, filter: Tensor) -> bool:
    """Whole numbers can give exact counts, and with many zeros the guard would doubt too much."""
    weight = weight_of(filter, context.weights)
    if weight.storages:
        return False
    values = weight.computed()
    is_sparse = np.count_nonzero(values == 0) > _MOST_ZEROS * values.size
    return bool(is_sparse) or all((row == row.round()).all() for row in values)


def _of_integers(
    context: Context, step: Step, op: IntegerConv, x: Tensor, filter: Tensor, fill: Tensor
) -> bool:
    target, shape, (offsets, low, high, _) = context.target, _shape(filter), op.centring
    types, direct = wide_types(target, INT16), fastest_method(target, op.centring, shape[2])
    if shape[2] % types.depth_per_lane or shape[:2] == [1, 1]:
        return False
    costs = types.cycles(target), direct.cycles, direct.types.right.itemsize
    arithmetic = Arithmetic(types, *costs, _INTEGER_TRANSFORM_CYCLES)
    pixels, largest = step.anchor.outputs[0].type.known_dims[:-1], _largest_sum(context, op, filter)

    def is_exact(schemes: tuple[Scheme, Scheme]) -> bool:
        gain = math.prod(abs(each.of_filter).sum(axis=1).max() for each in schemes)
        _, shift = factors(schemes[0].divisor * schemes[1].divisor)
        return bool(gain * max(-low, high) < 2**15 and largest < 2 ** (31 - shift))

    candidates = (each for each in _candidates(filter, WholeScheme) if is_exact(each))
    patching = choose_patching(types.room_in(target), arithmetic, candidates, pixels, shape)
    if patching is None:
        return False
    weights = context.prepared(
        filter,
        CentreWeights(offsets, INT16, 1, 1),
        WholeFilterAtPoints(patching.schemes),
        _panels(filter, types, patching),
    )
    epilogue, finishing = epilogue_of(context, step)
    kernel = IntegerWinograd(types, *_geometry(step, patching), epilogue, x.dtype)
    context.launch(kernel, context.pointer(x), weights, context.pointer(fill), *finishing)
    return True


def _largest_sum(context: Context, op: IntegerConv, filter: Tensor) -> int:
    """A bound on the magnitude of a result, whatever the bytes that the filter meets."""
    weight, (offsets, low, high, _) = weight_of(filter, context.weights), op.centring
    if weight.storages:
        return 256 * max(-low, high) * math.prod(_shape(filter)[:-1])
    values = weight.computed() - np.array(offsets, INT16)
    magnitudes, sums = (each.sum((0, 1, 2)) for each in (abs(values), values))
    return 128 * int((magnitudes + abs(sums)).max())  # 256 times the weights of one sign


def _candidates(filter: Tensor, kind: type[Scheme]) -> Iterator[tuple[Scheme, Scheme]]:
    height, width, *_ = _shape(filter)
    return itertools.product(schemes_for(height, kind), schemes_for(width, kind))


def _panels(filter: Tensor, types: GemmTypes, patching: Patching) -> PackPanels:
    (*_, channels, columns), each = _shape(filter), types.depth_per_lane
    shape = 1, patching.points * channels // each, columns
    return PackPanels(shape, patching.columns // patching.panels, False, each)


def _geometry(step: Step, patching: Patching) -> tuple[Axis, Axis, int, int, Patching, Dims, Dim]:
    op, (x, filter) = step.anchor.op, step.anchor.inputs[:2]
    assert isinstance(op, Conv)
    images, *counts, _ = step.anchor.outputs[0].type.known_dims
    *window, channels, columns = _shape(filter)
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, window)
    patches = (images, *map(ceil_divide, counts, (each.outputs for each in patching.schemes)))
    return down, along, channels, columns, patching, patches, product(patches)


def _shape(known: Tensor) -> list[int]:
    return [size or 0 for size in known.shape or ()]
