"""Elementwise maths, comparisons and reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import INT64, INTEGERS, DType, kind_of
from headrace.ops import creation, maths, nn, reductions
from headrace.ops.joining import concat
from headrace.ops.tensor import Tensor
from headrace.ops.views import reshape

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Abs": maths.abs,
    "Acos": maths.acos,
    "Acosh": maths.acosh,
    "Add": maths.add,
    "AddV2": maths.add,
    "Asin": maths.asin,
    "Asinh": maths.asinh,
    "Atan": maths.atan,
    "Atan2": maths.atan2,
    "Atanh": maths.atanh,
    "Ceil": maths.ceil,
    "ClipByValue": maths.clip,
    "ComplexAbs": maths.abs,
    "Cos": maths.cos,
    "Cosh": maths.cosh,
    "Elu": nn.elu,
    "Erf": maths.erf,
    "Erfc": maths.erfc,
    "Exp": maths.exp,
    "Expm1": maths.expm1,
    "Floor": maths.floor,
    "FloorDiv": maths.floor_divide,
    "FloorMod": maths.remainder,
    "Greater": maths.greater,
    "GreaterEqual": maths.greater_equal,
    "Imag": maths.imag,
    "Inv": maths.reciprocal,
    "IsFinite": maths.isfinite,
    "IsInf": maths.isinf,
    "IsNan": maths.isnan,
    "Less": maths.less,
    "LessEqual": maths.less_equal,
    "Log": maths.log,
    "Log1p": maths.log1p,
    "LogicalAnd": maths.logical_and,
    "LogicalNot": maths.logical_not,
    "LogicalOr": maths.logical_or,
    "Maximum": maths.maximum,
    "Minimum": maths.minimum,
    "Mod": maths.fmod,
    "Mul": maths.multiply,
    "Neg": maths.negative,
    "Pow": maths.pow,
    "Prelu": nn.leaky_relu,
    "Real": maths.real,
    "Reciprocal": maths.reciprocal,
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "Rint": maths.round,
    "Round": maths.round,
    "Rsqrt": maths.rsqrt,
    "SelectV2": maths.where,
    "Selu": nn.selu,
    "Sigmoid": maths.sigmoid,
    "Sign": maths.sign,
    "Sin": maths.sin,
    "Sinh": maths.sinh,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "Sqrt": maths.sqrt,
    "Square": maths.square,
    "Sub": maths.subtract,
    "Tan": maths.tan,
    "Tanh": maths.tanh,
    "TruncateDiv": maths.truncate_divide,
    "TruncateMod": maths.fmod,
}


@converts(*_ELEMENTWISE)
def elementwise(*inputs: Tensor, site: Site) -> Tensor:
    return _ELEMENTWISE[site.node.op](*inputs)


# Shapes that do not broadcast are always an error here, where TensorFlow may call them unequal.
@converts("Equal", "NotEqual", ignoring=["incompatible_shape_error"])
def equal(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return maths.equal(a, b) if site.node.op == "Equal" else maths.not_equal(a, b)


@converts("ApproximateEqual")
def approximate_equal(a: Tensor, b: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return abs(a - b) < tolerance


@converts("Div", "RealDiv")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return maths.truncate_divide(a, b) if a.dtype.kind in INTEGERS else a / b


@converts("DivNoNan")
def div_no_nan(a: Tensor, b: Tensor) -> Tensor:
    return maths.where(maths.equal(b, 0), 0, a / b)


@converts("MulNoNan")
def mul_no_nan(a: Tensor, b: Tensor) -> Tensor:
    return maths.where(maths.equal(b, 0), 0, a * b)


@converts("Xdivy")
def xdivy(a: Tensor, b: Tensor) -> Tensor:
    return maths.where(maths.equal(a, 0), 0, a / b)


@converts("Xlogy")
def xlogy(a: Tensor, b: Tensor) -> Tensor:
    return mul_no_nan(maths.log(b), a)


@converts("Xlog1py")
def xlog1py(a: Tensor, b: Tensor) -> Tensor:
    return mul_no_nan(maths.log1p(b), a)


@converts("SquaredDifference")
def squared_difference(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "c":
        return maths.square(abs(a - b)).astype(a.dtype)
    return maths.square(a - b)


@converts("Angle")
def angle(x: Tensor) -> Tensor:
    return maths.atan2(maths.imag(x), maths.real(x))


@converts("AddN", "AccumulateNV2", ignoring=["shape"])
def add_n(*terms: Tensor) -> Tensor:
    return functools.reduce(maths.add, terms)


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return nn.leaky_relu(x, alpha)


@converts("Cast")
def cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    inexact = kind_of(x.dtype) in "fc" and kind_of(DstT) in "fc"
    narrows = inexact and DstT.itemsize < x.dtype.itemsize
    require(not (Truncate and narrows), "a cast between floats that truncates")
    return x.astype(DstT)


@converts("Select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector condition picks whole rows."""
    if condition.ndim != 0 and (condition.ndim is None or condition.ndim != a.ndim):
        given = creation.shape(condition)
        ones = creation.ones_like(creation.shape(a)[creation.shape(given)[0] :])
        condition = reshape(condition, concat([given, ones]))
    return maths.where(condition, a, b)


_REDUCTIONS = {
    "All": reductions.all,
    "Any": reductions.any,
    "Max": reductions.max,
    "Mean": reductions.mean,
    "Min": reductions.min,
    "Prod": reductions.prod,
    "Sum": reductions.sum,
}


@converts(*_REDUCTIONS)
def reduce(x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False) -> Tensor:
    chosen = _reduced_axes(site, x, axes)
    if site.node.op != "Mean" or x.dtype.kind not in INTEGERS:
        return _REDUCTIONS[site.node.op](x, chosen, keepdims=keep_dims)
    wide = x.astype(INT64)
    total, count = (
        reductions.sum(terms, chosen, keepdims=keep_dims)
        for terms in (wide, creation.ones_like(wide))
    )
    return maths.truncate_divide(total, count).astype(x.dtype)


def _reduced_axes(site: Site, x: Tensor, axes: Tensor) -> tuple[int, ...] | None:
    """None for all axes, which a file states as Range(0, Rank(x), 1) if the rank is unknown."""
    nodes, tensor = site.scope.function.nodes, site.scope.tensor
    operand, listing = nodes[site.node.name].inputs
    source = nodes.get(listing.node)
    if x.ndim is None and source and source.op == "Range":
        start, limit, step = source.inputs
        rank = nodes.get(limit.node)
        of_x = rank and rank.op == "Rank" and rank.inputs[0] == operand
        if of_x and (site.integer(tensor(start)), site.integer(tensor(step))) == (0, 1):
            site.baked += [axes, tensor(limit)]
            return None
    rank_of_x = x.ndim or 0
    listed = site.integers(axes)
    return tuple(dict.fromkeys(i + rank_of_x if -rank_of_x <= i < 0 else i for i in listed))


@converts("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, axis: Tensor, *, site: Site, output_type: DType = INT64) -> Tensor:
    find = reductions.argmax if site.node.op == "ArgMax" else reductions.argmin
    return find(x, site.integer(axis), dtype=output_type)


@converts("L2Loss")
def l2_loss(x: Tensor) -> Tensor:
    return reductions.sum(x * x) / 2


@converts("FakeQuantWithMinMaxArgs")
def fake_quant_with_attributes(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = (x.graph.constant(bound, x.dtype) for bound in (min, max))
    return fake_quant(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to a grid that is nudged so that zero lies on it."""
    first, last = int(narrow_range), 2**num_bits - 1
    step, steps_per_unit = (high - low) / (last - first), (last - first) / (high - low)
    zero = maths.floor(maths.clip(first - low / step, first, last) + 0.5)
    start, end = (first - zero) * step, (last - zero) * step
    offset = maths.floor(-start * steps_per_unit + 0.5)
    level = maths.floor((maths.clip(x, start, end) - start) * steps_per_unit - offset + 0.5)
    return maths.where(maths.equal(low, 0) & maths.equal(high, 0), 0, level * step)
