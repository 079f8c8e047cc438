"""The arithmetic and the memory traffic that a step stands for, whichever kernel runs it."""

from __future__ import annotations

from headrace.graph import sizes
from headrace.graph.sizes import Dim
from headrace.ops import list_ops
from headrace.ops.cumulative import Cumulative
from headrace.ops.elementwise import Elementwise
from headrace.ops.gathering import Gather, GatherNd
from headrace.ops.products import MatMul
from headrace.ops.reductions import ArgExtreme, Reduce, Softmax
from headrace.ops.slicing import Slice
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import View
from headrace.ops.window_gradients import ByFilter, ByInput
from headrace.ops.windows import Conv, DepthwiseConv, Pool
from headrace.planning.attention import Attention
from headrace.planning.plan import Step
from headrace.planning.plan_ops import TransposedMatMul


def flops_of(step: Step) -> Dim:
    """A multiplication and an addition count one each, and so does any elementwise function."""
    return sum(map(_flops, step.nodes))


def bytes_of(step: Step) -> Dim:
    """The least traffic: each operand read once, and each result written once."""
    op, moved = step.node.op, (*step.inputs, *step.outputs)
    if step.bodies or isinstance(op, View):
        return 0
    if isinstance(op, Slice | Gather | GatherNd | list_ops.ListRead | list_ops.ListGather):
        moved = (*step.outputs, *step.inputs[1:], *step.outputs)  # it reads only what it gives
    return sum(_count(x) * x.dtype.itemsize for x in moved)


def _flops(node: Node) -> Dim:
    if not node.outputs or any(x.type.dims is None for x in (*node.inputs, *node.outputs)):
        return 0
    result, operands = node.outputs[0], node.inputs
    match node.op:
        case Elementwise():
            return _count(result)
        case Reduce() | ArgExtreme() | Cumulative() | Softmax():
            return _count(operands[0])
        case Pool(window=window):
            return _count(result) * sizes.product(window)
        case MatMul():
            return 2 * _count(result) * operands[0].type.known_dims[-1]
        case TransposedMatMul():
            return 2 * _count(result) * operands[0].type.known_dims[0]
        case Attention(orders=(queries, _, values, _), sizes=(*outer, value_size)):
            key_size = operands[0].type.known_dims[queries[-1]]
            keys = operands[2].type.known_dims[values[-2]]
            return 2 * sizes.product(outer) * keys * (key_size + value_size)
        case Conv() | DepthwiseConv():
            return _convolution(result, operands[1])
        case ByInput():
            return _convolution(operands[0], operands[1])
        case ByFilter():
            return _convolution(operands[1], result)
    return 0


def _convolution(result: Tensor, filter: Tensor) -> Dim:
    """Each pixel of the result meets each weight once."""
    return 2 * sizes.product(result.type.known_dims[:-1]) * _count(filter)


def _count(x: Tensor) -> Dim:
    return 0 if x.type.items or x.type.dims is None else sizes.product(x.type.dims)
