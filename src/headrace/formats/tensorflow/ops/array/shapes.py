"""Shapes, and the ops that make, join and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import (
    Around,
    counted_from_first,
    length_of,
    on_each_axis,
    permuted,
    shaped,
    sizes_of,
)
from headrace.formats.tensorflow.registry import converts
from headrace.functional import nn
from headrace.functional.array import creation, manipulation, maths, reductions, reordering
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    ensure_shape,
    flip,
    moveaxis,
    permute_dims,
    stack,
    unstack,
)
from headrace.functional.array.searching import argwhere
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, INT64, DType
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply, rank_of
from headrace.ops.reduce.cumulative import Cumulative


@converts("Shape", "ShapeN")
def shape(*inputs: Tensor, out_type: DType = INT32) -> Sequence[Tensor]:
    return [creation.shape(x, dtype=out_type) for x in inputs]


@converts("Size")
def size(x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return reductions.prod(creation.shape(x, dtype=out_type))


@converts("Rank")
def rank(x: Tensor) -> Tensor:
    return manipulation.squeeze(creation.shape(creation.shape(x)), 0)


@converts("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    return manipulation.reshape(x, shape)


@converts("ExpandDims")
def expand_dims(x: Tensor, axis: Tensor, *, site: Site) -> Tensor:
    if site.knows(axis):
        return manipulation.expand_dims(x, site.integer(axis))
    sizes = sizes_of(x)
    place = counted_from_first(manipulation.reshape(axis, []), length_of(sizes) + 1)
    wanted = manipulation.concat([sizes[:place], [1], sizes[place:]])
    return shaped(x, wanted, None if x.ndim is None else x.ndim + 1)


@converts("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return manipulation.squeeze(x, tuple(dict.fromkeys(squeeze_dims)) or None)


@converts("Transpose")
def transpose(x: Tensor, order: Tensor, *, site: Site) -> Tensor:
    return permute_dims(x, site.integers(order)) if site.knows(order) else permuted(x, order)


@converts("ConjugateTranspose")
def conjugate_transpose(x: Tensor, order: Tensor, *, site: Site) -> Tensor:
    return transpose(maths.conj(x), order, site=site)


@converts("ReverseV2")
def reverse(x: Tensor, axes: Tensor, *, site: Site) -> Tensor:
    if site.knows(axes):
        return flip(x, axis=site.integers(axes))
    return on_each_axis(x, axes, lambda view, _: view[:, ::-1])


@converts("Reverse")
def reverse_marked(x: Tensor, marks: Tensor, *, site: Site) -> Tensor:
    return reverse(x, argwhere(marks)[:, 0], site=site)


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    rows = moveaxis(x, [batch_dim, seq_dim], [0, 1])
    steps = creation.arange(sizes_of(rows)[1])
    lengths = checked(lengths, lengths >= 0, "a length is negative:", lengths)
    ends = lengths.astype(INT64)[:, None]
    sources = maths.where(steps < ends, ends - 1 - steps, steps)
    return moveaxis(apply(Gather(1, 1), rows, sources), [0, 1], [batch_dim, seq_dim])


@converts("Roll")
def roll(x: Tensor, shifts: Tensor, axes: Tensor, *, site: Site) -> Tensor:
    shifts = manipulation.reshape(shifts, [-1])
    if not site.knows(axes):
        return on_each_axis(x, axes, lambda view, i: reordering.roll(view, shifts[i], axis=1))
    listed = site.integers(axes)
    return reordering.roll(x, list(ensure_shape(shifts, [len(listed)])), axis=listed)


@converts("Fill")
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return manipulation.broadcast_to(manipulation.reshape(value, []), shape)


@converts("BroadcastTo")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return manipulation.broadcast_to(x, shape)


@converts("Empty", ignoring=["init"])
def blank(shape: Tensor, *, dtype: DType) -> Tensor:
    return manipulation.broadcast_to(
        creation.zeros_like(shape.graph.constant(0), dtype=dtype), shape
    )


@converts("Zeros", "Ones")
def filled(shape: Tensor, *, site: Site, T: DType) -> Tensor:
    """Only TF.js has these."""
    return creation.full(shape, site.node.op == "Ones", dtype=T)


@converts("BroadcastArgs")
def broadcast_shapes(a: Tensor, b: Tensor) -> Tensor:
    return reordering.broadcast_shapes(a, b)


@converts("BroadcastGradientArgs", outputs=["r0", "r1"])
def broadcast_axes(a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """For each shape, the axes over which its gradient is summed."""
    rank = maths.maximum(length_of(a), length_of(b))
    same_rank = maths.equal(length_of(a), length_of(b))
    a, b = (manipulation.pad(x, stack([rank - length_of(x), 0])[None], value=1) for x in (a, b))
    differ = ~(same_rank & reductions.all(maths.equal(a, b)))
    return [argwhere(maths.equal(x, 1) & differ)[:, 0].astype(x.dtype) for x in (a, b)]


@converts("ConcatOffset")
def concat_offsets(axis: Tensor, *shapes: Tensor) -> Sequence[Tensor]:
    rank = length_of(shapes[0])
    along = maths.equal(creation.arange(rank), counted_from_first(axis, rank))
    starts = apply(Cumulative("sum", 0, exclusive=True), stack(shapes))
    return list(maths.where(along, starts, 0))


@converts("UnravelIndex")
def unravel_index(places: Tensor, sizes: Tensor) -> Tensor:
    within = (places >= 0) & (places < reductions.prod(sizes))
    strides = apply(Cumulative("prod", 0, exclusive=True, reverse=True), sizes)
    flat = manipulation.reshape(
        checked(places, within, "an index is outside the shape:", places), [-1]
    )
    coordinates = flat // strides[:, None] % sizes[:, None]
    return manipulation.reshape(
        coordinates, manipulation.concat([sizes_of(sizes), sizes_of(places)])
    )


@converts("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    if x.type.items:
        from headrace.formats.tensorflow.ops import lists  # one of the rare families

        return lists.zeros_like(x)
    return creation.zeros_like(x)


@converts("OnesLike")
def ones_like(x: Tensor) -> Tensor:
    return creation.ones_like(x)


@converts("Range")
def arange(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    step = checked(step, maths.not_equal(step, 0), "the step of a range is 0.")
    return creation.arange(start, limit, step)


@converts("LinSpace")
def lin_space(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    return creation.linspace(start, stop, count)


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    return nn.one_hot(indices, depth, on=on, off=off, axis=axis)


@converts("Tile")
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    return manipulation.tile(x, multiples)


@converts("Pad", "PadV2")
def pad(x: Tensor, widths: Tensor, value: Tensor | None = None) -> Tensor:
    return manipulation.pad(x, widths, value=value)


@converts("MirrorPad")
def mirror_pad(x: Tensor, widths: Tensor, *, mode: str) -> Tensor:
    modes: dict[str, Literal["reflect", "symmetric"]]
    modes = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return manipulation.pad(x, widths, mode=modes[mode])


@converts("Pack")
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return stack(parts, axis=axis)


@converts("Concat")
def concat(axis: Tensor, *parts: Tensor, site: Site) -> Tensor:
    if site.knows(axis):
        return manipulation.concat(parts, axis=site.integer(axis))
    first, *others = (Around(x, axis) for x in parts)
    return first.restored(manipulation.concat([one.view for one in (first, *others)], axis=1))


@converts("ConcatV2")
def concat_v2(*inputs: Tensor, site: Site) -> Tensor:
    return concat(inputs[-1], *inputs[:-1], site=site)


@converts("ParallelConcat", ignoring=["shape"])
def parallel_concat(*parts: Tensor) -> Tensor:
    return manipulation.concat(parts)


def from_format(x: Tensor, data_format: str) -> Tensor:
    """x, which is laid out as `data_format` says, with its channels last."""
    return channels_last(x, len(data_format) - 2) if is_channels_first(data_format) else x


def in_format(x: Tensor, data_format: str) -> Tensor:
    """The reverse of `from_format`."""
    return channels_first(x, len(data_format) - 2) if is_channels_first(data_format) else x


def is_channels_first(data_format: str) -> bool:
    require(data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"), f"the data format '{data_format}'")
    return data_format[1] == "C"


def reshaped(x: Tensor, *sizes: Tensor | int) -> Tensor:
    return manipulation.reshape(x, sizes)


def _sizes(x: Tensor, rank: int) -> tuple[Tensor, ...]:
    return unstack(creation.shape(ensure_shape(x, [None] * rank), dtype=INT64))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, block = from_format(x, data_format), block_size
    batch, height, width, depth = _sizes(x, 4)
    rows, columns = height // block, width // block
    tiles = reshaped(x, batch, rows, block, columns, block * depth)
    moved = permute_dims(tiles, [0, 1, 3, 2, 4])
    return in_format(reshaped(moved, batch, rows, columns, block**2 * depth), data_format)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, block = from_format(x, data_format), block_size
    batch, rows, columns, channels = _sizes(x, 4)
    depth = channels // block**2
    tiles = reshaped(x, batch, rows, columns, block, block * depth)
    moved = permute_dims(tiles, [0, 1, 3, 2, 4])
    return in_format(reshaped(moved, batch, rows * block, columns * block, depth), data_format)


@converts("SpaceToBatchND")
def space_to_batch_nd(x: Tensor, blocks: Tensor, widths: Tensor, *, site: Site) -> Tensor:
    return _space_to_batch(x, site.integers(blocks), widths, rank_of(x, "SpaceToBatchND"))


@converts("SpaceToBatch")
def space_to_batch(x: Tensor, widths: Tensor, *, block_size: int) -> Tensor:
    return _space_to_batch(x, (block_size, block_size), widths, 4)


def _space_to_batch(x: Tensor, blocks: tuple[int, ...], widths: Tensor, rank: int) -> Tensor:
    count = len(blocks)
    x = manipulation.pad(x, manipulation.pad(widths, [(1, rank - count - 1), (0, 0)]))
    batch, *sizes = _sizes(x, rank)
    space = [size // block for size, block in zip(sizes, blocks, strict=False)]
    pairs = [size for pair in zip(space, blocks, strict=True) for size in pair]
    tiles = reshaped(x, batch, *pairs, *sizes[count:])
    inner, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    moved = permute_dims(tiles, [*inner, 0, *outer, *range(2 * count + 1, rank + count)])
    for block in blocks:
        batch *= block
    return reshaped(moved, batch, *space, *sizes[count:])


@converts("BatchToSpaceND")
def batch_to_space_nd(x: Tensor, blocks: Tensor, crops: Tensor, *, site: Site) -> Tensor:
    return _batch_to_space(x, site.integers(blocks), crops, rank_of(x, "BatchToSpaceND"))


@converts("BatchToSpace")
def batch_to_space(x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return _batch_to_space(x, (block_size, block_size), crops, 4)


def _batch_to_space(x: Tensor, blocks: tuple[int, ...], crops: Tensor, rank: int) -> Tensor:
    count = len(blocks)
    batch, *sizes = _sizes(x, rank)
    for block in blocks:
        batch //= block
    tiles = reshaped(x, *blocks, batch, *sizes)
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    moved = permute_dims(tiles, [count, *pairs, *range(2 * count + 1, rank + count)])
    space = [size * block for size, block in zip(sizes, blocks, strict=False)]
    crops = crops.astype(INT64)
    kept = [slice(crops[i, 0], size - crops[i, 1]) for i, size in enumerate(space)]
    return reshaped(moved, batch, *space, *sizes[count:])[(slice(None), *kept)]
