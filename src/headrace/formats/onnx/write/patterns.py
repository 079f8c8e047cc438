"""Rewrite rules that replace the core's compositions by ONNX's own ops.

A rule sees the last step of a composition, and gives what that step becomes. The steps before it
are dropped if nothing else reads them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.analysis.patterns import Matcher, Named, OpPattern
from headrace.formats.onnx.write.network import Body, OnnxNode, Wire
from headrace.ir.dtypes import FLOAT32, Array

_LARGE_BIAS = 2**12  # times the most that a filter can make of inputs of size 1


class Replacement(NamedTuple):
    op: str
    inputs: Sequence[Wire]
    attributes: dict[str, Any]
    absorbs: Wire | None = None  # a value that is computed anew, so nothing else may read it


Rule: TypeAlias = Callable[..., Replacement | None]

_RULES: dict[str, list[tuple[OpPattern, Rule]]] = {}


def use_standard_ops(body: Body) -> None:
    reads = Counter(body.reads())
    for step in body.walk():
        if step.outputs[0].dtype in (FLOAT32, np.float16):
            for new in _replacements(step):
                if new.absorbs is None or reads[new.absorbs] == 1:
                    step.op, step.inputs, step.attributes = new.op, [*new.inputs], new.attributes
                    break


def _replacements(step: OnnxNode) -> Iterator[Replacement]:
    for pattern, rule in _RULES.get(step.op, ()):
        for found in _MATCHER.matches(pattern, step.outputs[0], {}):
            if new := rule(step, **found):
                yield new


def _inputs_of(x: Wire, op: str) -> list[Wire] | None:
    step = x.made_by(op)
    return step.operands if step and step.attributes.get("keepdims", 1) else None


def _is_close(x: Wire, number: float) -> bool:
    return (value := _scalar(x)) is not None and math.isclose(value, number, rel_tol=1e-7)


_MATCHER = Matcher(_inputs_of, _is_close, commutative=("Add", "Mul", "Max", "Min"))


def _rule(*patterns: OpPattern) -> Callable[[Rule], Rule]:
    """Registers a function of the last step, and of the values that the pattern names."""

    def register(rule: Rule) -> Rule:
        for pattern in patterns:
            _RULES.setdefault(pattern[0], []).append((pattern, rule))
        return rule

    return register


def _scalar(x: Wire) -> float | None:
    return float(x.array) if x.array is not None and x.array.ndim == 0 else None


@_rule(("Max", "x", 0))
def relu(step: OnnxNode, x: Wire) -> Replacement:
    return Replacement("Relu", [x], {})


@_rule(("Min", ("Relu", "x"), "high"), ("Min", ("Max", "x", "low"), "high"))
@_rule(("Max", ("Min", "x", "high"), "low"), ("Relu", ("Min", "x", "high")))
def clip(step: OnnxNode, x: Wire, high: Wire, low: Wire | None = None) -> Replacement | None:
    low = low or x.net.constant(0, x.dtype)
    least, most = _scalar(low), _scalar(high)
    if least is None or most is None or not least <= most:
        return None
    return Replacement("Clip", [x, low, high], {})


@_rule(("Where", ("Less", 0, "x"), "x", ("Mul", "x", "slope")))
@_rule(("Where", ("Less", "x", 0), ("Mul", "x", "slope"), "x"))
def leaky_relu(step: OnnxNode, x: Wire, slope: Wire) -> Replacement | None:
    alpha = _scalar(slope)
    return None if alpha is None else Replacement("LeakyRelu", [x], {"alpha": alpha})


_NEGATIVE_PART = ("Min", "x", 0)
_EXPM1 = ("Mul", ("Tanh", ("Mul", _NEGATIVE_PART, 0.5)), ("Add", ("Exp", _NEGATIVE_PART), 1))


@_rule(*(("Where", ("Less", 0, "x"), "x", below) for below in (_EXPM1, ("Mul", _EXPM1, "factor"))))
def elu(step: OnnxNode, x: Wire, factor: Wire | None = None) -> Replacement | None:
    alpha = _scalar(factor) if factor else 1.0
    return None if alpha is None else Replacement("Elu", [x], {"alpha": alpha})


@_rule(("Mul", "x", math.sqrt(0.5)))
def gelu_argument(step: OnnxNode, x: Wire) -> Replacement:
    """Writes GELU's argument as the division by which runtimes recognise it."""
    return Replacement("Div", [x, x.net.constant(math.sqrt(2), x.dtype)], {})


_SHIFTED = ("Sub", "x", ("ReduceMax", "x", "axes"))
_TOTAL = ("ReduceSum", ("Exp", _SHIFTED), "axes")


@_rule(("Div", ("Exp", _SHIFTED), _TOTAL), ("Sub", _SHIFTED, ("Log", _TOTAL)))
def softmax(step: OnnxNode, x: Wire, axes: Wire) -> Replacement | None:
    if axes.array is None or axes.array.size != 1:
        return None
    op = "Softmax" if step.op == "Div" else "LogSoftmax"
    return Replacement(op, [x], {"axis": int(axes.array.item())})


def _spread(x: Wire, shape: tuple[int, ...]) -> Array | None:
    """A constant that varies only along the last axes, in their shape."""
    if x.array is None or x.array.size not in (1, math.prod(shape)):
        return None
    if x.array.size > 1 and x.array.shape[-len(shape) :] != shape:
        return None
    return np.resize(x.array, shape)


def _keeps_rank(step: OnnxNode, x: Wire) -> bool:
    result = step.outputs[0].type
    return bool(result and x.type and result.rank == x.type.rank)


_CENTRED = ("Sub", "x", ("ReduceMean", "x", "axes"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Mul", _CENTRED, _CENTRED), "axes"), "epsilon"))


@_rule(("Mul", _CENTRED, ("Div", "scale", _DEVIATION)), ("Div", _CENTRED, _DEVIATION))
def layer_norm(
    step: OnnxNode, x: Wire, axes: Wire, epsilon: Wire, scale: Wire | None = None
) -> Replacement | None:
    shape = x.type and x.type.shape
    if not shape or axes.array is None or _scalar(epsilon) is None or not _keeps_rank(step, x):
        return None
    last = tuple(size or 0 for size in shape[-axes.array.size :])
    if 0 in last or sorted(axes.array % len(shape)) != [*range(len(shape))][-len(last) :]:
        return None
    if (gain := _spread(scale or x.net.constant(1, x.dtype), last)) is None:
        return None
    inputs = [x, x.net.weight(gain, scale.name if scale else None)]
    return Replacement(
        "LayerNormalization", inputs, {"axis": -len(last), "epsilon": _scalar(epsilon)}
    )


@_rule(*((op, Named("y", ("LayerNormalization", "x", "gain")), "k") for op in ("Mul", "Add")))
def scaled_layer_norm(step: OnnxNode, y: Wire, x: Wire, gain: Wire, k: Wire) -> Replacement | None:
    if not y.step or not _keeps_rank(step, y) or gain.array is None:
        return None
    if (values := _spread(k, gain.array.shape)) is None:
        return None
    if step.op == "Mul":
        inputs = [x, x.net.weight(gain.array * values, k.name)]
    else:
        inputs = [x, gain, x.net.weight(values, k.name)]
    return Replacement(y.step.op, inputs, y.step.attributes, absorbs=y)


@_rule(("Add", Named("y", ("MatMul", "a", "b")), "bias"))
def gemm(step: OnnxNode, y: Wire, a: Wire, b: Wire, bias: Wire) -> Replacement | None:
    result = step.outputs[0].type
    if not (result and y.type and y.type.rank == 2 and y.type.dims == result.dims):
        return None
    return None if bias.array is None else Replacement("Gemm", [a, b, bias], {}, absorbs=y)


@_rule(*((op, "y", "k") for op in ("Add", "Sub", "Mul", "Div")))
def biased_conv(step: OnnxNode, y: Wire, k: Wire) -> Replacement | None:
    """Folds a constant for each channel, such as a batch norm's, into the convolution before it."""
    if not (conv := y.made_by("Conv")):
        return None
    x, weights, *bias = conv.operands
    filter = weights.array
    if filter is None or k.array is None or k.array.ndim > filter.ndim:
        return None
    values = _spread(k, (len(filter), *[1] * (filter.ndim - 2)))
    if values is None or not np.isfinite(values).all() or (step.op == "Div" and not values.all()):
        return None
    old = bias[0].array if bias else np.zeros(len(filter), x.dtype)
    assert old is not None
    # So large a bias rounds the sum, as in (y + c) - c, which folding would undo.
    gain = np.abs(filter).reshape(len(filter), -1).sum(axis=1, dtype=float)
    if (np.abs(old) > _LARGE_BIAS * gain.max(initial=0)).any():
        return None
    combine = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[step.op]
    if step.op in ("Mul", "Div"):
        if x.dtype != FLOAT32:  # the products could leave half precision's range
            return None
        try:
            with np.errstate(over="raise", under="raise"):
                scaled = combine(filter, values[:, None])
        except FloatingPointError:
            return None
        weights = x.net.weight(scaled, weights.name)
    shift = x.net.weight(combine(old, values.ravel()), bias[0].name if bias else k.name)
    return Replacement("Conv", [x, weights, shift], conv.attributes, absorbs=y)
