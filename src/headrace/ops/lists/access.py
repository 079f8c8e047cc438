"""The ops on tensor lists. A list is a value like any other: a write gives a new list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INT32, INTEGERS, Array, DType
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, ListInfo, Shape, TensorType, format_dims
from headrace.ops.control.flow import covering_list
from headrace.ops.elementwise.family import where
from headrace.ops.elementwise.functions import EQUAL
from headrace.ops.lists.cotangents import ListErase, ListPeek, ListSum, accumulated
from headrace.ops.lists.items import Items
from headrace.ops.operands import apply, apply_many

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


class ListOp(Op):
    """An op on a tensor list, which is its first input."""

    list_operands = (0,)
    checks_values = True


def _require_index(check: Checker, index: TensorType, rank: int) -> Dims:
    check.kind(index, INTEGERS)
    return check.rank(index, rank, "the index")


def _length(check: Checker, length: TensorType) -> Dim:
    _require_index(check, length, 0)
    return check.not_negative(check.integers(length) or check.unknowns(1))[0]


def _stated(check: Checker, shape: TensorType) -> tuple[Dim | None, ...] | None:
    """The sizes in a shape operand, where -1 leaves one open."""
    given = check.integers(shape)
    return given and tuple(size if sizes.lower_bound(size) >= 0 else None for size in given)


def _stated_now(shape: Array) -> Shape:
    return tuple(size if size >= 0 else None for size in shape.tolist())


def _element_dims(info: ListInfo, hint: tuple[Dim | None, ...] | None) -> Dims | None:
    known = hint if info.element is None and info.blank else info.element
    if known is None:
        return None
    if info.blank and hint is not None and len(hint) == len(known):
        known = tuple(b if a is None else a for a, b in zip(known, hint, strict=True))
    return tuple(sizes.unknown() if size is None else size for size in known)


def _after_write(check: Checker, x: TensorType, element: TensorType) -> TensorType:
    info = check.items(x)
    check.same_dtype(x, element)
    dims = element.dims
    if info.blank and info.element is not None:
        pairs = zip(check.rank(element, len(info.element), "an element"), info.element, strict=True)
        dims = tuple(
            a if b is None else check.equal(a, b, lambda: f"{element} does not fit a {x}.")
            for a, b in pairs
        )
    length = None if info.growing else info.length
    return replace(x, items=covering_list(info, ListInfo(length, dims, False, info.growing)))


@immutable
class NewList(Op):
    """An empty tensor list, from a length and, optionally, the shape of an element."""

    dtype: DType
    growing: bool = False
    uniform: bool = True
    name = "tensor_list"
    size_operands = (0, 1)
    batch_size_operands = (1,)
    fills_batch = True

    def infer(self, check: Checker, length: TensorType, *shape: TensorType) -> TensorType:
        element = _stated(check, shape[0]) if shape else None
        uniform = self.uniform or (element is not None and None not in element)
        info = ListInfo(_length(check, length), element, True, self.growing, uniform)
        return TensorType(self.dtype, None, items=info)

    def evaluate(self, length: Array, *shape: Array) -> Items:
        declared = _stated_now(shape[0]) if shape else None
        return Items(self.dtype, int(length), declared, growing=self.growing, uniform=self.uniform)


@immutable
class ListSize(ListOp):
    name = "list_size"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        length = check.items(x).length
        return TensorType(INT32, (), None if length is None else (length,))

    def evaluate(self, items: Items) -> Array:
        return np.array(items.length, INT32)


@immutable
class ListResize(ListOp):
    name = "list_resize"
    size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, length: TensorType) -> TensorType:
        return replace(x, items=replace(check.items(x), length=_length(check, length)))

    def evaluate(self, items: Items, length: Array) -> Items:
        return items.resized(int(length))

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, length: Tensor) -> Tensor:
        return b.resize(dy, b.length(x))


@immutable
class ListRead(ListOp):
    """A read of one element. `shape` is that of an unwritten one, where the list does not tell."""

    shape: Shape = None
    name = "list_read"
    batch_axes = None
    reads = "picked"

    def infer(self, check: Checker, x: TensorType, index: TensorType) -> TensorType:
        _require_index(check, index, 0)
        return x.with_dims(_element_dims(check.items(x), self.shape))

    def evaluate(self, items: Items, index: Array) -> Array:
        return items.read(int(index), self.shape)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, index: Tensor) -> Tensor:
        return accumulated(b, b.so_far(), b.reshape(index, []), dy)


@immutable
class ListWrite(ListOp):
    name = "list_write"

    def infer(
        self, check: Checker, x: TensorType, index: TensorType, element: TensorType
    ) -> TensorType:
        _require_index(check, index, 0)
        return _after_write(check, x, element)

    def evaluate(self, items: Items, index: Array, element: Array) -> Items:
        return items.written([(int(index), element)])

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, index: Tensor, element: Tensor
    ) -> Tensor:
        if b.index == 0:
            return apply(ListErase(), dy, index)
        return apply(ListPeek(), dy, index, b.shape(element))

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.axes[2] is not None or rows.axes[1] is None


@immutable
class ListGather(ListOp):
    """The elements at some indices, stacked. A third input is the shape of an unwritten one."""

    name = "list_gather"
    batch_axes = None
    batch_size_operands = (2,)
    reads = "picked"

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, *shape: TensorType
    ) -> TensorType:
        count = _require_index(check, indices, 1)
        dims = _element_dims(check.items(x), _stated(check, shape[0]) if shape else None)
        return x.with_dims(None if dims is None else count + dims)

    def evaluate(self, items: Items, indices: Array, *shape: Array) -> Array:
        hint = _stated_now(shape[0]) if shape else None
        elements = [items.read(index, hint) for index in indices.tolist()]
        if not elements:
            return np.empty(
                [0, *(size or 0 for size in items.element_shape(hint) or ())], items.dtype
            )
        _require_one_shape(elements, 0)
        return np.stack(elements)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, *operands: Tensor) -> Tensor:
        return accumulated(b, b.so_far(), b.reshape(operands[0], [-1]), dy)


@immutable
class ListScatter(ListOp):
    """A write of a tensor's rows at some indices."""

    name = "list_scatter"

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, rows: TensorType
    ) -> TensorType:
        def problem() -> str:
            return f"{rows} must have one row for each of the indices {indices}."

        (count,) = _require_index(check, indices, 1)
        if rows.dims is not None:
            check.equal(rows.dims[check.axis(0, len(rows.dims))], count, problem)
        return _after_write(check, x, rows.with_dims(rows.dims and rows.dims[1:]))

    def evaluate(self, items: Items, indices: Array, rows: Array) -> Items:
        return items.written((index, rows[i, ...]) for i, index in enumerate(indices.tolist()))

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, rows: Tensor
    ) -> Tensor:
        if b.index == 0:
            return apply(ListErase(), dy, indices)
        # Of several rows for one index, only the last stays in the list.
        order = b.arange(b.shape(indices)[0])
        writers = apply(self, x.graph.tensor_list(order.dtype, growing=True), indices, order)
        stays = EQUAL(apply(ListPeek(), writers, indices, b.shape(order)), order)
        gradient = apply(ListPeek(), dy, indices, b.shape(rows))
        by_row = b.concat([b.shape(rows)[:1], b.shape(rows)[1:] * 0 + 1])
        return where(b.reshape(stays, by_row), gradient, 0)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.axes[2] is not None or rows.axes[1] is None


@immutable
class ListConcat(ListOp):
    """All elements end to end along their first axis, and the length of each."""

    name = "list_concat"
    several_outputs = True

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, TensorType]:
        dims = _element_dims(check.items(x), None)
        if dims is not None:
            check.axis(0, len(dims))
        joined = x.with_dims(dims and (sizes.unknown(), *dims[1:]))
        return joined, TensorType(np.dtype(np.int64), check.unknowns(1))

    def evaluate(self, items: Items) -> tuple[Array, Array]:
        elements = [items.read(index) for index in range(items.length)]
        lengths = np.array([len(element) for element in elements], np.int64)
        if not elements:
            rest = (items.element_shape(None) or ())[1:]
            return np.empty([0, *(size or 0 for size in rest)], items.dtype), lengths
        _require_one_shape(elements, 1)
        return np.concatenate(elements), lengths

    def vjp(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], x: Tensor
    ) -> Tensor:
        return apply(ListSplit(), b.zeros_like(x), ys[1], b.filled(dys[:1], ys[:1])[0])


@immutable
class ListSplit(ListOp):
    """A write of a tensor's consecutive parts, of given lengths along its first axis."""

    name = "list_split"

    def infer(
        self, check: Checker, x: TensorType, lengths: TensorType, whole: TensorType
    ) -> TensorType:
        _require_index(check, lengths, 1)
        check.same_dtype(x, whole)
        if whole.dims is not None:
            check.axis(0, len(whole.dims))
        info = check.items(x)
        element = None if whole.dims is None else (None, *whole.dims[1:])
        written = ListInfo(None if info.growing else info.length, element, False, info.growing)
        return replace(x, items=covering_list(info, written))

    def evaluate(self, items: Items, lengths: Array, whole: Array) -> Items:
        if (lengths < 0).any() or lengths.sum() != len(whole):
            raise RunError(f"cannot split {len(whole)} rows into parts of {lengths.tolist()}.")
        return items.written(enumerate(np.split(whole, np.cumsum(lengths))[:-1]))

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, lengths: Tensor, whole: Tensor
    ) -> Tensor:
        count = b.shape(lengths)[0]
        if b.index == 0:
            return apply(ListErase(), dy, b.arange(count))
        zeros = apply(self, b.zeros_like(x), lengths, b.zeros_like(whole))
        parts = b.resize(apply(ListSum(), zeros, dy), count)
        return b.reshape(apply_many(ListConcat(), parts)[0], b.shape(whole))


def _require_one_shape(elements: list[Array], first_axis: int) -> None:
    for element in elements:
        if element.ndim != elements[0].ndim or (
            element.shape[first_axis:] != elements[0].shape[first_axis:]
        ):
            shapes = " and ".join(format_dims(x.shape) for x in (elements[0], element))
            raise RunError(f"cannot join list elements of the shapes {shapes}.")
