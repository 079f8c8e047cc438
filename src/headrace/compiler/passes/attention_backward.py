"""Fusion of attention's gradient: all that is as large as the scores becomes one node.

That node computes the probabilities again, so the forward pass keeps none, and is then fused as in
inference. Its elementwise work is the graph's own, whatever masks, caps or drops the scores.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.compiler.passes.attention import (
    FLOATS,
    Order,
    has_formula,
    picked,
    scalar_factor,
    strided_source,
)
from headrace.compiler.plan_ops import TransposedMatMul, is_constant
from headrace.compiler.rewriter import Region, Replacement
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.transpose import Transpose

_MAX_NODES = 48
_MAX_SOURCES, _MAX_SINKS = 2, 3  # the scores and their gradient; those of q, k and v


class Source(NamedTuple):
    """A product that is as large as the scores, of [queries, size] and [keys, size]."""

    orders: tuple[Order, Order]
    scale: float


class Sink(NamedTuple):
    """A product of a value that is as large as the scores, with [keys or queries, size]."""

    value: int
    by_keys: bool  # whether the result has a row for each key, and so sums over the queries
    order: Order
    scale: float
    written: tuple[int, ...]  # the transpose that follows


@immutable
class AttentionBackward(Op):
    """The gradients of attention. Inputs: two for each source, one for each sink, and operands.

    Values count the probabilities, the sum of each row of `summand`, the sources, the operands
    and then the steps.
    """

    sizes: Dims  # of the scores
    sources: tuple[Source, ...]
    steps: tuple[tuple[Elementwise, tuple[int, ...]], ...]
    logits: int  # of the softmax
    summand: int | None
    sinks: tuple[Sink, ...]
    name = "attention_backward"
    several_outputs = True

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        *batch, queries, keys = self.sizes

        def result(sink: Sink, factor: TensorType) -> TensorType:
            size = picked(factor.known_dims, sink.order, 1)[-1]
            dims = (*batch, keys if sink.by_keys else queries, size)
            return factor.with_dims(picked(dims, sink.written, 1))

        return tuple(map(result, self.sinks, inputs[2 * len(self.sources) :]))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        count = 2 * len(self.sources)
        orders = [*(x.orders[0] for x in self.sources), *(x.order for x in self.sinks)]
        factors = zip((*inputs[:count:2], *inputs[count:]), orders, strict=False)
        return 2 * product(self.sizes) * sum(picked(x.known_dims, at, 1)[-1] for x, at in factors)


class _Factor(NamedTuple):
    tensor: Tensor
    order: Order
    scale: float

    @property
    def size(self) -> Dim:
        return picked(self.tensor.type.known_dims, self.order, 1)[-1]


def _swapped(order: Sequence[int | None]) -> Order:
    return (*order[:-2], order[-1], order[-2])


def _factor(x: Tensor, *, transposed: bool) -> _Factor:
    source, order, scale = strided_source(x)
    return _Factor(source, _swapped(order) if transposed else order, scale)


def _swaps_last_axes(node: Node) -> bool:
    op = node.op
    return isinstance(op, Transpose) and op.order == _swapped(range(len(op.order)))


class _Scores:
    """The nodes around one softmax, from the products that make scores to those that use them."""

    def __init__(self, softmax: Node) -> None:
        self.softmax, self.dims = softmax, softmax.outputs[0].type.known_dims
        self.inner, self.sources, self.sinks = {softmax}, set[Node](), set[Node]()

    def grow(self, results: Container[Tensor]) -> bool:
        """Finds all of them, and tells whether nothing else needs their values."""
        pending = [self.softmax]
        while pending:
            (value,) = (node := pending.pop()).outputs
            if value in results or len(self.inner) > _MAX_NODES:
                return False
            earlier = () if node in self.sources else node.inputs
            near = [x.producer for x in earlier if self._follows_product(x)]
            for reader in value.readers:
                if type(reader.op) in (MatMul, TransposedMatMul):
                    self.sinks.add(reader)
                elif _swaps_last_axes(node) or not self._may_join(reader):
                    return False
                else:
                    near.append(reader)
            for other in (x for x in dict.fromkeys(near) if x not in self.inner):
                self.inner.add(other)
                pending.append(other)
                if type(other.op) is MatMul:
                    self.sources.add(other)
        block = self.softmax.block
        return all(node.block is block for node in (*self.inner, *self.sinks))

    def _may_join(self, node: Node) -> bool:
        if isinstance(node.op, Reduce):
            rank = len(self.dims)
            is_by_rows = [*node.op.reduced_axes(Checker(), rank)] == [rank - 1]
            return node.op.name == "sum" and node.op.keepdims and is_by_rows
        is_whole = has_formula(node) and node.outputs[0].type.dims == self.dims
        return is_whole or node is self.softmax or _swaps_last_axes(node)

    def _follows_product(self, x: Tensor) -> bool:
        """Whether x is as large as the scores, and made elementwise from a product."""
        nodes = [x.producer] if x.type.dims == self.dims else []
        for node in nodes:
            if node.op == MatMul():
                return True
            if has_formula(node) and len(nodes) < _MAX_NODES:
                whole = dict.fromkeys(y.producer for y in node.inputs if y.type.dims == self.dims)
                nodes += [other for other in whole if other not in nodes]
        return False


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.position)


class _Use(NamedTuple):
    """A sink, as the graph has it."""

    value: Tensor
    by_keys: bool
    factor: _Factor
    written: tuple[int, ...]
    result: Tensor


def _use(node: Node, scores: _Scores, results: Container[Tensor]) -> _Use | None:
    (a, b, *total), (result,) = node.inputs, node.outputs
    is_left, turns_left = a.producer in scores.inner, isinstance(node.op, TransposedMatMul)
    value, other = (a, b) if is_left else (b, a)
    by_keys = turns_left or not is_left
    if _swaps_last_axes(value.producer):
        value, by_keys = value.producer.inputs[0], not by_keys
    fits = value.type.dims == scores.dims and result.type.known_dims[:-2] == scores.dims[:-2]
    if total or not fits or other.producer in scores.inner or other.ndim != value.ndim:
        return None
    factor, rank = _factor(other, transposed=not (is_left or turns_left)), len(scores.dims)
    written = tuple(range(rank)) if is_left else (*range(rank - 2), rank - 1, rank - 2)
    while len(result.readers) == 1 and result not in results:
        (reader,) = result.readers
        if reader.block is not node.block:
            break
        if isinstance(reader.op, Transpose):
            written = tuple(written[axis] for axis in reader.op.order)
        elif scale := scalar_factor(reader.outputs[0], factor.scale):
            factor = factor._replace(scale=scale)
        else:
            break
        (result,) = reader.outputs
    return _Use(value, by_keys, factor, written, result)


def attention_gradient_region(max_head_size: int) -> Region:
    """The rewrite for a kernel that takes heads up to this size."""
    return Region(Softmax, functools.partial(_fuse, max_head_size))


def _fuse(max_head_size: int, softmax: Node, results: Container[Tensor]) -> Replacement | None:
    (probabilities,), dtype = softmax.outputs, softmax.outputs[0].dtype
    if dtype not in FLOATS or (probabilities.ndim or 0) < 2:
        return None
    scores = _Scores(softmax)
    if not scores.grow(results) or len(scores.sinks) < 2 or scores.sinks & scores.sources:
        return None
    _, *backward = _in_order(scores.sinks)  # the first is the forward pass's
    uses = [use for node in backward if (use := _use(node, scores, results))]
    inner, sources = _in_order(scores.inner), _in_order(scores.sources)
    totals = [node for node in inner if isinstance(node.op, Reduce)]
    steps = [node for node in inner if isinstance(node.op, Elementwise)]
    outside = (x for node in steps for x in node.inputs if x.producer not in scores.inner)
    operands = list(dict.fromkeys(outside))
    pairs = [
        (_factor(node.inputs[0], transposed=False), _factor(node.inputs[1], transposed=True))
        for node in sources
    ]
    factors = [*(x for pair in pairs for x in pair), *(use.factor for use in uses)]
    typed = [*(x.tensor for x in factors), *(use.value for use in uses)]
    if (
        not len(backward) == len(uses) <= _MAX_SINKS
        or not 0 < len(sources) <= _MAX_SOURCES
        or len(totals) > 1
        or not (totals or any(use.by_keys for use in uses))  # it is no gradient
        or softmax.inputs[0].producer not in scores.inner
        or any(x.dtype != dtype for x in (*typed, *(node.outputs[0] for node in totals)))
        or any(x.ndim != probabilities.ndim for node in sources for x in node.inputs)
        or any(is_constant(node.inputs[1]) for node in sources[:1])  # a classifier
        or not all(isinstance(x.size, int) and 0 < x.size <= max_head_size for x in factors)
        or any(x.dtype.kind not in "biu" and x.dtype not in FLOATS for x in operands)
        or any(node.outputs[0].dtype not in (dtype, BOOL) for node in steps)
        or any(node.inputs[0].type.dims != scores.dims for node in totals)
        or any(node.position < softmax.position for node in totals)
    ):
        return None

    given = [probabilities, totals[0].outputs[0] if totals else None]
    given += [*(node.outputs[0] for node in sources), *operands]
    numbers = {x: i for i, x in enumerate([*given, *(node.outputs[0] for node in steps)])}
    op = AttentionBackward(
        scores.dims,
        tuple(Source((a.order, b.order), a.scale * b.scale) for a, b in pairs),
        tuple(
            (node.op, tuple(numbers[x] for x in node.inputs))
            for node in steps
            if isinstance(node.op, Elementwise)
        ),
        numbers[softmax.inputs[0]],
        numbers[totals[0].inputs[0]] if totals else None,
        tuple(
            Sink(numbers[x.value], x.by_keys, x.factor.order, x.factor.scale, x.written)
            for x in uses
        ),
    )
    inputs = [*(x.tensor for x in factors), *operands]
    return Replacement(op, inputs, [use.result for use in uses], backward[0], [*inner, *backward])
