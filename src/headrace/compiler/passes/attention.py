"""Attention fusion: softmax(q @ k) @ v, with elementwise work between, becomes one node.

Its kernel holds the scores of a few queries at a time, and reads its operands in any order of axes.
So the plan needs neither the whole matrix of scores nor the transposes between heads and tokens.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.analysis.patterns import Named
from headrace.compiler.plan_ops import is_constant
from headrace.compiler.rewriter import HasOneUse, Rule, rewrites
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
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


class Stage(NamedTuple):
    """The elementwise ops on one side of the softmax.

    An op's arguments are indices into: the incoming value, the operands, and the ops' results.
    """

    operands: tuple[int, ...]  # among the node's inputs
    steps: tuple[tuple[Elementwise, tuple[int, ...]], ...]


@immutable
class Attention(Op):
    """Fused attention, of queries, keys, values and the operands of the two stages.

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

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        (queries, _, values, _), (*outer, value_size) = self.orders, self.sizes
        key_size, keys = inputs[0].known_dims[queries[-1]], inputs[2].known_dims[values[-2]]
        return 2 * product(outer) * keys * (key_size + value_size)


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
    """The stage that follows the first of these nodes. Its operands are added to `inputs`."""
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
    """Splits off a constant factor.

    PyTorch scales the keys too, which would copy a decoder's whole cache for each token.
    """
    if x.producer.op is MULTIPLY:
        source, scale = x.producer.inputs
        op, is_number = scale.producer.op, scale.type.count == 1 and source.ndim == x.ndim
        if isinstance(op, Constant) and is_number and _LEAST_SCALE <= op.value.item() <= 1:
            return source, op.value.item()
    return x, 1.0


def attention_rules(max_head_size: int) -> tuple[Rule, ...]:
    """The rules for a kernel that takes heads up to this size."""
    fuse = functools.partial(_fuse_attention, max_head_size)
    return rewrites((MatMul, "probabilities", "values"))(fuse), _write_transposed


def _fuse_attention(
    max_head_size: int, node: Node, has_one_use: HasOneUse, probabilities: Tensor, values: Tensor
) -> Tensor | None:
    after = _leading_to(probabilities, Softmax, node, has_one_use)
    before = after and _leading_to(after[0].inputs[0], MatMul, after[0], has_one_use)
    if not after or not before:
        return None
    queries, keys, *_ = before[0].inputs
    head_sizes = [(x.shape or [None])[-1] for x in (queries, values)]
    tensors = [x for step in (*before, *after, node) for x in step.inputs]
    if (
        not all(size and size <= max_head_size for size in head_sizes)
        or any(
            x.ndim != probabilities.ndim or x.dtype != probabilities.dtype
            for x in (queries, keys, values)
        )
        or probabilities.dtype not in _FLOATS
        or before[-1].outputs[0].dtype != probabilities.dtype
        or is_constant(keys)  # a classifier, whose packed weights serve better
        or not all(map(_has_formula, (*before[1:], *after[1:])))
        or any(x.dtype.kind not in "biu" and x.dtype not in _FLOATS for x in tensors)
        or after[0].outputs[0].type.dims != probabilities.type.dims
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


@rewrites((Transpose, Named("x", (Attention, ...))))
def _write_transposed(node: Node, has_one_use: HasOneUse, x: Tensor) -> Tensor | None:
    source, turn = x.producer, node.op
    assert isinstance(source.op, Attention) and isinstance(turn, Transpose)
    if not has_one_use(x, node):
        return None
    *read, written = source.op.orders
    orders = (*read, tuple(written[axis] for axis in turn.order))
    return apply(replace(source.op, orders=orders), *source.inputs)
