"""Elementwise ops: a formula each, which is applied in whatever layout the operands have."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from headrace.formats.onnx.write.building import cast, where, widened
from headrace.formats.onnx.write.layouts import Layout
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, STRING, kind_of
from headrace.ir.op import Op
from headrace.ops.random import UINT64

Formula = Callable[..., Wire]


def formula(kind: str, *, widens: bool = True) -> Callable[[Formula], Formula]:
    """Registers a function of the operands. Its result is cast to the node's dtype."""

    def register(function: Formula) -> Formula:
        @exports(kind)
        def export(net: Network, node: Node, op: Op, *inputs: Wire) -> Wire:
            layout = Layout.of(inputs, node.inputs)
            operands = map(layout.entered, inputs, node.inputs)
            result = function(*(map(widened, operands) if widens else operands))
            return layout.left(cast(result, node.outputs[0].dtype))

        return function

    return register


def _call(op: str, *inputs: Wire) -> Wire:
    return inputs[0].net.add(op, *inputs)


_SAME = "abs sign floor ceil sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh "
_SAME += "atanh erf sigmoid"
_RENAMED = {"rint": "Round", "maximum": "Max", "minimum": "Min"}
_OF_BITS = {
    **{f"logical_{op.lower()}": op for op in ("Not", "And", "Or", "Xor")},
    **{f"bitwise_{op.lower()}": f"Bitwise{op}" for op in ("And", "Or", "Xor")},
    "bitwise_invert": "BitwiseNot",
}

for _kind, _op in {**{kind: kind.title() for kind in _SAME.split()}, **_RENAMED}.items():
    formula(_kind)(functools.partial(_call, _op))
for _kind, _op in _OF_BITS.items():
    formula(_kind, widens=False)(functools.partial(_call, _op))
for _kind in ("astype", "carry"):
    formula(_kind, widens=False)(lambda x: x)
formula("where", widens=False)(where)
formula("less")(operator.lt)
formula("less_equal")(operator.le)


def _is_float(x: Wire) -> bool:
    return kind_of(x.dtype) == "f"


@formula("add")
def add(a: Wire, b: Wire) -> Wire:
    """A float stays, since adding 0 makes -0 positive."""
    return a if b.holds(0) and not _is_float(a) else a + b


@formula("subtract")
def subtract(a: Wire, b: Wire) -> Wire:
    return a if b.holds(0) else a - b


@formula("multiply")
def multiply(a: Wire, b: Wire) -> Wire:
    return a if b.holds(1) else a * b


@formula("divide")
def divide(a: Wire, b: Wire) -> Wire:
    return a if b.holds(1) else a / b


@formula("negative")
def negative(x: Wire) -> Wire:
    return 0 - x if x.dtype == UINT64 else _call("Neg", x)


@formula("pow")
def power(a: Wire, b: Wire) -> Wire:
    return a * a if b.holds(2) else _call("Pow", a, b)


@formula("equal", widens=False)
def equal(a: Wire, b: Wire) -> Wire:
    return a.net.add("Equal", widened(a), widened(b), dtype=BOOL, opset=19 * (a.dtype == STRING))


@formula("isnan")
def isnan(x: Wire) -> Wire:
    return x.net.add("IsNaN", x, dtype=BOOL)


@formula("isinf")
def isinf(x: Wire) -> Wire:
    return x.net.add("IsInf", cast(x, FLOAT32) if x.dtype.itemsize < 4 else x, dtype=BOOL)


@formula("isfinite")
def isfinite(x: Wire) -> Wire:
    return _call("Abs", x) < math.inf


@formula("expm1")
def expm1(x: Wire) -> Wire:
    """This product loses no digits near 0."""
    return _call("Tanh", x * 0.5) * (_call("Exp", x) + 1)


@formula("log1p")
def log1p(x: Wire) -> Wire:
    """The factor makes up for what the sum rounded away."""
    total = x + 1
    logarithm = _call("Log", total)
    return where(total.equals(1), x, where(x > 1, logarithm, logarithm * (x / (total - 1))))


@formula("erfc")
def erfc(x: Wire) -> Wire:
    return 1 - _call("Erf", x)


def _has_sign(x: Wire) -> Wire:
    return (x < 0) | (1 / x < 0)


@formula("atan2")
def atan2(y: Wire, x: Wire) -> Wire:
    one = x.net.constant(1, x.dtype)
    up, right = (where(_has_sign(z), -1, one) for z in (y, x))
    height, width = _call("Abs", y), _call("Abs", x)
    slope = where(y.equals(0), 0, where(height.equals(width), 1, height / width))
    angle = _call("Atan", where(isnan(x), x, slope))
    return up * where(right < 0, math.pi - angle, angle)


@formula("truncate_divide")
def truncate_divide(a: Wire, b: Wire) -> Wire:
    ratio = a / b
    return where(ratio < 0, _call("Ceil", ratio), _call("Floor", ratio)) if _is_float(a) else ratio


@formula("floor_divide")
def floor_divide(a: Wire, b: Wire) -> Wire:
    if _is_float(a):
        return _call("Floor", a / b)
    return a if b.holds(1) else (a - remainder(a, b)) / b


@formula("fmod")
def fmod(a: Wire, b: Wire) -> Wire:
    return a.net.add("Mod", a, b, fmod=1) if _is_float(a) else a - a / b * b


@formula("remainder")
def remainder(a: Wire, b: Wire) -> Wire:
    if not _is_float(a):
        return _call("Mod", a, b)
    rest = fmod(a, b)
    return where(_call("Xor", rest < 0, b < 0) & ~rest.equals(0), rest + b, rest)


def _shifted(x: Wire, count: Wire | int, direction: str) -> Wire:
    """ONNX shifts only unsigned numbers, and only by less than their width."""
    count = cast(x.net.wire(count), UINT64)
    moved = x.net.add("BitShift", cast(x, UINT64), count, direction=direction)
    if count.array is not None and (count.array < 64).all():
        return moved
    return where(count < 64, moved, 0)


@formula("bitwise_left_shift", widens=False)
def left_shift(x: Wire, count: Wire) -> Wire:
    return _shifted(x, count, "LEFT")


@formula("bitwise_right_shift", widens=False)
def right_shift(x: Wire, count: Wire) -> Wire:
    """A negative number is inverted before and after, so that ones come in."""
    if x.dtype.kind == "u":
        return _shifted(x, count, "RIGHT")
    signs = 0 - cast(widened(x) < 0, INT64)
    moved = _shifted(_call("BitwiseXor", cast(x, INT64), signs), count, "RIGHT")
    return _call("BitwiseXor", cast(moved, INT64), signs)


@formula("mix", widens=False)
def mix(key: Wire, counter: Wire) -> Wire:
    """SplitMix64."""

    def stirred(bits: Wire, count: int) -> Wire:
        return _call("BitwiseXor", bits, _shifted(bits, count, "RIGHT"))

    bits = key + (counter + 1) * np.array(0x9E3779B97F4A7C15, UINT64)
    bits = stirred(bits, 30) * np.array(0xBF58476D1CE4E5B9, UINT64)
    return stirred(stirred(bits, 27) * np.array(0x94D049BB133111EB, UINT64), 31)
