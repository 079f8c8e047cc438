"""Gathers and scatters. Negative indices count from the end."""

from __future__ import annotations

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ops.operands import Ints, as_type, scalar, shape, widened
from headrace.formats.onnx.read.ops.windows import Window
from headrace.formats.onnx.read.registry import converts
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.creation import arange, full, ones_like
from headrace.functional.array.indexing import gather_nd, scatter_nd, take
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    moveaxis,
    reshape,
    stack,
)
from headrace.functional.array.reductions import prod
from headrace.functional.array.reordering import take_along_axis
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, INTEGERS
from headrace.ir.op import Checker
from headrace.ops.indexing.scatter import Mode
from headrace.ops.operands import rank_of

_MODES: dict[str, Mode] = {
    "none": "assign",
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Along the other axes, the indices may cover only the start of x."""
    rank = rank_of(indices if x.ndim is None else x, "GatherElements")
    axis, sizes = Checker().axis(axis, rank), shape(indices)
    key = tuple(slice(None if i == axis else sizes[i]) for i in range(rank))
    return take_along_axis(ensure_shape(x, [None] * rank)[key], indices, axis=axis)


def _from_start(indices: Tensor, sizes: Tensor) -> Tensor:
    """An index that is out of range stays as it is, for the error to show."""
    indices = indices.astype(INT64)
    return maths.where((indices < 0) & (indices >= -sizes), indices + sizes, indices)


def _own_places(sizes: Tensor, axis: int, rank: int) -> Tensor:
    """Each element's position along one axis, in a tensor of these sizes."""
    return broadcast_to(arange(sizes[axis])[(..., *[None] * (rank - axis - 1))], sizes)


@converts("GatherND")
def gather_positions(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = shape(indices)[-1]
    places = _from_start(indices, shape(x)[batch_dims : batch_dims + depth])
    if batch_dims:
        rank, sizes = rank_of(indices, "batch_dims"), concat([shape(indices)[:-1], [1]])
        places = concat(
            [*(_own_places(sizes, i, rank) for i in range(batch_dims)), places], axis=-1
        )
    return gather_nd(x, places)


@converts("ScatterND")
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    places = _from_start(indices, shape(x)[: shape(indices)[-1]])
    mode = chosen(_MODES, reduction, "reduction")
    if reduction != "mean":
        return scatter_nd(x, places, updates, mode=mode)
    integral = x.dtype.kind in INTEGERS
    wide = x.astype(INT64) if integral and x.dtype.itemsize < 8 else widened(x)
    total = scatter_nd(wide, places, as_type(updates, wide), mode=mode)
    count = scatter_nd(ones_like(wide), places, ones_like(updates, dtype=wide.dtype), mode=mode)
    return as_type(total // count if integral else total / count, x)


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    rank = rank_of(indices if x.ndim is None else x, "ScatterElements")
    places = [_own_places(shape(indices), i, rank) for i in range(rank)]
    places[axis] = indices.astype(INT64)
    return scatter(x, stack(places, axis=-1), updates, reduction=reduction)


@converts("TensorScatter")
def update_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    """Writes a run of positions along an axis, from a start for each member of the batch."""
    require(Checker().axis(axis, rank_of(cache, "TensorScatter")) != 0, "writing along axis 0")
    rows, new = (moveaxis(x, axis, 1) for x in (cache, update))
    sizes = shape(new)[:2]
    places = _own_places(sizes, 1, 2) + (0 if starts is None else starts[:, None])
    if chosen({"linear": False, "circular": True}, mode, "mode"):
        places = places % shape(rows)[1]
    written = scatter_nd(rows, stack([_own_places(sizes, 0, 2), places], axis=-1), new)
    return moveaxis(written, 1, axis)


@converts("MaxUnpool")
def unpool(
    x: Tensor,
    indices: Tensor,
    sizes: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    if sizes is None:
        moves = Window.of(kernel_shape, strides, (), pads, "NOTSET").sliding
        assert moves.padding != "same"
        sides = zip(kernel_shape, moves.strides, moves.padding, strict=True)
        space = [
            (shape(x)[i] - 1) * step + n - sum(cut) for i, (n, step, cut) in enumerate(sides, 2)
        ]
        sizes = concat([shape(x)[:2], stack(space)])
    blank = full([prod(sizes)], 0, dtype=x.dtype)
    return reshape(scatter_nd(blank, indices[..., None], x), sizes)


@converts("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise UnsupportedError("batch_axis and time_axis must be 0 and 1, in either order.")
    sizes = shape(x)[:2]
    members, times = (_own_places(sizes, axis, 2) for axis in (batch_axis, time_axis))
    inside = (lengths >= 0) & (lengths <= sizes[time_axis])
    ends = take(checked(lengths, inside, "the lengths must fit the sequences:", lengths), members)
    places = [members, maths.where(times < ends, ends - 1 - times, times)]
    return gather_nd(x, stack(places if time_axis else places[::-1], axis=-1))


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count = scalar(depth).astype(INT64)
    hits = nn.one_hot(_from_start(indices, count), count, on=True, off=False, axis=axis)
    return maths.where(hits, values[1], values[0])
