"""Exports of elementwise ops: by a rule of their own, or else by tracing the op's formula."""

from __future__ import annotations

import functools
import math
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import cast, maximum, minimum, where, widened
from headrace.formats.onnx.write.layouts import Layout
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, STRING, DType, kind_of
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.random import UINT64

Rule = Callable[..., Wire]

_RULES: dict[str, Rule] = {}


def export_elementwise(net: Network, node: Node, op: Elementwise, *inputs: Wire) -> Wire:
    """It works in whatever layout the operands have."""
    layout = Layout.of(inputs, node.inputs)
    operands = map(layout.entered, inputs, node.inputs)
    if op.name in _RULES:
        result = _RULES[op.name](*operands)
    else:
        result = typing.cast(Traced, op.emit(*map(Traced, operands))).wire
    return layout.left(cast(result, node.outputs[0].dtype))


def rule(kind: str, *, widens: bool = True) -> Callable[[Rule], Rule]:
    """Registers a function of the operands. Its result is cast to the node's dtype."""

    def register(function: Rule) -> Rule:
        _RULES[kind] = (lambda *xs: function(*map(widened, xs))) if widens else function
        exports(kind)(export_elementwise)
        return function

    return register


def _method(kind: str, of_bools: str | None = None, dtype: DType | None = None) -> Any:
    return lambda x, *others: x.call((x.dtype == BOOL and of_bools) or kind, *others, dtype=dtype)


class Traced:
    """`Lanes` over an ONNX value: each step of a formula is written by the rule of that name."""

    def __init__(self, wire: Wire) -> None:
        self.wire, self.dtype = wire, wire.dtype

    def call(self, function: str, *others: Traced | float, dtype: DType | None = None) -> Traced:
        if function not in _RULES:
            raise UnsupportedError(f"ONNX lacks the function {function}")
        wires = [(x if isinstance(x, Traced) else self.like(x)).wire for x in (self, *others)]
        return Traced(cast(_RULES[function](*wires), dtype or self.dtype))

    def like(self, number: float) -> Traced:
        return Traced(self.wire.net.constant(np.array(number).astype(self.dtype)))

    def cast(self, dtype: DType) -> Traced:
        return Traced(cast(self.wire, dtype))

    def select(self, then: Traced, otherwise: Traced) -> Traced:
        return Traced(where(self.wire, then.wire, otherwise.wire))

    def fma(self, factor: Traced, addend: Traced) -> Traced:
        return self.call("multiply", factor).call("add", addend)

    def __gt__(self, other: Traced | float) -> Traced:
        left = other if isinstance(other, Traced) else self.like(other)
        return left.call("less", self, dtype=BOOL)

    __add__, __sub__, __mul__, divide = map(_method, ["add", "subtract", "multiply", "divide"])
    __neg__, __abs__, modulo = map(_method, ["negative", "abs", "fmod"])
    maximum, minimum = map(_method, ["maximum", "minimum"])
    __lshift__, __rshift__ = map(_method, ["bitwise_left_shift", "bitwise_right_shift"])
    __and__, __or__, __xor__ = (
        _method(f"bitwise_{x}", f"logical_{x}") for x in ("and", "or", "xor")
    )
    __invert__ = _method("bitwise_invert", "logical_not")
    __lt__, __le__, equals = (_method(x, dtype=BOOL) for x in ("less", "less_equal", "equal"))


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
    rule(_kind)(functools.partial(_call, _op))
for _kind, _op in _OF_BITS.items():
    rule(_kind, widens=False)(functools.partial(_call, _op))
for _kind in ("astype", "carry"):
    rule(_kind, widens=False)(lambda x: x)
rule("where", widens=False)(where)
rule("less")(operator.lt)
rule("less_equal")(operator.le)


def _is_float(x: Wire) -> bool:
    return kind_of(x.dtype) == "f"


@rule("add")
def add(a: Wire, b: Wire) -> Wire:
    """A float stays, since adding 0 makes -0 positive."""
    return a if b.holds(0) and not _is_float(a) else a + b


rule("subtract")(lambda a, b: a if b.holds(0) else a - b)
rule("multiply")(lambda a, b: a if b.holds(1) else a * b)
rule("divide")(lambda a, b: a if b.holds(1) else a / b)


@rule("negative")
def negative(x: Wire) -> Wire:
    return 0 - x if x.dtype == UINT64 else _call("Neg", x)


@rule("pow")
def power(a: Wire, b: Wire) -> Wire:
    if b.holds(2):
        return a * a
    return _call("Pow", cast(a, INT64), cast(b, INT64)) if a.dtype == UINT64 else _call("Pow", a, b)


@rule("equal", widens=False)
def equal(a: Wire, b: Wire) -> Wire:
    return a.net.add("Equal", widened(a), widened(b), dtype=BOOL, opset=19 * (a.dtype == STRING))


@rule("isnan")
def isnan(x: Wire) -> Wire:
    return x.net.add("IsNaN", x, dtype=BOOL)


@rule("isinf")
def isinf(x: Wire) -> Wire:
    return x.net.add("IsInf", cast(x, FLOAT32) if x.dtype.itemsize < 4 else x, dtype=BOOL)


@rule("expm1")
def expm1(x: Wire) -> Wire:
    """This product loses no digits near 0."""
    return _call("Tanh", x * 0.5) * (_call("Exp", x) + 1)


@rule("log1p")
def log1p(x: Wire) -> Wire:
    """The factor makes up for what the sum rounded away."""
    total = x + 1
    logarithm = _call("Log", total)
    return where(total.equals(1), x, where(x > 1, logarithm, logarithm * (x / (total - 1))))


@rule("erfc")
def erfc(x: Wire) -> Wire:
    """From 1.5 on, where 1 - erf cancels, Laplace's continued fraction takes over."""
    t = minimum(maximum(x, 1.5), 30.0)  # beyond which even float64 gives 0
    square = t * t
    fraction = twice = 2 * square
    for k in range(10 if x.dtype == FLOAT32 else 40, 0, -1):
        fraction = twice + (4 * k - 3) - (2 * k - 1) * 2 * k / fraction
    tail = _call("Exp", 0 - square) * t * (2 / math.sqrt(math.pi)) / fraction
    return where(x > 1.5, tail, 1 - _call("Erf", x))


def _has_sign(x: Wire) -> Wire:
    return (x < 0) | (1 / x < 0)


@rule("atan2")
def atan2(y: Wire, x: Wire) -> Wire:
    one = x.net.constant(1, x.dtype)
    up, right = (where(_has_sign(z), -1, one) for z in (y, x))
    height, width = _call("Abs", y), _call("Abs", x)
    slope = where(y.equals(0), 0, where(height.equals(width), 1, height / width))
    angle = _call("Atan", where(isnan(x), x, slope))
    return up * where(right < 0, math.pi - angle, angle)


# Formulas call this function, though it is no op.
_RULES["trunc"] = lambda x: where(x < 0, _call("Ceil", x), _call("Floor", x))


@rule("floor_divide")
def floor_divide(a: Wire, b: Wire) -> Wire:
    if _is_float(a):
        return _call("Floor", a / b)
    return a if b.holds(1) else (a - remainder(a, b)) / b


@rule("fmod")
def fmod(a: Wire, b: Wire) -> Wire:
    return a.net.add("Mod", a, b, fmod=1) if _is_float(a) else a - a / b * b


@rule("remainder")
def remainder(a: Wire, b: Wire) -> Wire:
    if not _is_float(a):
        return _call("Mod", a, b)
    rest = fmod(a, b)
    return where(_call("Xor", rest < 0, b < 0) & ~rest.equals(0), rest + b, rest)


def _shifted(x: Wire, count: Wire, direction: str) -> Wire:
    """ONNX shifts only unsigned numbers, and only by less than their width."""
    count = cast(count, UINT64)
    moved = x.net.add("BitShift", cast(x, UINT64), count, direction=direction)
    if count.array is not None and (count.array < 64).all():
        return moved
    return where(count < 64, moved, 0)


@rule("bitwise_left_shift", widens=False)
def left_shift(x: Wire, count: Wire) -> Wire:
    return _shifted(x, count, "LEFT")


@rule("bitwise_right_shift", widens=False)
def right_shift(x: Wire, count: Wire) -> Wire:
    """A negative number is inverted before and after, so that ones come in."""
    if x.dtype.kind == "u":
        return _shifted(x, count, "RIGHT")
    signs = 0 - cast(widened(x) < 0, INT64)
    moved = _shifted(_call("BitwiseXor", cast(x, INT64), signs), count, "RIGHT")
    return _call("BitwiseXor", cast(moved, INT64), signs)
