"""Elementwise ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.registry import Floats, converts, filled
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.manipulation import concat
from headrace.functional.effects import checked_division
from headrace.functional.nn.activations import hard_sigmoid
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, Array, DType, kind_of

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]


def _precise_gelu(x: Tensor) -> Tensor:
    """As SameDiff has it, with the factor inside the cube."""
    return x / 2 * (1 + maths.tanh((x + (x * 0.044715) ** 3) * math.sqrt(2 / math.pi)))


def _rational_tanh(x: Tensor) -> Tensor:
    y = abs(x) * (2 / 3)
    return maths.sign(x) * (1 - 1 / (1 + y + y * y + y**4 * 1.41645)) * 1.7159


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    near = maths.round(x)
    return maths.where(maths.equal(abs(x - near), 0.5), x + maths.sign(x) / 2, near)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if kind_of(a.dtype) == "f" else checked_division(maths.truncate_divide, a, b)


_AS_NAMED = (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf"),
    *("erfc", "exp", "expm1", "floor", "isfinite", "isinf", "isnan", "log", "log1p", "rsqrt"),
    *("sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh"),
)
_UNARY: dict[str, Unary] = {
    **{name: getattr(maths, name) for name in _AS_NAMED},
    **dict.fromkeys(("boolean_not", "bool_not"), lambda x: ~x.astype(BOOL)),
    **dict.fromkeys(("hard_sigmoid", "hardsigmoid"), hard_sigmoid),
    **dict.fromkeys(("rational_tanh", "rationaltanh"), _rational_tanh),
    **dict.fromkeys(("rectified_tanh", "rectifiedtanh"), lambda x: nn.relu(maths.tanh(x))),
    "Reciprocal": maths.reciprocal,
    "crelu": lambda x: nn.relu(concat([x, -x], axis=-1)),
    "cube": lambda x: x * x * x,
    "gelu": lambda x: x * maths.sigmoid(x * 1.702),
    "hardtanh": lambda x: maths.clip(x, -1, 1),
    "logsigmoid": lambda x: -nn.softplus(-x),
    "mish": lambda x: x * maths.tanh(nn.softplus(x)),
    "neg": maths.negative,
    "oneminus": lambda x: 1 - x,
    "precise_gelu": _precise_gelu,
    "rint": maths.round,
    "round": lambda x: _round(x) if kind_of(x.dtype) == "f" else x,
    "selu": nn.selu,
    "softplus": nn.softplus,
    "softsign": nn.softsign,
    "swish": nn.silu,
}

_BINARY: dict[str, Binary] = {
    **dict.fromkeys(("add", "add_scalar"), maths.add),
    **dict.fromkeys(("subtract", "sub_scalar"), maths.subtract),
    **dict.fromkeys(("multiply", "mul_scalar"), maths.multiply),
    **dict.fromkeys(("divide", "div_scalar", "realdiv"), _divide),
    **dict.fromkeys(("reversesubtract", "rsub_scalar"), lambda a, b: b - a),
    **dict.fromkeys(("reversedivide", "rdiv_scalar"), lambda a, b: _divide(b, a)),
    **dict.fromkeys(("maximum", "max_scalar", "scalar_max"), maths.maximum),
    **dict.fromkeys(("minimum", "min_scalar", "scalar_min"), maths.minimum),
    **dict.fromkeys(("Pow", "pow"), maths.pow),
    **dict.fromkeys(("equals", "equals_scalar"), maths.equal),
    **dict.fromkeys(("not_equals", "notequals_scalar"), maths.not_equal),
    **dict.fromkeys(("greater", "greaterthan_scalar"), maths.greater),
    **dict.fromkeys(("greater_equal", "greaterthanorequal_scalar"), maths.greater_equal),
    **dict.fromkeys(("less", "lessthan_scalar"), maths.less),
    **dict.fromkeys(("less_equal", "lessthanorequal_scalar"), maths.less_equal),
    "boolean_and": lambda a, b: a.astype(BOOL) & b.astype(BOOL),
    "boolean_or": lambda a, b: a.astype(BOOL) | b.astype(BOOL),
    "boolean_xor": lambda a, b: a.astype(BOOL) ^ b.astype(BOOL),
    "floordiv": functools.partial(checked_division, maths.floor_divide),
    "floormod": functools.partial(checked_division, maths.remainder),
    "leakyrelu": nn.leaky_relu,
    "relu": lambda x, cutoff: maths.maximum(cutoff, x),
    "relu6": lambda x, cutoff: maths.minimum(6, maths.maximum(cutoff, x)),
    "squaredsubtract": lambda a, b: maths.square(a - b),
    "step": maths.greater,
    "tf_atan2": maths.atan2,
}


def alike(*inputs: Tensor) -> list[Tensor]:
    """SameDiff mixes dtypes. Floats win over integers, and then the wider wins."""
    widest = max(inputs, key=lambda x: (kind_of(x.dtype) == "f", x.dtype.itemsize)).dtype
    return [x if x.dtype == widest else x.astype(widest) for x in inputs]


@converts(*_UNARY)
def unary(x: Tensor, *, site: Site, Tout: tuple[DType]) -> Tensor:
    gives_floats = kind_of(Tout[0]) == "f" and kind_of(x.dtype) != "f"
    return _UNARY[site.node.op](x.astype(Tout[0]) if gives_floats else x)


@converts(*_BINARY)
def binary(
    a: Tensor, b: Tensor | None = None, *, site: Site, scalar: Array | None = None
) -> Tensor:
    """The second operand is an input, or else the op's scalar."""
    if b is None:
        require(scalar is not None and scalar.size == 1, "a form without its second operand")
        b = site.graph.constant(scalar.reshape(()))  # type: ignore[union-attr]
        b = b.astype(a.dtype) if kind_of(a.dtype) == "f" else b
    return _BINARY[site.node.op](*alike(a, b))


@converts("and", "or", "xor")
def logic(a: Tensor, b: Tensor, *, site: Site, floats: Floats) -> Tensor:
    require(not any(floats), "a false value other than 0")
    return _BINARY[f"boolean_{site.node.op}"](a, b)


@converts("elu")
def elu(x: Tensor, *, floats: Floats) -> Tensor:
    return nn.elu(x, *filled(floats, 1.0))


@converts("clipbyvalue", "ClipByValue")
def clip(x: Tensor, *bounds: Tensor, floats: Floats) -> Tensor:
    low, high = [bound.astype(x.dtype) for bound in bounds] or floats
    return maths.clip(x, low, high)


@converts("mergeadd", "mergesum", "mergeavg", "mergemax")
def merged(*inputs: Tensor, site: Site) -> Tensor:
    op = site.node.op
    total = functools.reduce(maths.maximum if op == "mergemax" else maths.add, alike(*inputs))
    if op != "mergeavg":
        return total
    return (total if kind_of(total.dtype) == "f" else total.astype(FLOAT32)) / len(inputs)


@converts("select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    require(condition.ndim in (0, a.ndim), "a condition of another rank")
    return maths.where(condition.astype(BOOL), *alike(a, b))
