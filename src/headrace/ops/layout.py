"""Ops that rearrange or repeat elements: transpose, broadcast, tile and pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.graph import sizes
from headrace.graph.dtypes import INT64, NUMBERS, STRING, Array, kind_of
from headrace.graph.op import Checker, Op
from headrace.graph.types import Dims, TensorType, format_dims
from headrace.ops.joining import size_operand
from headrace.ops.moves import Move
from headrace.ops.operands import (
    Axes,
    Operand,
    SizesLike,
    alike,
    apply,
    as_axes,
    first_tensor,
    rank_of,
)

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor


@immutable
class Transpose(Move):
    order: tuple[int, ...]
    name = "transpose"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        dims = check.rank(x, len(self.order))
        return x.with_dims(dims[axis] for axis in check.axes(self.order, len(dims)))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return b.permute_dims(dy, np.argsort(self.order).tolist())


@immutable
class SwapLast(Move):
    """The transpose of each matrix in a batch of any rank."""

    name = "matrix_transpose"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if x.dims is None:
            return x
        if len(x.dims) < 2:
            check.fail(f"{x} is no matrix.")
        return x.with_dims((*x.dims[:-2], x.dims[-1], x.dims[-2]))

    def evaluate(self, x: Array) -> Array:
        return x.swapaxes(-1, -2)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return dy.mT


@immutable
class BroadcastTo(Move):
    name = "broadcast_to"
    size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, shape: TensorType) -> TensorType:
        target = check.integers(shape)
        if target is None:
            return x.with_dims(None)
        _require_broadcast(check, x, dims := check.not_negative(target))
        return x.with_dims(dims)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.ravel().tolist())

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, shape: Tensor) -> Tensor:
        return b.sum_like(dy, x, y)


@immutable
class SumTo(Op):
    """The reverse of `BroadcastTo`: sums x down to a shape that broadcasts to its own."""

    name = "sum_to"
    size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, shape: TensorType) -> TensorType:
        check.kind(x, NUMBERS)
        target = check.integers(shape)
        if target is None:
            return x.with_dims(None)
        result = x.with_dims(check.not_negative(target))
        if x.dims is not None:
            _require_broadcast(check, result, x.dims)
        return result

    def evaluate(self, x: Array, shape: Array) -> Array:
        target = shape.ravel().tolist()
        padded = [1] * (x.ndim - len(target)) + target
        axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
        wide = np.float64 if kind_of(x.dtype) == "f" else x.dtype
        return np.asarray(x.sum(axes, wide), x.dtype).reshape(target)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, shape: Tensor) -> Tensor:
        return b.broadcast_to(dy, b.shape(x))


def _require_broadcast(check: Checker, x: TensorType, dims: Dims) -> None:
    def problem() -> str:
        return f"cannot broadcast {x} to {format_dims(dims)}."

    check.at_least(len(dims), x.rank or 0, problem)
    for old, new in zip(reversed(x.dims or ()), reversed(dims), strict=False):
        check.zero((old - 1) * (old - new), problem)


@immutable
class Tile(Move):
    name = "tile"
    size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, repeats: TensorType) -> TensorType:
        counts = check.integers(repeats)
        if counts is None:
            return x.with_dims(None)
        pairs = zip(check.rank(x, len(counts)), check.not_negative(counts), strict=True)
        return x.with_dims(size * count for size, count in pairs)

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.ravel().tolist())

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, repeats: Tensor) -> Tensor:
        def interleaved(counts: Tensor) -> Tensor:
            return b.reshape(b.stack([b.reshape(counts, [-1]), b.shape(x)], axis=1), [-1])

        counts = repeats.astype(INT64)
        summed = b.sum_to(b.reshape(dy, interleaved(counts)), interleaved(counts * 0 + 1))
        return b.reshape(summed, b.shape(x))


@immutable
class Pad(Move):
    """Takes x, the widths as (before, after) for each axis, and the scalar to fill with."""

    mode: Literal["constant", "reflect", "symmetric"]
    name = "pad"
    size_operands = (1,)

    def infer(
        self, check: Checker, x: TensorType, widths: TensorType, fill: TensorType
    ) -> TensorType:
        check.same_dtype(x, fill)
        check.rank(fill, 0, "the value to fill with")
        flat = check.integers(widths)
        if flat is None:
            return x.with_dims(None)
        check.equal(check.rank(widths, 2, "the widths")[1], 2, lambda: "widths come in pairs.")
        dims, flat = check.rank(x, len(flat) // 2), check.not_negative(flat)
        if self.mode != "constant":
            self._require_room(check, x, dims, flat)
        return x.with_dims(size + flat[2 * i] + flat[2 * i + 1] for i, size in enumerate(dims))

    def _require_room(self, check: Checker, x: TensorType, dims: Dims, flat: Dims) -> None:
        for i, width in enumerate(flat):
            room = sizes.maximum(dims[i // 2] - (self.mode == "reflect"), 0)
            check.at_least(room, width, lambda: f"{x} is too small to mirror {format_dims(flat)}.")

    def evaluate(self, x: Array, widths: Array, fill: Array) -> Array:
        if self.mode != "constant" and x.ndim:
            return np.pad(x, widths.astype(np.int64), self.mode)
        pairs = list(zip(x.shape, widths.tolist(), strict=True))
        result = np.full([size + sum(pair) for size, pair in pairs], fill, x.dtype)
        inner: list[Any] = [slice(pair[0], pair[0] + size) for size, pair in pairs]
        result[(*inner, ...)] = x
        return result

    def gradient(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, widths: Tensor, fill: Tensor
    ) -> Tensor | None:
        pairs, rank = widths.astype(INT64), rank_of(y, "a gradient")
        if self.mode == "constant":
            inside = dy[tuple(slice(pairs[i, 0], pairs[i, 0] + b.size(x, i)) for i in range(rank))]
            return inside if b.index == 0 else b.sum(dy) - b.sum(inside)
        if b.index != 0:
            return None
        for axis in range(rank):  # mirroring an axis gathers along it
            sources = b.pad(b.arange(b.shape(x)[axis]), pairs[axis : axis + 1], mode=self.mode)
            shape = b.concat([b.shape(x)[: axis + 1], b.shape(y)[axis + 1 :]])
            dy = b.scatter_add(b.zeros(shape, dy.dtype), sources, dy, axis)
        return dy


def permute_dims(x: Tensor, /, axes: Sequence[int], *, name: str | None = None) -> Tensor:
    """x with its axes in the given order."""
    order = as_axes(axes)
    positive = tuple(axis + len(order) if -len(order) <= axis < 0 else axis for axis in order)
    return apply(Transpose(positive), x, name=name)


def matrix_transpose(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """x with its last two axes swapped."""
    return apply(SwapLast(), x, name=name)


def moveaxis(x: Tensor, source: Axes, destination: Axes, /, *, name: str | None = None) -> Tensor:
    """x with some axes moved, and the others in their order."""
    check, rank = Checker(), rank_of(x, "moveaxis")
    moved, places = (check.axes(as_axes(axes), rank) for axes in (source, destination))
    check.equal(len(moved), len(places), lambda: "Each axis that moves needs one destination.")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order, name=name)


def broadcast_to(x: Tensor, /, shape: SizesLike, *, name: str | None = None) -> Tensor:
    return apply(BroadcastTo(), x, size_operand(first_tensor(x).graph, shape), name=name)


def tile(x: Tensor, repetitions: SizesLike, /, *, name: str | None = None) -> Tensor:
    """x repeated along each axis."""
    return apply(Tile(), x, size_operand(first_tensor(x).graph, repetitions), name=name)


def pad(
    x: Tensor,
    /,
    widths: SizesLike | Sequence[Sequence[int]],
    *,
    mode: Literal["constant", "reflect", "symmetric"] = "constant",
    value: Operand | None = None,
    name: str | None = None,
) -> Tensor:
    """x with a border. `widths` holds (before, after) for each axis; the modes are NumPy's."""
    if mode not in ("constant", "reflect", "symmetric"):
        raise GraphError(f"mode must be 'constant', 'reflect' or 'symmetric', not {mode!r}.")
    if value is None:
        value = b"" if first_tensor(x).dtype == STRING else False
    _, fill = alike(x, value)
    return apply(Pad(mode), x, size_operand(x.graph, widths), fill, name=name)
