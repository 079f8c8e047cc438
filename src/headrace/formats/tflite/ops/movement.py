"""Ops that make, join and rearrange tensors. They move a quantised tensor's levels as they are."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.tflite.ops.fused import hybrid_levels
from headrace.formats.tflite.registry import Site, converts
from headrace.functional.array import creation, manipulation, maths
from headrace.functional.array.indexing import take
from headrace.functional.array.searching import searchsorted
from headrace.functional.quantization import dequantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, STRING
from headrace.ops.operands import rank_of

# TensorFlow's op for each one that means the same.
_SAME = {
    op: op.title().replace("_", "")
    for op in (
        *("BROADCAST_ARGS", "BROADCAST_TO", "EXPAND_DIMS", "FILL", "GATHER_ND", "MATRIX_DIAG"),
        *("MATRIX_SET_DIAG", "RANGE", "RANK", "REVERSE_V2", "SCATTER_ND", "SELECT", "SELECT_V2"),
        *("SLICE", "TILE", "TRANSPOSE", "WHERE", "ZEROS_LIKE"),
    )
} | {"BATCH_TO_SPACE_ND": "BatchToSpaceND"}


@converts(*_SAME, levels=True)
def as_in_tensorflow(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    return site.tensorflow(_SAME[site.operator.op], *inputs)


@converts("DENSIFY", levels=True)
def densify(x: Tensor) -> Tensor:
    """A sparse tensor is made dense as it is read."""
    return x


@converts("SHAPE", ignoring=["out_type"], levels=True)
def shape(x: Tensor, *, site: Site) -> Tensor:
    return creation.shape(x, dtype=site.dtype())


@converts("RESHAPE", levels=True)
def reshape(x: Tensor, sizes: Tensor | None = None, *, new_shape: tuple[int, ...] = ()) -> Tensor:
    """Old files give the shape as an option, and there [0] stands for that of a scalar."""
    if sizes is not None and sizes.ndim in (1, None) and sizes.dtype.kind == "i":
        return manipulation.reshape(x, sizes)
    return manipulation.reshape(x, () if new_shape == (0,) else new_shape)


@converts("SQUEEZE", levels=True)
def squeeze(x: Tensor, *, site: Site, squeeze_dims: tuple[int, ...] = ()) -> Sequence[Tensor]:
    return site.tensorflow("Squeeze", x, squeeze_dims=squeeze_dims)


def _joined(site: Site, parts: Sequence[Tensor]) -> list[Tensor]:
    """The parts at the scale of the output. Only uint8 ones may have another."""
    (result,) = site.operator.outputs
    return [
        site.stored(site.real(x))
        if result.affine and tensor and not tensor.has_scaling_of(result)
        else x
        for x, tensor in zip(parts, site.operator.inputs, strict=False)
    ]


@converts("CONCATENATION", levels=True)
def concatenation(
    *parts: Tensor, site: Site, axis: int = 0, fused_activation_function: str = "NONE"
) -> Tensor:
    require(fused_activation_function == "NONE", "a fused activation")
    if all(x.ndim == 0 for x in parts):
        return manipulation.stack(_joined(site, parts))
    return manipulation.concat(_joined(site, parts), axis=axis)


@converts("PACK", ignoring=["values_count"], levels=True)
def pack(*parts: Tensor, site: Site, axis: int = 0) -> Tensor:
    return manipulation.stack(_joined(site, parts), axis=axis)


@converts("UNPACK", levels=True)
def unpack(x: Tensor, *, site: Site, num: int = 0, axis: int = 0) -> Sequence[Tensor]:
    require(num == len(site.targets), "another number of parts than of outputs")
    return site.tensorflow("Unpack", x, num=num, axis=axis)


@converts("SPLIT", "SPLIT_V", levels=True)
def split(*inputs: Tensor, site: Site, num_splits: int = 0) -> Sequence[Tensor]:
    require(num_splits == len(site.targets), "another number of parts than of outputs")
    op = "Split" if site.operator.op == "SPLIT" else "SplitV"
    return site.tensorflow(op, *inputs, num_split=num_splits)


@converts("STRIDED_SLICE", levels=True)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    site: Site,
    offset: bool = False,
    **masks: int,
) -> Sequence[Tensor]:
    """With `offset`, the end is counted from the start."""
    require(not (offset and masks.get("begin_mask")), "an offset from a start that is masked")
    return site.tensorflow(
        "StridedSlice", x, begin, begin + end if offset else end, strides, **masks
    )


def _padded(site: Site, x: Tensor, widths: Tensor, value: Tensor | None) -> Tensor:
    """By default with the level that stands for zero."""
    if value is not None:
        value = manipulation.reshape(value, [])
    elif target := site.targets[0]:
        value = target.zero
    return manipulation.pad(x, widths, value=value)


@converts("PAD", "PADV2", levels=True)
def pad(x: Tensor, widths: Tensor, value: Tensor | None = None, *, site: Site) -> Tensor:
    return _padded(site, x, widths, value)


@converts("MIRROR_PAD", levels=True)
def mirror_pad(x: Tensor, widths: Tensor, *, site: Site, mode: str = "REFLECT") -> Sequence[Tensor]:
    return site.tensorflow("MirrorPad", x, widths, mode=mode)


@converts("SPACE_TO_BATCH_ND", levels=True)
def space_to_batch(x: Tensor, blocks: Tensor, widths: Tensor, *, site: Site) -> Sequence[Tensor]:
    padded = _padded(site, x, manipulation.pad(widths, [(1, 1), (0, 0)]), None)
    return site.tensorflow("SpaceToBatchND", padded, blocks, creation.zeros_like(widths))


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", levels=True)
def between_space_and_depth(x: Tensor, *, site: Site, block_size: int = 0) -> Sequence[Tensor]:
    require(block_size > 0, "a block size below 1")
    return site.tensorflow(site.operator.op.title().replace("_", ""), x, block_size=block_size)


@converts("REVERSE_SEQUENCE", levels=True)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, site: Site, seq_dim: int = 0, batch_dim: int = 0
) -> Sequence[Tensor]:
    return site.tensorflow("ReverseSequence", x, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@converts("GATHER", levels=True)
def gather(
    x: Tensor, indices: Tensor, *, site: Site, axis: int = 0, batch_dims: int = 0
) -> Sequence[Tensor]:
    along = site.graph.constant(axis)
    return site.tensorflow("GatherV2", x, indices, along, batch_dims=batch_dims)


@converts("EMBEDDING_LOOKUP", levels=True)
def embedding_lookup(ids: Tensor, table: Tensor, *, site: Site) -> Tensor:
    """A quantised table may give floats, and may then have a scale for each row."""
    scaling = site.scaling(table)
    if scaling is None or site.dtype().kind != "f":
        return take(table, ids)
    by_row = scaling.scale.ndim == table.ndim
    scale = take(scaling.scale, ids) if by_row else scaling.scale
    return dequantize(hybrid_levels(take(table, ids)), scale)


@converts("HASHTABLE_LOOKUP", levels=True)
def hashtable_lookup(wanted: Tensor, keys: Tensor, rows: Tensor, *, site: Site) -> Sequence[Tensor]:
    """The row of each key among sorted ones, or zeros, and whether it was found."""
    places = maths.minimum(searchsorted(keys, wanted), creation.shape(keys, dtype=INT64)[0] - 1)
    hits = maths.equal(take(keys, places), wanted)
    by_row = manipulation.expand_dims(hits, range(1, rank_of(rows, "a look-up")))
    found = maths.where(by_row, take(rows, places), b"" if rows.dtype == STRING else 0)
    return found, hits.astype(site.dtype(1))


@converts("ONE_HOT", levels=True)
def one_hot(*inputs: Tensor, site: Site, axis: int = 0) -> Sequence[Tensor]:
    indices, *scalars = inputs
    depth, on, off = (manipulation.reshape(x, []) for x in scalars)
    return site.tensorflow("OneHot", indices, depth, on, off, axis=axis)


@converts("SPARSE_TO_DENSE", ignoring=["validate_indices"], levels=True)
def sparse_to_dense(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("SparseToDense", *inputs)


@converts("DYNAMIC_UPDATE_SLICE", levels=True)
def dynamic_update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """x with the update at `starts`, which are moved as far as is needed for it to fit."""
    sizes, extents = (creation.shape(z, dtype=INT64) for z in (x, update))
    before = maths.clip(starts.astype(INT64), 0, sizes - extents)
    widths = manipulation.stack([before, sizes - extents - before], axis=1)
    inside = manipulation.pad(creation.ones_like(update, dtype=bool), widths)
    updated = maths.where(inside, manipulation.pad(update, widths), x)
    return manipulation.reshape(updated, sizes)
