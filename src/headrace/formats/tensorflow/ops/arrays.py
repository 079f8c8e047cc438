"""Shapes, and the ops that make, join and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import INT32, INT64, DType
from headrace.ops import creation, joining, layout, maths, nn, reductions, views
from headrace.ops.operands import rank_of
from headrace.ops.slicing import flip, unstack
from headrace.ops.tensor import Tensor


@converts("Shape", "ShapeN")
def shape(*inputs: Tensor, out_type: DType = INT32) -> Sequence[Tensor]:
    return [creation.shape(x, dtype=out_type) for x in inputs]


@converts("Size")
def size(x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return reductions.prod(creation.shape(x, dtype=out_type))


@converts("Rank")
def rank(x: Tensor) -> Tensor:
    return views.squeeze(creation.shape(creation.shape(x)), 0)


@converts("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    return views.reshape(x, shape)


@converts("ExpandDims")
def expand_dims(x: Tensor, axis: Tensor, *, site: Site) -> Tensor:
    return views.expand_dims(x, site.integer(axis))


@converts("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return views.squeeze(x, tuple(dict.fromkeys(squeeze_dims)) or None)


@converts("Transpose")
def transpose(x: Tensor, order: Tensor, *, site: Site) -> Tensor:
    return layout.permute_dims(x, site.integers(order))


@converts("ReverseV2")
def reverse(x: Tensor, axes: Tensor, *, site: Site) -> Tensor:
    return flip(x, axis=site.integers(axes))


@converts("Fill")
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return layout.broadcast_to(views.reshape(value, []), shape)


@converts("BroadcastTo")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return layout.broadcast_to(x, shape)


@converts("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    return creation.zeros_like(x)


@converts("OnesLike")
def ones_like(x: Tensor) -> Tensor:
    return creation.ones_like(x)


@converts("Range")
def arange(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return creation.arange(start, limit, step)


@converts("LinSpace")
def lin_space(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    gaps = maths.maximum(count - 1, 1).astype(start.dtype)
    steps = creation.arange(count).astype(start.dtype)
    return maths.where(maths.equal(steps, gaps), stop, start + steps * ((stop - start) / gaps))


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    return nn.one_hot(indices, depth, on=on, off=off, axis=axis)


@converts("Tile")
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    return layout.tile(x, multiples)


@converts("Pad", "PadV2")
def pad(x: Tensor, widths: Tensor, value: Tensor | None = None) -> Tensor:
    return layout.pad(x, widths, value=value)


@converts("MirrorPad")
def mirror_pad(x: Tensor, widths: Tensor, *, mode: str) -> Tensor:
    modes: dict[str, Literal["reflect", "symmetric"]]
    modes = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return layout.pad(x, widths, mode=modes[mode])


@converts("Pack")
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return joining.stack(parts, axis=axis)


@converts("Concat")
def concat(axis: Tensor, *parts: Tensor, site: Site) -> Tensor:
    return joining.concat(parts, axis=site.integer(axis))


@converts("ConcatV2")
def concat_v2(*inputs: Tensor, site: Site) -> Tensor:
    return concat(inputs[-1], *inputs[:-1], site=site)


@converts("ParallelConcat", ignoring=["shape"])
def parallel_concat(*parts: Tensor) -> Tensor:
    return joining.concat(parts)


def channels_last(x: Tensor, data_format: str) -> Tensor:
    """x, which is laid out as `data_format` says, with its channels last."""
    rank = len(data_format)
    return layout.permute_dims(x, [0, *range(2, rank), 1]) if channels_first(data_format) else x


def in_format(x: Tensor, data_format: str) -> Tensor:
    """The reverse of `channels_last`."""
    last = len(data_format) - 1
    return layout.permute_dims(x, [0, last, *range(1, last)]) if channels_first(data_format) else x


def channels_first(data_format: str) -> bool:
    require(data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"), f"the data format '{data_format}'")
    return data_format[1] == "C"


def reshaped(x: Tensor, *sizes: Tensor | int) -> Tensor:
    return views.reshape(x, sizes)


def _sizes(x: Tensor, rank: int) -> tuple[Tensor, ...]:
    return unstack(creation.shape(views.ensure_shape(x, [None] * rank), dtype=INT64))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, block = channels_last(x, data_format), block_size
    batch, height, width, depth = _sizes(x, 4)
    rows, columns = height // block, width // block
    tiles = reshaped(x, batch, rows, block, columns, block * depth)
    moved = layout.permute_dims(tiles, [0, 1, 3, 2, 4])
    return in_format(reshaped(moved, batch, rows, columns, block**2 * depth), data_format)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    x, block = channels_last(x, data_format), block_size
    batch, rows, columns, channels = _sizes(x, 4)
    depth = channels // block**2
    tiles = reshaped(x, batch, rows, columns, block, block * depth)
    moved = layout.permute_dims(tiles, [0, 1, 3, 2, 4])
    return in_format(reshaped(moved, batch, rows * block, columns * block, depth), data_format)


@converts("SpaceToBatchND")
def space_to_batch_nd(x: Tensor, blocks: Tensor, widths: Tensor, *, site: Site) -> Tensor:
    return _space_to_batch(x, site.integers(blocks), widths, rank_of(x, "SpaceToBatchND"))


@converts("SpaceToBatch")
def space_to_batch(x: Tensor, widths: Tensor, *, block_size: int) -> Tensor:
    return _space_to_batch(x, (block_size, block_size), widths, 4)


def _space_to_batch(x: Tensor, blocks: tuple[int, ...], widths: Tensor, rank: int) -> Tensor:
    count = len(blocks)
    x = layout.pad(x, layout.pad(widths, [(1, rank - count - 1), (0, 0)]))
    batch, *sizes = _sizes(x, rank)
    space = [size // block for size, block in zip(sizes, blocks, strict=False)]
    pairs = [size for pair in zip(space, blocks, strict=True) for size in pair]
    tiles = reshaped(x, batch, *pairs, *sizes[count:])
    inner, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    moved = layout.permute_dims(tiles, [*inner, 0, *outer, *range(2 * count + 1, rank + count)])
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
    moved = layout.permute_dims(tiles, [count, *pairs, *range(2 * count + 1, rank + count)])
    space = [size * block for size, block in zip(sizes, blocks, strict=False)]
    crops = crops.astype(INT64)
    kept = [slice(crops[i, 0], size - crops[i, 1]) for i, size in enumerate(space)]
    return reshaped(moved, batch, *space, *sizes[count:])[(slice(None), *kept)]
