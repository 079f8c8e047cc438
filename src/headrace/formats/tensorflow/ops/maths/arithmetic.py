"""Elementwise maths and comparisons."""

from __future__ import annotations

import functools
from collections.abc import Callable

from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.segments import by_rows
from headrace.functional.effects import checked_division
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INTEGERS, STRING
from headrace.ops.operands import apply

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Abs": maths.abs,
    "Acos": maths.acos,
    "Acosh": maths.acosh,
    "AddV2": maths.add,
    "Asin": maths.asin,
    "Asinh": maths.asinh,
    "Atan": maths.atan,
    "Atan2": maths.atan2,
    "Atanh": maths.atanh,
    "Ceil": maths.ceil,
    "Complex": maths.complex,
    "ComplexAbs": maths.abs,
    "Conj": maths.conj,
    "Cos": maths.cos,
    "Cosh": maths.cosh,
    "Elu": nn.elu,
    "Erf": maths.erf,
    "Erfc": maths.erfc,
    "Exp": maths.exp,
    "Expm1": maths.expm1,
    "Floor": maths.floor,
    "Greater": maths.greater,
    "GreaterEqual": maths.greater_equal,
    "Imag": maths.imag,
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
    "Mul": maths.multiply,
    "Neg": maths.negative,
    "Pow": maths.pow,
    "Prelu": nn.leaky_relu,
    "Real": maths.real,
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "Rint": maths.round,
    "Round": maths.round,
    "Rsqrt": maths.rsqrt,
    "SelectV2": maths.where,
    "Selu": nn.selu,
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
}
_DIVISIONS = {
    "FloorDiv": maths.floor_divide,
    "FloorMod": maths.remainder,
    "Mod": maths.fmod,
    "TruncateDiv": maths.truncate_divide,
    "TruncateMod": maths.fmod,
}


@converts(*_ELEMENTWISE)
def elementwise(*inputs: Tensor, site: Site) -> Tensor:
    return checked_call(_ELEMENTWISE[site.node.op], *inputs)


# Shapes that do not broadcast are always an error here, where TensorFlow may call them unequal.
@converts("Equal", "NotEqual", ignoring=["incompatible_shape_error"])
def equal(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return maths.equal(a, b) if site.node.op == "Equal" else maths.not_equal(a, b)


@converts("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != STRING:
        return a + b
    from headrace.functional import strings  # most networks need none of the text ops

    return strings.join([a, b])


@converts("ClipByValue")
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """If the bounds cross, the lower one holds."""
    return maths.maximum(maths.minimum(x, high), low)


@converts("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + maths.exp(-x)) if x.dtype.kind == "c" else maths.sigmoid(x)


@converts("ApproximateEqual")
def approximate_equal(a: Tensor, b: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return abs(a - b) < tolerance


@converts(*_DIVISIONS)
def whole_division(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return checked_division(_DIVISIONS[site.node.op], a, b)


@converts("Div", "RealDiv")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return checked_division(maths.truncate_divide, a, b) if a.dtype.kind in INTEGERS else a / b


@converts("Inv", "Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return divide(x.graph.constant(1, x.dtype), x)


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
    if terms[0].type.items:
        from headrace.ops.lists.cotangents import ListSum  # only a file's own gradients add lists

        return functools.reduce(functools.partial(apply, ListSum()), terms)
    return functools.reduce(maths.add, terms)


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return nn.leaky_relu(x, alpha)


@converts("Select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector condition picks whole rows."""
    if condition.ndim != 0 and (condition.ndim is None or condition.ndim != a.ndim):
        condition = by_rows(condition, a)
    return maths.where(condition, a, b)


@converts("ToBool")
def truth(x: Tensor) -> Tensor:
    """A scalar is true unless it is zero or empty, and another tensor if it has any elements."""
    sizes = creation.shape(x)
    first = reductions.any(maths.not_equal(x, creation.zeros_like(x)))
    return maths.where(creation.shape(sizes)[0] > 0, reductions.all(sizes > 0), first)


# The gradients that a file holds as ops of their own, each of the forward result and dy.
_DERIVATIVES: dict[str, Callable[[Tensor], Tensor]] = {
    "InvGrad": lambda y: -y * y,
    "ReciprocalGrad": lambda y: -y * y,
    "RsqrtGrad": lambda y: y * y * y / -2,
    "SqrtGrad": lambda y: 0.5 / y,
}


@converts(*_DERIVATIVES)
def gradient(y: Tensor, dy: Tensor, *, site: Site) -> Tensor:
    return dy * _DERIVATIVES[site.node.op](maths.conj(y))
