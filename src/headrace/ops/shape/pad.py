"""The op that puts a border around a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, Array
from headrace.ir.op import Checker, Rows
from headrace.ir.types import Dims, TensorType, format_dims
from headrace.ops.operands import apply
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Pad(Move):
    """Padding: takes x, the widths as (before, after) for each axis, and a scalar to fill with."""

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

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, widths: Tensor, fill: Tensor
    ) -> Tensor | None:
        pairs, rank = widths.astype(INT64), y.ndim if x.ndim is None else x.ndim
        if rank is None:
            return self._vjp_by_places(b, dy, x, pairs)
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

    def _vjp_by_places(self, b: Backward, dy: Tensor, x: Tensor, pairs: Tensor) -> Tensor:
        """For any rank: padding the elements' numbers tells where each result came from."""
        count = b.prod(b.shape(x))  # which is the number of the fill
        numbers = b.reshape(b.arange(count), b.shape(x))
        sources = apply(self, numbers, pairs, count)
        zeros = b.zeros(b.stack([count + 1]), dy.dtype)
        sums = b.scatter_add(zeros, b.reshape(sources, [-1]), b.reshape(dy, [-1]), 0)
        return b.reshape(sums[:-1], b.shape(x)) if b.index == 0 else sums[-1]

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return rows.keep_their_size
