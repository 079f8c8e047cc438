"""Rewrite rules that keep the work between a Dequantize and a Quantize in integers.

No step of a rounding is fused into another, so each level is the same on every CPU.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.analysis.patterns import Named
from headrace.backends.cpu.kernels.levels import Centre, Clamp, Narrow, Rescale, WholeCast
from headrace.backends.cpu.passes.quantised import (
    MAX_TERM,
    WHOLE_FLOATS,
    centred,
    depth_of,
    is_zero,
    passed,
)
from headrace.compiler.passes.folding import padded_more
from headrace.compiler.plan_ops import is_constant
from headrace.compiler.quantised_weights import fixed_value, quantised_weight
from headrace.compiler.rewriter import HasOneUse, rewrites
from headrace.functional.array import maths
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, INT32, Array
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise.functions import ADD, MAXIMUM, MINIMUM, MULTIPLY
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.quantization import Dequantize, Quantize, Requantize, Rounding
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import View

_MAX_MOVES = 16  # nodes that are searched for the Dequantize
_USUAL_SCALES = 1e-14, 1e14  # so that no sum overflows when it is rescaled
_BIAS_ROUNDING = 4e-7  # of a float bias that stands for a whole number of its product's steps


class _Quantised(NamedTuple):
    """A float tensor as bytes with one scale and zero point, which some nodes then move."""

    source: Tensor
    scale: Tensor
    zero: Tensor
    moves: list[Node]  # the last first

    def levels(self) -> Tensor:
        """Applies the moves to the bytes."""
        x = self.source
        for node in reversed(self.moves):
            _, *operands = node.inputs
            if isinstance(node.op, Pad):
                operands = [operands[0], self.zero]
            x = apply(node.op, x, *([self.zero] if node.op is MAXIMUM else operands))
        return x


def _quantised(x: Tensor) -> _Quantised | None:
    moves: list[Node] = []
    while x.ndim is not None and _moves_levels(x.producer) and len(moves) < _MAX_MOVES:
        moves.append(x.producer)
        x = _in_order(x.producer)[0]
    if not (isinstance(x.producer.op, Dequantize) and x.dtype == FLOAT32):
        return None
    levels, scale, zero = x.producer.inputs
    if levels.dtype.itemsize != 1 or x.ndim is None or levels.ndim != x.ndim:
        return None
    if scale.type.count != 1 or zero.type.count != 1:
        return None
    compares = any(isinstance(node.op, Pool) or node.op is MAXIMUM for node in moves)
    if (compares or is_constant(scale)) and not _is_usual(scale):
        return None
    scale, zero = (reshape(each, []) if each.ndim else each for each in (scale, zero))
    return _Quantised(levels, scale, zero, moves)


def _moves_levels(node: Node) -> bool:
    """Whether each element of its result is one of its first input's, or is zero."""
    op = node.op
    if isinstance(op, Pad) or op is MAXIMUM:
        return _number(_in_order(node)[-1]) == 0
    if isinstance(op, Pool):
        return op.name == "max_pool" and _meets_image(op)
    return isinstance(op, View | Transpose | Slice | Gather | BroadcastTo)


def _in_order(node: Node) -> Sequence[Tensor]:
    """Its inputs, with the bound of a ReLU or a clip last."""
    return sorted(node.inputs, key=is_constant) if node.op in (MAXIMUM, MINIMUM) else node.inputs


def _meets_image(op: Pool) -> bool:
    """Whether each window holds more than padding, which no level stands for."""
    if max(op.sliding.dilations) > 1:
        return op.sliding.padding == ((0, 0),) * op.sliding.rank
    padding = op.sliding.padding
    return padding == "same" or all(max(x) < n for x, n in zip(padding, op.window, strict=True))


def _same(x: Any) -> Any:
    return x


def _number(x: Tensor) -> float | None:
    value = fixed_value(x) if x.ndim == 0 else None
    return None if value is None else float(value)


def _is_usual(scale: Tensor) -> bool:
    values = fixed_value(scale)
    return values is not None and _is_moderate(values) and bool((values > _USUAL_SCALES[0]).all())


def _is_moderate(scales: Array | None) -> bool:
    """Those of weights may vanish, as they do for a channel that training has given up."""
    return scales is not None and bool((abs(scales) < _USUAL_SCALES[1]).all())


@rewrites(*((op, "x", "weights") for op in (MatMul, Conv, DepthwiseConv)))
def integer_product(node: Node, _: HasOneUse, x: Tensor, weights: Tensor) -> Tensor | None:
    """Multiplies the levels, where the scales are the same for all terms of a sum."""
    op, g = node.op, x.graph
    assert isinstance(op, MatMul | Conv | DepthwiseConv)
    if not (is_constant(weights) and (left := _quantised(x))):
        return None
    right, depth = quantised_weight(weights), depth_of(op, weights)
    if right is None or right.levels.dtype.itemsize != 1 or not _is_moderate(right.scale):
        return None
    summed = slice(-2 if isinstance(op, DepthwiseConv) else -1)
    if any(math.prod(each.shape[summed]) != 1 for each in (right.scale, right.zero)):
        return None
    if not isinstance(depth, int) or (room := 2**31 - depth * MAX_TERM) <= 0:
        return None
    zeros = left.zero, g.constant(right.zero)
    sums = apply(replace(op, accumulate=INT32), left.levels(), right.levels, *zeros)
    scales = np.broadcast_to(right.scale[(0,) * len(right.scale.shape[summed])], _kept(op, weights))
    return apply(Rescale(room), sums, passed(lambda scale: scale * scales.ravel(), left.scale))


def _kept(op: MatMul | Conv | DepthwiseConv, weights: Tensor) -> list[int]:
    """The sizes of the weights that become the result's channels."""
    return [size or 0 for size in (weights.shape or ())[-2 if type(op) is DepthwiseConv else -1 :]]


@rewrites((ADD, Named("product", (Rescale, "sums", "scale")), "bias"))
def integer_bias(
    node: Node, has_one_use: HasOneUse, product: Tensor, sums: Tensor, scale: Tensor, bias: Tensor
) -> Tensor | None:
    """Adds a bias to the sums, if it is a whole number of their steps, as quantisers make it."""
    op, values, steps = product.producer.op, fixed_value(bias), fixed_value(scale)
    assert isinstance(op, Rescale)
    if values is None or steps is None or not has_one_use(product, node):
        return None
    with np.errstate(all="ignore"):
        whole = np.rint(exact := values.astype(float) / steps)
        fits = (abs(exact - whole) <= _BIAS_ROUNDING * abs(whole)) & (abs(whole) < op.room)
    return apply(Rescale(), sums + whole.astype(INT32), scale) if fits.all() else None


@rewrites((ADD, Named("inner", (ADD, "sums", "first")), "second"))
def join_offsets(
    node: Node, has_one_use: HasOneUse, inner: Tensor, sums: Tensor, first: Tensor, second: Tensor
) -> Tensor | None:
    """Makes one addition of a bias and the correction for a zero point. Integers lose nothing."""
    is_product = sums.dtype == INT32 and isinstance(sums.producer.op, MatMul | Conv)
    if is_product and is_constant(first) and is_constant(second) and has_one_use(inner, node):
        return sums + (first + second)
    return None


@rewrites((Quantize, "x", "scale", "zero"))
def move_levels(node: Node, _: HasOneUse, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor | None:
    """Drops a quantisation that only undoes a Dequantize, and quantises the parts of a join."""
    if scale.ndim != 0 or zero.ndim != 0:
        return None
    if type(x.producer.op) is Concat and any(map(_quantised, x.producer.inputs)):
        parts = [apply(node.op, part, scale, zero) for part in x.producer.inputs]
        return apply(x.producer.op, *parts)
    if node.op != Quantize() or not (before := _quantised(x)) or before.zero.dtype != zero.dtype:
        return None
    pairs = (before.scale, scale), (before.zero, zero)
    is_same = all(_number(a) is not None and _number(a) == _number(b) for a, b in pairs)
    return before.levels() if is_same and _is_usual(scale) else None


@rewrites((Quantize, "x", "scale", "zero"))
def quantise(node: Node, _: HasOneUse, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor | None:
    """Requantises a product or an addition of levels. A ReLU or a clip only moves the bounds."""
    op, inner, bounds = node.op, x, [-math.inf, math.inf]
    assert isinstance(op, Quantize)
    if x.dtype != FLOAT32:
        return None
    for side, limit in ((1, MINIMUM), (0, MAXIMUM)):
        operands = _in_order(inner.producer)
        if inner.producer.op is limit and (bound := _number(operands[1])) is not None:
            inner, bounds[side] = operands[0], bound
    terms = [y.producer for y in (inner.producer.inputs if inner.producer.op is ADD else [inner])]
    are_whole = all(
        isinstance(y.op, Rescale) and _is_moderate(fixed_value(y.inputs[1])) for y in terms
    )
    step = fixed_value(scale) if _is_usual(scale) and fixed_value(zero) is not None else None
    if are_whole and step is not None and bounds[0] <= bounds[1]:
        first, *others = (
            _as_floats(y.inputs[0]) * passed(operator.truediv, y.inputs[1], scale) for y in terms
        )
        ends = [np.array(end, FLOAT32) / step for end in bounds]
        return _nearest(op, sum(others, first), zero, ends)
    return _nearest(op, _without_nan(op, x / passed(_same, scale), zero), zero)


@rewrites((Requantize, "sums", "sum_scale", "scale", "zero"))
def requantise(
    node: Node, _: HasOneUse, sums: Tensor, sum_scale: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    assert isinstance(node.op, Requantize)
    steps = _as_floats(sums) * passed(operator.truediv, sum_scale, scale)
    is_finite = _is_moderate(fixed_value(sum_scale)) and _is_usual(scale)
    return _nearest(node.op, steps if is_finite else _without_nan(node.op, steps, zero), zero)


def _as_floats(sums: Tensor) -> Tensor:
    """Sums that were formed in floats stay there, as adding a bias rounds them just as a cast."""
    first, *others = sums.producer.inputs if sums.producer.op is ADD else (sums,)
    biases = [fixed_value(x) for x in others]
    are_small = all(x is not None and (abs(x.astype(float)) < WHOLE_FLOATS).all() for x in biases)
    if not (isinstance(first.producer.op, WholeCast) and are_small):
        return sums.astype(FLOAT32)
    return sum((passed(lambda b: b.astype(FLOAT32), x) for x in others), first.producer.inputs[0])


def _without_nan(op: Rounding, steps: Tensor, zero: Tensor) -> Tensor:
    """A NaN gets the level 0. Where that is the lowest, the clamp sees to it."""
    if op.limits(zero.dtype)[0] == 0:
        return steps
    return maths.where(maths.equal(steps, steps), steps, passed(lambda z: -z.astype(FLOAT32), zero))


def _nearest(op: Rounding, steps: Tensor, zero: Tensor, bounds: Sequence[Array] = ()) -> Tensor:
    """The levels for some steps from the zero point. Where that is known, there may be `bounds`."""

    def end(side: int, zero: Any) -> Any:
        ends = [limit - zero.astype(FLOAT32) for limit in op.limits(zero.dtype)]
        return np.clip(bounds[side], *ends) if bounds else ends[side]

    clamped = apply(Clamp(), steps, *(passed(partial(end, side), zero) for side in (0, 1)))
    offset = [] if is_zero(zero) else [passed(lambda z: z.astype(INT32), zero)]
    return apply(Narrow(zero.dtype), clamped, *offset)


@rewrites(
    *((op, Named("levels", (Narrow, (Clamp, ...), ...)), "bound") for op in (MAXIMUM, MINIMUM))
)
def clip_levels(node: Node, has_one_use: HasOneUse, levels: Tensor, bound: Tensor) -> Tensor | None:
    """Moves a bound on levels into the clamp before their rounding."""
    clamped, *zero = levels.producer.inputs
    steps, *ends = clamped.producer.inputs
    if any(fixed_value(x) is None for x in (bound, *ends, *zero)) or not has_one_use(levels, node):
        return None

    def moved(end: Array, bound: Array, zero: Array | int = 0) -> Array:
        return np.asarray(node.op.evaluate(end, (bound.astype(INT32) - zero).astype(FLOAT32)))

    ends = [passed(moved, end, bound, *zero) for end in ends]
    return apply(levels.producer.op, apply(Clamp(), steps, *ends), *zero)


@rewrites((Centre, Named("levels", (Narrow, "steps", ...)), ...))
def skip_narrowing(
    node: Node, has_one_use: HasOneUse, levels: Tensor, steps: Tensor
) -> Tensor | None:
    """Levels that are read only as floats are rounded, but never packed into bytes."""
    added, taken = ([*map(_number, each.inputs[1:])] for each in (levels.producer, node))
    is_same = added == taken and None not in added
    return maths.round(steps) if is_same and has_one_use(levels, node) else None


@rewrites(*((op, Named("real", (Dequantize, ...)), "other") for op in (ADD, MULTIPLY)))
def combine_levels(node: Node, _: HasOneUse, real: Tensor, other: Tensor) -> Tensor | None:
    """Gives a residual addition or a gate its own Dequantize, so that no floats are stored."""
    levels, scale, zero = real.producer.inputs
    if real.dtype != FLOAT32 or levels.dtype.itemsize > 2:
        return None
    return apply(node.op, apply(Rescale(), centred(levels, zero), passed(_same, scale)), other)


@rewrites((Pool, (Pad("constant"), "x", "widths", "fill")))
def skip_lowest_padding(
    node: Node, _: HasOneUse, x: Tensor, widths: Tensor, fill: Tensor
) -> Tensor | None:
    """Makes a border of the lowest level a max pooling's own padding."""
    assert isinstance(node.op, Pool)
    if x.dtype.itemsize != 1 or x.dtype.kind not in "iu" or _number(fill) != np.iinfo(x.dtype).min:
        return None
    sliding = padded_more(node.op.sliding, widths)
    return apply(replace(node.op, sliding=sliding), x) if sliding else None


RULES = (
    integer_product,
    integer_bias,
    join_offsets,
    move_levels,
    quantise,
    requantise,
    clip_levels,
    skip_narrowing,
    combine_levels,
    skip_lowest_padding,
)
