"""Expansions: decompositions of ops into simpler ones, so that they need no kernel."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from headrace.compiler.plan_ops import TransposedMatMul, is_constant
from headrace.errors import MAX_RANK
from headrace.functional.array import reductions
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    reshape,
)
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Elementwise, Function
from headrace.ops.indexing.slice import PICK, Slice
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.lists.access import ListRead, ListWrite
from headrace.ops.operands import apply
from headrace.ops.random import MIX, UINT64, RandomBits
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.shape.broadcast import BroadcastTo, SumTo, Tile
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.sizes import Iota
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.sources import Constant

if TYPE_CHECKING:
    from headrace.compiler.passes.simplify import Simplifier

Expand: TypeAlias = Callable[..., "tuple[Tensor, ...] | Tensor | None"]


class Expansion(NamedTuple):
    """A decomposition of some ops into others.

    `expand` takes the graph, the op, its first output's sizes and its inputs, and may give None.
    """

    ops: tuple[type[Op], ...]
    expand: Expand


def expands(*ops: type[Op]) -> Callable[[Expand], Expansion]:
    return lambda expand: Expansion(ops, expand)


def expand(graph: Simplifier, node: Node) -> tuple[Tensor, ...] | None:
    if isinstance(node.op, ListRead) and (written := _just_written(*node.inputs[:2])) is not None:
        return (written,)
    if any(x.type.dims is None for x in (*node.inputs, *node.outputs)):
        return None
    if isinstance(node.op, Elementwise) and any(map(_is_repeated, node.inputs)):
        return (_before_broadcasting(graph, node),)
    for expansion in graph.expansions[type(node.op)]:
        result = expansion(graph, node.op, node.outputs[0].type.known_dims, *node.inputs)
        if result is not None:
            return (result,) if isinstance(result, Tensor) else result
    return None


def _is_repeated(x: Tensor) -> bool:
    """Whether x is a broadcast, of which each axis is known to be repeated or known not to be."""
    if not isinstance(x.producer.op, BroadcastTo) or x.producer.inputs[0].type.dims is None:
        return False
    pairs = zip(x.producer.inputs[0].type.known_dims[::-1], x.type.known_dims[::-1], strict=False)
    return all(own in (1, size) for own, size in pairs)


def _before_broadcasting(g: Simplifier, node: Node) -> Tensor:
    """Applies an elementwise op before a broadcast, so that nothing is repeated in memory."""
    inputs = (x.producer.inputs[0] if _is_repeated(x) else x for x in node.inputs)
    return broadcast_to(apply(node.op, *inputs), g.sizes(node.outputs[0].type.known_dims))


def part(g: Simplifier, x: Tensor, axis: int, start: Dim, stop: Dim, step: int = 1) -> Tensor:
    return apply(Slice((axis,), (step,)), x, g.sizes([start]), g.sizes([stop]))


@expands(Split)
def _split(
    g: Simplifier, op: Split, _: Any, x: Tensor, *given: Tensor
) -> tuple[Tensor, ...] | None:
    if any(lengths.type.contents is None for lengths in given):
        return None
    lengths = op.lengths(Checker(), x.type.known_dims[op.axis], *(n.type for n in given))
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return tuple(part(g, x, op.axis, start, stop) for start, stop in bounds)


@expands(Unstack)
def _unstack(g: Simplifier, op: Unstack, _: Any, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(part(g, x, op.axis, i, 0, PICK) for i in range(op.count))


@expands(SwapLast)
def _swap_last(g: Simplifier, op: SwapLast, _: Any, x: Tensor) -> Tensor:
    return moveaxis(x, -1, -2)


@expands(Transpose)
def _transpose(g: Simplifier, op: Transpose, dims: tuple[Dim, ...], x: Tensor) -> Tensor | None:
    """Joins two transposes, and makes a reshape of one that moves only axes of size 1."""
    inner = x.producer.op
    if isinstance(inner, Transpose):
        return apply(Transpose(tuple(inner.order[axis] for axis in op.order)), *x.producer.inputs)
    moved = [axis for axis in op.order if x.type.known_dims[axis] != 1]
    return reshape(x, g.sizes(dims)) if moved == sorted(moved) else None


@expands(MatMul)
def _matmul(
    g: Simplifier, op: MatMul, dims: tuple[Dim, ...], a: Tensor, b: Tensor, *zeros: Tensor
) -> Tensor | None:
    """Folds a transpose into a product, as the gradient of a layer's weights has one."""
    if len(dims) != 2 or not isinstance(a.producer.op, Transpose) or is_constant(b) or zeros:
        return None
    return apply(TransposedMatMul(), a.producer.inputs[0], b)


@expands(Tile)
def _tile(
    g: Simplifier, op: Tile, dims: tuple[Dim, ...], x: Tensor, repeats: Tensor
) -> Tensor | None:
    counts = [count for count in repeats.type.contents or () if count is not None]
    if len(counts) != len(dims) or 2 * len(dims) > MAX_RANK:
        return None
    spread = expand_dims(x, range(0, 2 * len(dims), 2))
    interleaved = itertools.chain.from_iterable(zip(counts, x.type.known_dims, strict=True))
    return reshape(broadcast_to(spread, g.sizes(interleaved)), g.sizes(dims))


@expands(Pad)
def _mirror(
    g: Simplifier, op: Pad, _: Any, x: Tensor, widths: Tensor, fill: Tensor
) -> Tensor | None:
    flat = [width for width in widths.type.contents or () if width is not None]
    if op.mode == "constant" or not flat:
        return None
    edge = int(op.mode == "reflect")
    for axis, size in enumerate(x.type.known_dims):
        before, after = flat[2 * axis : 2 * axis + 2]
        if before != 0 or after != 0:
            head = part(g, x, axis, edge, edge + before)
            tail = part(g, x, axis, size - edge - after, size - edge)
            x = concat([flip(head, axis=axis), x, flip(tail, axis=axis)], axis=axis)
    return x


@expands(Reduce)
def _reduce(g: Simplifier, op: Reduce, dims: tuple[Dim, ...], x: Tensor) -> Tensor | None:
    """Splits a reduction of axes that are not neighbours into one for each run of them."""
    sizes = x.type.known_dims
    axes = sorted(axis for axis in op.reduced_axes(Checker(), len(sizes)) if sizes[axis] != 1)
    if not axes:
        return reshape(x, g.sizes(dims))
    run = list(itertools.takewhile(lambda axis: axis - axes[0] == axes.index(axis), axes))
    if len(run) == len(axes):
        return None
    for some in (run, axes[len(run) :]):
        x = apply(Reduce(op.name, tuple(some), True), x)
    return reshape(x, g.sizes(dims))


@expands(SumTo)
def _sum_to(g: Simplifier, op: SumTo, dims: tuple[Dim, ...], x: Tensor, shape: Tensor) -> Tensor:
    """A plain sum. An axis that may have been broadcast is cut in two, of which one has size 1."""
    sizes = x.type.known_dims
    if len(dims) == len(sizes) and all(a in (1, b) for a, b in zip(dims, sizes, strict=True)):
        # Without a reshape behind it, a norm's gradient chains its sums over each row.
        return reductions.sum(x, [i for i, n in enumerate(dims) if n != sizes[i]], keepdims=True)
    parts: list[tuple[Dim, bool]] = []
    for size, kept in zip(sizes, (1,) * (len(sizes) - len(dims)) + dims, strict=True):
        if kept != size:
            parts.append((size // kept, True))
        parts += [(kept, False)] * (kept != 1)
    axes = [axis for axis, (_, summed) in enumerate(parts) if summed]
    cut = reshape(x, g.sizes(size for size, _ in parts))
    return reshape(reductions.sum(cut, axes), g.sizes(dims))


def _just_written(items: Tensor, index: Tensor) -> Tensor | None:
    """A branch that the plan decides leaves its tape as a write and a read, which need no list."""
    write, info = items.producer, items.type.items
    cannot_fail = isinstance(write.op, ListWrite) and info is not None and info.growing
    is_same = cannot_fail and write.inputs[1].type.integers == index.type.integers == (0,)
    return write.inputs[2] if is_same else None


@expands(RandomBits)
def _random_bits(
    g: Simplifier, op: RandomBits, dims: tuple[Dim, ...], shape: Tensor, key: Tensor
) -> Tensor:
    counters = apply(Iota(), g.sizes([product(dims)])[0])
    return apply(MIX, key, reshape(counters, g.sizes(dims)).astype(UINT64))


@expands(Function)
def _function(g: Simplifier, op: Function, _: Any, *inputs: Tensor) -> Tensor | None:
    """Drops x * 1, x / 1 and x - 0, and writes a square or a cube as a product."""
    last = inputs[-1].producer.op
    if len(inputs) != 2 or not isinstance(last, Constant) or last.stored.shape != ():
        return None
    if last.value.dtype.kind not in "fiu":  # a complex product with 1 makes a NaN of an infinity
        return None
    neutral = {functions.MULTIPLY: 1, functions.DIVIDE: 1, functions.SUBTRACT: 0}
    if op in neutral and last.value == neutral[op] and not np.signbit(last.value):
        return inputs[0]
    is_product = op is functions.POW and last.value in (2, 3)
    return functools.reduce(operator.mul, inputs[:1] * int(last.value)) if is_product else None


EXPANSIONS = (
    _split,
    _unstack,
    _swap_last,
    _transpose,
    _matmul,
    _tile,
    _mirror,
    _reduce,
    _sum_to,
    _random_bits,
    _function,
)
