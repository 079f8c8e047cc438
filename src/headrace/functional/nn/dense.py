"""The fully connected layer, and the one-hot encoding of indices."""

from __future__ import annotations

from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import expand_dims, moveaxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.operands import Operand, alike


def linear(
    x: Tensor, weights: Operand, bias: Operand | None = None, *, name: str | None = None
) -> Tensor:
    """x @ weights + bias."""
    return maths.add(x @ weights, 0 if bias is None else bias, name=name)


def one_hot(
    indices: Tensor,
    depth: int | Tensor,
    *,
    on: Operand = 1.0,
    off: Operand = 0.0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """`on` at each index along a new axis, `off` elsewhere. An index out of range has no `on`."""
    _, count = alike(indices := maths.astype(indices, INT64), depth)
    hit = maths.equal(expand_dims(indices, -1), maths.astype(creation.arange(count), INT64))
    return maths.where(hit if axis == -1 else moveaxis(hit, -1, axis), on, off, name=name)
