"""Finds the integers behind a constant that was dequantised, and maybe transposed and reshaped."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import Stored, is_constant, weight_of
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.types import TensorType
from headrace.ops.quantization import Dequantize
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import View


class QuantisedWeight(NamedTuple):
    """Levels in the constant's shape. The arrays have its rank, and size 1 where they repeat."""

    levels: Tensor
    scale: Array
    zero: Array


def quantised_weight(x: Tensor) -> QuantisedWeight | None:
    g, op = plan_graph(x), x.producer.op
    if not isinstance(op, Stored):
        return None
    weight, moves = op.weight, list[Weight]()
    while isinstance(weight.op, Transpose | View):
        moves.append(weight)
        weight = weight.inputs[0]
    if not isinstance(weight.op, Dequantize) or not x.type.static_count:
        return None
    levels, *parameters = weight.inputs
    if any(each.storages for each in parameters):
        return None
    values, *arrays = (each.computed() for each in weight.inputs)
    if values.shape != np.broadcast_shapes(values.shape, *(each.shape for each in arrays)):
        return None
    arrays = [np.broadcast_to(each, values.shape) for each in arrays]
    for move in reversed(moves):
        levels = g.weights.derive(move.op, [levels, *move.inputs[1:]])
        operands = [each.computed() for each in move.inputs[1:]]
        arrays = [outputs_of(move.op, [each, *operands])[0] for each in arrays]
    moved = g.ir.source(Stored(levels, TensorType(values.dtype, x.type.dims)))
    return QuantisedWeight(moved, *map(without_repeats, arrays))


def without_repeats(x: Array) -> Array:
    """The smallest array of this rank that broadcasts to x, which is not empty."""
    x = x[tuple(slice(None if stride else 1) for stride in x.strides)]
    for axis in range(x.ndim):
        first = x.take([0], axis)
        x = first if (x == first).all() else x
    return np.asarray(x)


def plan_graph(x: Tensor) -> Simplifier:
    assert isinstance(x.graph, Simplifier)
    return x.graph


def fixed_value(x: Tensor) -> Array | None:
    """The value of a constant that no variable has a part in."""
    if not is_constant(x):
        return None
    weight = weight_of(x, plan_graph(x).weights)
    return None if weight.storages else weight.computed()
