"""Tensors made from sizes, and sizes read from tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from headrace.functional.array import maths
from headrace.functional.array.manipulation import broadcast_to
from headrace.ir.dtypes import INT32, INT64, INTEGERS, STRING, as_dtype
from headrace.ops.operands import Operand, SizesLike, alike, apply, as_tensor, first_tensor
from headrace.ops.shape.sizes import Iota, ShapeOf

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


def shape(x: Tensor, /, *, dtype: DTypeLike = INT32, name: str | None = None) -> Tensor:
    """Returns the shape that x has at run time, as a vector."""
    return apply(ShapeOf(as_dtype(dtype)), x, name=name)


def arange(
    start: Operand, /, stop: Operand | None = None, step: Operand = 1, *, name: str | None = None
) -> Tensor:
    """Returns evenly spaced integers or floats from `start` up to, but excluding, `stop`.

    At least one argument must be a tensor, which determines the graph and the dtype.
    """
    start, stop, step = alike(*((0, start) if stop is None else (start, stop)), step)
    if start.dtype.kind in INTEGERS:
        steps = apply(Iota(), -((start - stop) // step))
    else:
        count = maths.astype(maths.ceil((stop - start) / step), INT64)
        steps = maths.astype(apply(Iota(), count), start.dtype)
    return maths.add(steps * step, start, name=name)


def linspace(
    start: Operand, stop: Operand, /, num: int | Tensor, *, name: str | None = None
) -> Tensor:
    """Returns `num` evenly spaced floats from `start` to `stop`. One argument must be a tensor."""
    graph = first_tensor(start, stop, num).graph
    start, stop, _ = alike(start, stop, 0.0, graph=graph)
    count = as_tensor(graph, num)
    gaps, steps = maths.maximum(count - 1, 1), arange(count)
    inner = start + steps.astype(start.dtype) * ((stop - start) / gaps.astype(start.dtype))
    return maths.where(maths.equal(steps, gaps), stop, inner, name=name)


def full(
    shape: SizesLike, value: Operand, /, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Returns a tensor filled with one value. The value or part of the shape must be a tensor."""
    graph = first_tensor(value, shape).graph
    scalar = as_tensor(graph, value, None if dtype is None else as_dtype(dtype))
    if dtype is not None and scalar.dtype != as_dtype(dtype):
        scalar = maths.astype(scalar, dtype)
    return broadcast_to(scalar, shape, name=name)


def full_like(
    x: Tensor, /, value: Operand, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Returns a tensor with the shape of x, filled with one value."""
    return full(shape(x, dtype=INT64), value, dtype=x.dtype if dtype is None else dtype, name=name)


def zeros_like(x: Tensor, /, *, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Returns a tensor with the shape of x, filled with zeros or empty strings."""
    strings = (x.dtype if dtype is None else as_dtype(dtype)) == STRING
    return full_like(x, b"" if strings else False, dtype=dtype, name=name)


def ones_like(x: Tensor, /, *, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Returns a tensor with the shape of x, filled with ones."""
    return full_like(x, True, dtype=dtype, name=name)
