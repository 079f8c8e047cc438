"""The ops on cotangents of lists: lists in which a missing element stands for zeros.

Each costs only the elements that it names, so a loop's gradient takes time linear in its length.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import INT64, INTEGERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType, format_dims
from headrace.ops.control.flow import add_loop, covering_list
from headrace.ops.lists.items import Items
from headrace.ops.operands import apply
from headrace.ops.shape.views import Identity

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class ListPeek(Op):
    """A read that gives zeros for a missing element: (list, index or indices, result's shape)."""

    name = "list_peek"
    list_operands = (0,)
    size_operands = (2,)
    checks_values = True

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, shape: TensorType
    ) -> TensorType:
        def problem() -> str:
            return f"the shape must begin with that of the indices, {indices}."

        check.items(x)
        check.kind(indices, INTEGERS)
        dims = check.integers(shape)
        if dims is None:
            return x.with_dims(None)
        check.at_least(len(dims), indices.rank or 0, problem)
        for size, count in zip(dims, indices.dims or (), strict=False):
            check.equal(size, count, problem)
        return x.with_dims(check.not_negative(dims))

    def evaluate(self, items: Items, indices: Array, shape: Array) -> Array:
        result = np.zeros(shape.tolist(), items.dtype)
        for place, index in np.ndenumerate(indices):
            if (element := items.get(int(index))) is not None:
                if element.shape != result.shape[indices.ndim :]:
                    raise RunError(f"element {index} has the shape {format_dims(element.shape)}.")
                result[place] = element
        return result

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, *rest: Tensor) -> Tensor:
        return accumulated(b, b.so_far(), rest[0], dy)


@immutable
class ListErase(Op):
    """The list with the elements at an index, or at a vector of them, made unwritten."""

    name = "list_erase"
    list_operands = (0,)

    def infer(self, check: Checker, x: TensorType, indices: TensorType) -> TensorType:
        check.items(x)
        check.kind(indices, INTEGERS)
        return x

    def evaluate(self, items: Items, indices: Array) -> Items:
        return items.erased(indices.ravel().tolist())

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return apply(self, dy, indices)


@immutable
class ListSum(Op):
    """The sum of two lists, element by element."""

    name = "list_sum"
    list_operands = (0, 1)

    def infer(self, check: Checker, a: TensorType, b: TensorType) -> TensorType:
        check.same_dtype(a, b)
        items = covering_list(check.items(a), check.items(b))
        return replace(a, items=replace(items, length=None, growing=True))

    def evaluate(self, a: Items, b: Items) -> Items:
        pairs = (
            (i, [x for x in (a.get(i), b.get(i)) if x is not None])
            for i in range(max(a.length, b.length))
        )
        sums = ((index, np.asarray(sum(parts))) for index, parts in pairs if parts)
        return Items(a.dtype, 0, growing=True).written(sums)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *lists: Tensor) -> Tensor:
        return dy


def accumulated(b: Backward, total: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """`total` with `rows` added at one index, or at a vector of them, which may repeat."""

    def add_one(total: Tensor, index: Tensor, row: Tensor) -> Tensor:
        return b.write(total, index, apply(ListPeek(), total, index, b.shape(row)) + row)

    if indices.ndim == 0:
        return add_one(total, indices, rows)
    # Recalled from the forward pass once, not in each iteration.
    indices = apply(Identity(), indices)
    count, graph = b.size(indices, 0), total.graph

    def step(at: Tensor, total: Tensor) -> list[Tensor]:
        return [at < count, at + 1, add_one(total, indices[at], rows[at])]

    return add_loop(graph, [graph.constant(0, INT64), total], step).outputs[1]
