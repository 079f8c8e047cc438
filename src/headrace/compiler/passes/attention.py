"""Finds attention, softmax(q @ k) @ v with elementwise work between, and makes it one node.

Its kernel holds the scores of a few queries at a time, and reads its operands in any order of axes.
So the plan needs neither the whole matrix of scores nor the transposes between heads and tokens.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.compiler.passes.folding import HasOneUse, rewrites
from headrace.compiler.passes.simplify import is_constant
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.op import Checker, Op
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.elementwise.functions import MULTIPLY
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.transpose import Transpose
from headrace.ops.sources import Constant

_FLOATS = (FLOAT32, FLOAT64)
_MAX_STEPS = 12
_LEAST_SCALE = 2**-10  # so that moving it cannot matter beyond rounding
_MAX_HEAD_SIZE = 256  # a block of queries lies on the stack


class Stage(NamedTuple):
    """Elementwise steps. Their arguments count the value so far, the operands, and the steps."""

    operands: tuple[int, ...]  # among the node's inputs
    steps: tuple[tuple[Elementwise, tuple[int, ...]], ...]


@immutable
class Attention(Op):
    """Takes queries, keys and values, and the operands of what is done around the softmax.

    `orders` are the transposes that make the three into the operands of the two products, and
    the one that follows them.
    """

    sizes: Dims  # of the second product
    orders: tuple[tuple[int, ...], ...]
    scale: float  # of the queries
    before: Stage
    after: Stage
    name = "attention"

    def infer(self, check: Checker, queries: TensorType, *others: TensorType) -> TensorType:
        return queries.with_dims(self.sizes[axis] for axis in self.orders[3])


def _leading_to(
    x: Tensor, kind: type[Op], reader: Node, has_one_use: HasOneUse
) -> list[Node] | None:
    """A node of this kind, and the elementwise nodes from it to x, if nothing else needs them."""
    steps: set[Node] = set()
    ends, pending = set(), [x]
    while pending and len(steps) <= _MAX_STEPS:
        node = (value := pending.pop()).producer
        if isinstance(node.op, Elementwise) and value.ndim == x.ndim and node not in steps:
            steps.add(node)
            pending += node.inputs
        elif isinstance(node.op, kind) and value.ndim == x.ndim:
            ends.add(node)
    if pending or len(ends) != 1:
        return None
    nodes = [*ends]
    for node in sorted(steps, key=lambda node: node.position):
        if any(y.producer in nodes for y in node.inputs):
            nodes.append(node)
    if not all(has_one_use(node.outputs[0], reader, *nodes) for node in nodes):
        return None
    return nodes


def _stage(nodes: list[Node], inputs: list[Tensor]) -> Stage:
    """Adds its operands to `inputs`."""
    first, *steps = nodes
    operands = list(dict.fromkeys(x for n in steps for x in n.inputs if x.producer not in nodes))
    values = [*first.outputs, *operands, *(node.outputs[0] for node in steps)]
    places = tuple(range(len(inputs), len(inputs) + len(operands)))
    inputs += operands
    terms = ((node.op, tuple(map(values.index, node.inputs))) for node in steps)
    return Stage(places, tuple((op, at) for op, at in terms if isinstance(op, Elementwise)))


def _behind_transpose(x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    op = x.producer.op
    if isinstance(op, Transpose) and x.producer.inputs[0].ndim is not None:
        return x.producer.inputs[0], op.order
    return x, tuple(range(x.ndim or 0))


def _behind_scale(x: Tensor) -> tuple[Tensor, float]:
    """PyTorch scales the keys too, which would copy a decoder's whole cache for each token."""
    if x.producer.op is MULTIPLY:
        source, scale = x.producer.inputs
        op, is_number = scale.producer.op, scale.type.count == 1 and source.ndim == x.ndim
        if isinstance(op, Constant) and is_number and _LEAST_SCALE <= op.value.item() <= 1:
            return source, op.value.item()
    return x, 1.0


@rewrites(MatMul)
def fuse_attention(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    shares, values = node.inputs
    after = _leading_to(shares, Softmax, node, has_one_use)
    before = after and _leading_to(after[0].inputs[0], MatMul, after[0], has_one_use)
    if not after or not before:
        return None
    queries, keys = before[0].inputs
    head_sizes = [(x.shape or [None])[-1] for x in (queries, values)]
    tensors = [x for step in (*before, *after, node) for x in step.inputs]
    if (
        not all(size and size <= _MAX_HEAD_SIZE for size in head_sizes)
        or any(x.ndim != shares.ndim or x.dtype != shares.dtype for x in (queries, keys, values))
        or shares.dtype not in _FLOATS
        or before[-1].outputs[0].dtype != shares.dtype
        or is_constant(keys)  # a classifier, whose packed weights serve better
        or not all(map(_has_formula, (*before[1:], *after[1:])))
        or any(x.dtype.kind not in "biu" and x.dtype not in _FLOATS for x in tensors)
        or after[0].outputs[0].type.dims != shares.type.dims
        or values.producer in (*before, *after)
    ):
        return None
    sources, orders = zip(*map(_behind_transpose, (queries, keys, values)), strict=True)
    (queries, first), (keys, second) = map(_behind_scale, sources[:2])
    inputs, sizes = [queries, keys, sources[2]], node.outputs[0].type.known_dims
    stages = _stage(before, inputs), _stage(after, inputs)
    orders += (tuple(range(len(sizes))),)
    return apply(Attention(sizes, orders, first * second, *stages), *inputs)


def _has_formula(node: Node) -> bool:
    return isinstance(node.op, Elementwise) and node.op.has_formula(node.inputs[0].dtype)


@rewrites(Transpose)
def write_transposed(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    source, turn = node.inputs[0].producer, node.op
    if not isinstance(source.op, Attention) or not has_one_use(node.inputs[0], node):
        return None
    assert isinstance(turn, Transpose)
    *read, written = source.op.orders
    orders = (*read, tuple(written[axis] for axis in turn.order))
    return apply(replace(source.op, orders=orders), *source.inputs)
