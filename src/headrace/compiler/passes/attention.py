"""Attention fusion: softmax(q @ k) @ v, with elementwise work between, becomes one node.

Its kernel holds the scores of a few queries at a time, and reads its operands in any order of axes.
So the plan needs neither the whole matrix of scores nor the transposes between heads and tokens,
nor copies of the keys and values that a group of heads shares.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.analysis.patterns import Named
from headrace.compiler.plan_ops import MultiplyAdd, is_constant
from headrace.compiler.rewriter import HasOneUse, Rule, rewrites
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise.family import Elementwise, Where
from headrace.ops.elementwise.functions import (
    ADD,
    DIVIDE,
    ISNAN,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    TANH,
)
from headrace.ops.indexing.gather import Gather
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import View
from headrace.ops.sources import Constant

FLOATS = (FLOAT32, FLOAT64)
_MAX_STEPS = 12
_LEAST_SCALE = 2**-10  # so that moving it cannot matter beyond rounding
_MONOTONE = (ADD, SUBTRACT, MULTIPLY, MultiplyAdd(), NEGATIVE, MAXIMUM, MINIMUM, TANH)

Order: TypeAlias = tuple[int | None, ...]  # of a tensor's axes; None is a new one of size 1


class Stage(NamedTuple):
    """The elementwise ops on one side of the softmax.

    An op's arguments are indices into: the incoming value, the operands, and the ops' results.
    """

    operands: tuple[int, ...]  # among the node's inputs
    steps: tuple[tuple[Elementwise, tuple[int, ...]], ...]

    @property
    def is_monotone(self) -> bool:
        """Whether, for given operands, the result only rises or only falls with the value."""
        value = 0
        for result, (op, arguments) in enumerate(self.steps, 1 + len(self.operands)):
            places = [i for i, x in enumerate(arguments) if x == 0 or x > len(self.operands)]
            if [arguments[i] for i in places] != [value]:
                return False
            by_place = op is DIVIDE if places == [0] else isinstance(op, Where)
            if not (by_place or op in _MONOTONE):
                return False
            value = result
        return True


class Repeat(NamedTuple):
    """An axis of the batch along which so many neighbours share their keys and values."""

    axis: int
    times: int


@immutable
class Attention(Op):
    """Fused attention, of queries, keys, values and the operands of the two stages.

    `orders` are the transposes that make the three into the operands of the two products, and
    the one that follows them.
    """

    sizes: Dims  # of the second product
    orders: tuple[Order, ...]
    repeat: Repeat | None
    scale: float  # of the queries
    before: Stage
    after: Stage
    zeroes_nan: bool  # whether all that `after` does is to make NaN zero
    name = "attention"

    def infer(self, check: Checker, queries: TensorType, *others: TensorType) -> TensorType:
        return queries.with_dims(picked(self.sizes, self.orders[3], 1))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        *outer, value_size = self.sizes
        key_size = picked(inputs[0].known_dims, self.orders[0], 1)[-1]
        keys = picked(inputs[2].known_dims, self.orders[2], 1)[-2]
        return 2 * product(outer) * keys * (key_size + value_size)


def picked(items: Dims, order: Order, missing: int) -> Dims:
    """Sizes or strides in an order, with `missing` for its new axes."""
    return tuple(missing if axis is None else items[axis] for axis in order)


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


class _Operand(NamedTuple):
    """An operand of a product, as a tensor and what is still to be done to it."""

    source: Tensor
    order: Order
    scale: float = 1.0
    repeat: Repeat | None = None


def _traced(x: Tensor, *steps: Callable[[_Operand], _Operand | None]) -> _Operand:
    """Follows x back for as long as one of these steps applies."""
    operand = _Operand(x, tuple(range(x.ndim or 0)))
    while all(y.ndim is not None for y in operand.source.producer.inputs):
        earlier = next(filter(None, (step(operand) for step in steps)), None)
        if earlier is None:
            break
        operand = earlier
    return operand


def _moved(x: _Operand, source: Tensor, axes: Sequence[int | None]) -> _Operand:
    """`axes` says where each axis of the present source lies in the new one."""
    order = tuple(None if axis is None else axes[axis] for axis in x.order)
    return x._replace(source=source, order=order)


def _behind_layout(x: _Operand) -> _Operand | None:
    """Looks behind a transpose, or a reshape that only adds or drops axes of size 1."""
    node = x.source.producer
    if isinstance(node.op, Transpose):
        return _moved(x, node.inputs[0], node.op.order)
    if not isinstance(node.op, View):
        return None
    dims, inner = x.source.type.known_dims, node.inputs[0].type.known_dims
    if [size for size in dims if size != 1] != [size for size in inner if size != 1]:
        return None
    places = (axis for axis, size in enumerate(inner) if size != 1)
    return _moved(x, node.inputs[0], [None if size == 1 else next(places) for size in dims])


def _behind_scale(x: _Operand) -> _Operand | None:
    """Splits off a constant factor.

    PyTorch scales the keys too, which would copy a decoder's whole cache for each token.
    """
    scale = scalar_factor(x.source, x.scale)
    return x._replace(source=x.source.producer.inputs[0], scale=scale) if scale else None


def scalar_factor(x: Tensor, scale: float) -> float | None:
    """`scale` times the number that x's first input is multiplied by, if that may be moved."""
    if x.producer.op is not MULTIPLY:
        return None
    source, factor = x.producer.inputs
    op, is_number = factor.producer.op, factor.type.count == 1 and source.ndim == x.ndim
    if isinstance(op, Constant) and is_number and _LEAST_SCALE <= op.value.item() * scale <= 1:
        return float(op.value.item() * scale)
    return None


def strided_source(x: Tensor) -> tuple[Tensor, Order, float]:
    """The tensor, the order of its axes and the factor that give x."""
    return _traced(x, _behind_layout, _behind_scale)[:3]


def _behind_repeat(x: _Operand) -> _Operand | None:
    """Looks behind the copies of each head that grouped-query attention is written with."""
    found = None if x.repeat else _broadcast_copies(x.source) or _gathered_copies(x.source)
    if found is None:
        return None
    source, places, axis, times = found
    if axis not in x.order[:-2]:
        return None
    return _moved(x, source, places)._replace(repeat=Repeat(x.order.index(axis), times))


class _Copies(NamedTuple):
    """A tensor as each slice of `source` along an axis, several times in a row."""

    source: Tensor
    places: Sequence[int | None]  # of the tensor's axes, in the source
    axis: int
    times: int


def _gathered_copies(x: Tensor) -> _Copies | None:
    """Keras's way."""
    op, inputs = x.producer.op, x.producer.inputs
    if not isinstance(op, Gather) or op.batch_dims or inputs[1].ndim != 1:
        return None
    source, picks, rank = inputs[0], inputs[1].producer.op, x.ndim or 0
    count = source.type.known_dims[op.axis]
    if not isinstance(picks, Constant) or not isinstance(count, int):
        return None
    times = len(picks.value) // max(count, 1)
    is_repeat = times > 1 and np.array_equal(picks.value, np.arange(count).repeat(times))
    return _Copies(source, range(rank), op.axis % rank, times) if is_repeat else None


def _broadcast_copies(x: Tensor) -> _Copies | None:
    """PyTorch's way: a broadcast along a new axis, which a reshape merges with the one before."""
    node, dims = x.producer, x.type.known_dims
    if not isinstance(node.op, View) or not isinstance(node.inputs[0].producer.op, BroadcastTo):
        return None
    source, spread = node.inputs[0].producer.inputs[0], node.inputs[0].type.known_dims
    if source.ndim != len(spread):
        return None
    narrow = source.type.known_dims
    wide, own = ([axis for axis, n in enumerate(each) if n != 1] for each in (spread, dims))
    added = [axis for axis in wide if narrow[axis] != spread[axis]]
    if len(added) != 1 or narrow[added[0]] != 1 or not isinstance(times := spread[added[0]], int):
        return None
    merged = wide.index(added[0])
    if merged and len(wide) > len(own):  # else there is only one slice
        wide.pop(merged)
        merged -= 1
    sizes = [narrow[axis] * (times if i == merged else 1) for i, axis in enumerate(wide)]
    if not times or sizes != [dims[axis] for axis in own]:
        return None
    places = dict(zip(own, wide, strict=True))
    return _Copies(source, [*map(places.get, range(len(dims)))], own[merged], times)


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
        or probabilities.dtype not in FLOATS
        or before[-1].outputs[0].dtype != probabilities.dtype
        or is_constant(keys)  # a classifier, whose packed weights serve better
        or not all(map(has_formula, (*before[1:], *after[1:])))
        or any(x.dtype.kind not in "biu" and x.dtype not in FLOATS for x in tensors)
        or after[0].outputs[0].type.dims != probabilities.type.dims
        or values.producer in (*before, *after)
    ):
        return None
    sizes = node.outputs[0].type.known_dims
    operands = _operands(queries, keys, values, sizes)
    inputs = [x.source for x in operands]
    stages = _stage(before, inputs), _stage(after, inputs)
    orders = (*(x.order for x in operands), tuple(range(len(sizes))))
    scale, repeat = operands[0].scale * operands[1].scale, operands[1].repeat
    return apply(Attention(sizes, orders, repeat, scale, *stages, _zeroes_nan(after)), *inputs)


def _operands(queries: Tensor, keys: Tensor, values: Tensor, sizes: Dims) -> list[_Operand]:
    scaled = _behind_layout, _behind_scale
    pair = _traced(keys, *scaled, _behind_repeat), _traced(values, _behind_layout, _behind_repeat)
    if (repeat := pair[0].repeat) != pair[1].repeat or (
        repeat and any(x.type.known_dims[repeat.axis] != sizes[repeat.axis] for x in (keys, values))
    ):
        pair = _traced(keys, *scaled), _traced(values, _behind_layout)
    return [_traced(queries, *scaled), *pair]


def _zeroes_nan(nodes: list[Node]) -> bool:
    """Whether the nodes from the softmax on are PyTorch's guard for a query that sees no key."""
    if len(nodes) != 3 or nodes[1].op is not ISNAN or not isinstance(nodes[2].op, Where):
        return False
    test, zero, kept = (x.producer for x in nodes[2].inputs)
    is_zero = isinstance(zero.op, Constant) and not zero.op.value.any()
    return is_zero and test is nodes[1] and kept is nodes[0]


def has_formula(node: Node) -> bool:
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
