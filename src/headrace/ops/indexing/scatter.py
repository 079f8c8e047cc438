"""The scatter that assigns, multiplies or keeps an extreme."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import ANY, INT64, NUMBERS, REALS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import where
from headrace.ops.elementwise.functions import EQUAL, MAXIMUM
from headrace.ops.indexing.gather import GatherNd, ScatterAddNd
from headrace.ops.operands import apply
from headrace.ops.reduce.reduction import product_of_others

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Mode: TypeAlias = Literal["assign", "add", "multiply", "minimum", "maximum"]

REDUCING_MODES: dict[str, Mode] = {
    "sum": "add",
    "prod": "multiply",
    "min": "minimum",
    "max": "maximum",
}


@immutable
class ScatterNd(Op):
    """A scatter that combines rows with x in their order, at indices as for `GatherNd`.

    Adding is `ScatterAddNd`.
    """

    mode: Mode
    name = "scatter_nd"
    checks_values = True

    def infer(
        self, check: Checker, x: TensorType, indices: TensorType, rows: TensorType
    ) -> TensorType:
        check.kind(x, {"assign": ANY, "multiply": NUMBERS}.get(self.mode, REALS))
        check.same_dtype(x, rows)
        check.same_shape(rows, GatherNd().infer(check, x, indices), "the updates")
        return x.with_dims(x.dims)

    def evaluate(self, x: Array, indices: Array, rows: Array) -> Array:
        result = np.array(x, order="C")
        table, positions = GatherNd.rows_of(result, indices)
        if self.mode == "assign":
            table[positions.ravel()] = rows.reshape(positions.size, *table.shape[1:])
        else:
            getattr(np, self.mode).at(table, positions, rows)
        return result

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, rows: Tensor
    ) -> Tensor:
        if self.mode == "multiply":
            return _factor_vjp(b, dy, x, indices, rows)
        if self.mode != "assign":
            return _extreme_vjp(b, dy, y, x, indices, rows)
        if b.index == 0:
            return apply(self, dy, indices, b.zeros_like(rows))
        order = b.reshape(b.arange(b.prod(b.shape(rows))), b.shape(rows))
        last = apply(self, b.zeros(b.shape(x), INT64), indices, order)
        return where(EQUAL(b.gather_nd(last, indices), order), b.gather_nd(dy, indices), 0)


def _extreme_vjp(
    b: Backward, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, rows: Tensor
) -> Tensor:
    """Equal extremes share it."""
    x_wins = EQUAL(x, y).astype(x.dtype)
    rows_win = EQUAL(rows, b.gather_nd(y, indices)).astype(x.dtype)
    share = dy / MAXIMUM(apply(ScatterAddNd(), x_wins, indices, rows_win), 1)
    return share * x_wins if b.index == 0 else b.gather_nd(share, indices) * rows_win


def _factor_vjp(b: Backward, dy: Tensor, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    def of_others(own: Tensor, mode: Mode, start: int) -> Tensor:
        base = b.zeros(b.shape(x), own.dtype) + start
        op = ScatterAddNd() if mode == "add" else ScatterNd(mode)
        return b.gather_nd(apply(op, base, indices, own), indices)

    if b.index == 0:
        return apply(ScatterNd("multiply"), dy, indices, rows)
    others = product_of_others(
        rows, lambda kind, own: of_others(own, REDUCING_MODES[kind], int(kind == "prod"))
    )
    return b.gather_nd(dy * x, indices) * others
