"""Transpose sinking: moves transposes toward the results, until their inverses cancel them.

A model with channels first has a transpose on each side of every convolution. An op that reads
transposed tensors is applied to the tensors behind them instead, and its result is transposed. That
is done only where it needs no transpose that the plan would not hold anyway.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from headrace.compiler.plan_ops import is_constant
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim, exact_quotient
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import PICK, Slice
from headrace.ops.operands import apply
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import View

if TYPE_CHECKING:
    from headrace.compiler.passes.simplify import Simplifier

Order: TypeAlias = tuple[int, ...]


def moved_past(graph: Simplifier, node: Node) -> tuple[Tensor, ...] | None:
    """The node's result with the transposes before it moved behind it, if that can be done."""
    op = node.op
    is_joint = isinstance(op, Elementwise) or type(op) is Concat
    data = node.inputs if is_joint else node.inputs[:1]
    transposed = [x.producer for x in data if isinstance(x.producer.op, Transpose)]
    transposed = [other for other in transposed if other.inputs[0].ndim is not None]
    if not transposed or any(x.ndim is None for x in (*node.inputs, *node.outputs)):
        return None
    first = max(transposed, key=lambda other: other.outputs[0].ndim or 0)
    assert isinstance(first.op, Transpose)
    if is_joint:
        result = _together(graph, node, first.op.order)
    else:
        result = _past_first(graph, node, first.op.order, first.inputs[0])
    return None if result is None else (result,)


def _past_first(g: Simplifier, node: Node, order: Order, x: Tensor) -> Tensor | None:
    """For an op whose first input is x, transposed in this order."""
    op, (_, *others) = node.op, node.inputs
    match op:
        case Reduce():
            axes = sorted(order[axis] for axis in op.reduced_axes(Checker(), len(order)))
            kept = [axis for axis in order if op.keepdims or axis not in axes]
            return _restored(apply(replace(op, axes=tuple(axes)), x), kept)
        case ArgExtreme():
            kept = [axis for axis in order if op.keepdims or axis != order[op.axis]]
            return _restored(apply(replace(op, axis=order[op.axis]), x), kept)
        case Softmax() if order[-1] == len(order) - 1:
            return _restored(apply(op, x), order)
        case Slice():
            axes = [order[axis] for axis in op.axes]
            dropped = [axis for axis, step in zip(axes, op.steps, strict=True) if step == PICK]
            part = apply(replace(op, axes=tuple(axes)), x, *others)
            return _restored(part, [axis for axis in order if axis not in dropped])
        case Pad():
            widths, fill = others
            return _restored(apply(op, x, take(widths, _inverse(order)), fill), order)
        # Along the last axis it would pick single elements, not runs.
        case Gather(batch_dims=0) if (axis := order[op.axis]) != len(order) - 1:
            (indices,) = others
            places = [
                old for old in order for _ in range((indices.ndim or 0) if old == axis else 1)
            ]
            return _restored(apply(replace(op, axis=axis), x, indices), places)
        case View():
            return _view(g, node, order, x)
    return None


def _restored(x: Tensor, places: Sequence[int]) -> Tensor:
    """Transposes x, whose axes are sorted by `places`, to have them as listed."""
    ranks = sorted(range(len(places)), key=places.__getitem__)
    return apply(Transpose(_inverse(tuple(ranks))), x)


def _inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())


def _behind(g: Simplifier, operands: Sequence[Tensor], order: Order) -> list[Tensor] | None:
    """The operands with the transpose undone, if that costs nothing for any of them."""
    undo = Transpose(_inverse(order))
    moving = max(x.producer.position for x in operands if x.producer.op == Transpose(order))

    def was_undone_before(x: Tensor) -> bool:
        """As the input of a residual block is. Were a later one to count, the two would swap."""
        return (undo, x) in g.shared and g.shared[undo, x][0].position < moving

    def is_free(x: Tensor) -> bool:
        dims = (1,) * (len(order) - len(x.type.known_dims)) + x.type.known_dims
        moved = [axis for axis in undo.order if dims[axis] != 1]
        return is_constant(x) or x.producer.op == Transpose(order) or moved == sorted(moved)

    def undone(x: Tensor) -> Tensor:
        dims = x.type.known_dims
        if len(dims) < len(order):
            x = reshape(x, g.sizes((1,) * (len(order) - len(dims)) + dims))
        return apply(undo, x)

    if any((x.ndim or 0) > len(order) for x in operands):
        return None
    if not all(is_free(x) or was_undone_before(x) for x in operands):
        return None
    return [undone(x) if x.ndim else x for x in operands]


def _together(g: Simplifier, node: Node, order: Order) -> Tensor | None:
    """For an op whose inputs must all have one layout."""
    op = Concat(order[node.op.axis]) if isinstance(node.op, Concat) else node.op
    operands = _behind(g, node.inputs, order)
    return None if operands is None else _restored(apply(op, *operands), order)


def _view(g: Simplifier, node: Node, order: Order, x: Tensor) -> Tensor | None:
    """A reshape may split any axis, and may join those that were neighbours before."""
    target = node.outputs[0].type.known_dims
    places = _places_in(target, _runs(x.type.known_dims, order))
    if places is None:
        return None
    behind = [size for _, size in sorted(zip(places, target, strict=True), key=lambda p: p[0])]
    return _restored(reshape(x, g.sizes(behind)), places)


def _runs(dims: Dims, order: Order) -> list[tuple[int, Dim]]:
    """The groups of axes that the transpose keeps together, each with its place and its size."""
    wide = [axis for axis, size in enumerate(dims) if size != 1]
    runs: list[tuple[int, Dim]] = []
    last = None
    for place in (wide.index(axis) for axis in order if axis in wide):
        start, size = runs.pop() if last == place - 1 else (place, 1)
        runs.append((start, size * dims[wide[place]]))
        last = place
    return runs


def _places_in(target: Dims, runs: Sequence[tuple[int, Dim]]) -> list[int] | None:
    """For each size of the target, the place of the run that it is a part of.

    What the later runs leave must be the first, whether or not the sizes show it.
    """
    if not runs:
        return None
    pending, places = list(runs), []
    place, rest = pending.pop()
    for size in reversed(target):
        if rest == 1 and pending and size != 1:
            place, rest = pending.pop()
        if pending and size != 1:
            quotient = 1 if rest == size else exact_quotient(rest, size)
            if quotient is None:
                return None
            rest = quotient
        places.append(place)
    return None if pending else places[::-1]
