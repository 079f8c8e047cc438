"""Ops that repeat elements, and the sum that reverses a broadcast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import INT64, NUMBERS, Array, kind_of
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.types import Dims, TensorType, format_dims
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class BroadcastTo(Move):
    name = "broadcast_to"
    size_operands = batch_size_operands = (1,)
    batch_axes = None
    fills_batch = True

    def infer(self, check: Checker, x: TensorType, shape: TensorType) -> TensorType:
        target = check.integers(shape)
        if target is None:
            return x.with_dims(None)
        _require_broadcast(check, x, dims := check.not_negative(target))
        return x.with_dims(dims)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.ravel().tolist())

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, shape: Tensor) -> Tensor:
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

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, shape: Tensor) -> Tensor:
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
    size_operands = batch_size_operands = (1,)
    fills_batch = True

    def infer(self, check: Checker, x: TensorType, repeats: TensorType) -> TensorType:
        counts = check.integers(repeats)
        if counts is None:
            return x.with_dims(None)
        pairs = zip(check.rank(x, len(counts)), check.not_negative(counts), strict=True)
        return x.with_dims(size * count for size, count in pairs)

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.ravel().tolist())

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, repeats: Tensor) -> Tensor:
        def interleaved(counts: Tensor) -> Tensor:
            return b.reshape(b.stack([b.reshape(counts, [-1]), b.shape(x)], axis=1), [-1])

        counts = repeats.astype(INT64)
        summed = b.sum_to(b.reshape(dy, interleaved(counts)), interleaved(counts * 0 + 1))
        return b.reshape(summed, b.shape(x))

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.keep_their_size
