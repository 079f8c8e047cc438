"""The arithmetic and the memory traffic that a step stands for, whichever kernel runs it."""

from __future__ import annotations

from headrace.compiler.passes.attention import Attention
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import TransposedMatMul
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.sizes import Dim
from headrace.ops.conv.convolution import Conv, ConvBackwardData, ConvBackwardFilter, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.indexing.gather import Gather, GatherNd
from headrace.ops.indexing.slice import Slice
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.lists.access import ListGather, ListRead
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.views import View


def flops_of(step: Step) -> Dim:
    """A multiplication and an addition count one each, and so does any elementwise function."""
    return sum(map(_flops, step.nodes))


def bytes_of(step: Step) -> Dim:
    """The least traffic: each operand read once, and each result written once."""
    op, moved = step.node.op, (*step.inputs, *step.outputs)
    if step.bodies or isinstance(op, View):
        return 0
    if isinstance(op, Slice | Gather | GatherNd | ListRead | ListGather):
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
        case ConvBackwardData():
            return _convolution(operands[0], operands[1])
        case ConvBackwardFilter():
            return _convolution(operands[1], result)
    return 0


def _convolution(result: Tensor, filter: Tensor) -> Dim:
    """Each pixel of the result meets each weight once."""
    return 2 * sizes.product(result.type.known_dims[:-1]) * _count(filter)


def _count(x: Tensor) -> Dim:
    return 0 if x.type.items or x.type.dims is None else sizes.product(x.type.dims)
