"""Ops that write at positions which are data, and that deal a tensor's rows out and back."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.analysis.constants import constant_value
from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.array.shapes import blank
from headrace.formats.tensorflow.ops.array.slicing import MASKS, strided_slice
from headrace.formats.tensorflow.ops.axes import length_of, sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import broadcast_to, concat, reshape
from headrace.functional.array.searching import boolean_mask
from headrace.functional.array.segments import segment_count
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.scatter import Mode

MODES: dict[str, Mode] = {
    "Update": "assign",
    "Add": "add",
    "Sub": "add",
    "Min": "minimum",
    "Max": "maximum",
}


def scattered(word: str, x: Tensor, indices: Tensor, rows: Tensor, policy: str = "") -> Tensor:
    """`word` is the end of the op's name."""
    require(policy != "IGNORE", "ignoring bad indices")
    mode = "maximum" if word == "Add" and x.dtype.kind == "b" else MODES[word]
    if x.dtype.kind == "b" and mode != "assign":
        return scatter_nd(x.astype("u1"), indices, rows.astype("u1"), mode=mode).astype(bool)
    return scatter_nd(x, indices, -rows if word == "Sub" else rows, mode=mode)


@converts("ScatterNd")
def scatter_new(
    indices: Tensor, rows: Tensor, shape: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    return scattered("Add", blank(shape, dtype=rows.dtype), indices, rows, bad_indices_policy)


@converts("ScatterNdNonAliasingAdd", *(f"TensorScatter{word}" for word in MODES))
def scatter(
    x: Tensor, indices: Tensor, rows: Tensor, *, site: Site, bad_indices_policy: str = ""
) -> Tensor:
    word = next(word for word in MODES if site.node.op.endswith(word))
    return scattered(word, x, indices, rows, bad_indices_policy)


@converts("InplaceUpdate", "InplaceAdd", "InplaceSub")
def change_rows(x: Tensor, indices: Tensor, rows: Tensor, *, site: Site) -> Tensor:
    places = indices.astype(INT64) % maths.maximum(sizes_of(x)[0], 1)
    return scattered(site.node.op.removeprefix("Inplace"), x, places[:, None], rows)


@converts("TensorStridedSliceUpdate", ignoring=MASKS)
def replace_slice(
    x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, part: Tensor, *, site: Site
) -> Tensor:
    """Slices a tensor of positions, to learn where the part goes."""
    sizes = sizes_of(x)
    positions = reshape(creation.arange(reductions.prod(sizes)), sizes)
    masks = {name: value for name, value in site.node.attributes.items() if name in MASKS}
    chosen = checked_call(strided_slice, positions, begin, end, strides, site=site, **masks)
    rows = reshape(broadcast_to(part, sizes_of(chosen)), [-1])
    return reshape(scatter_nd(reshape(x, [-1]), reshape(chosen, [-1, 1]), rows), sizes)


@converts("StridedSliceGrad", ignoring=MASKS)
def strided_slice_gradient(shape: Tensor, *operands: Tensor, site: Site) -> Tensor:
    return checked_call(replace_slice, blank(shape, dtype=operands[-1].dtype), *operands, site=site)


@converts("InvertPermutation")
def invert_permutation(order: Tensor) -> Tensor:
    places = creation.arange(length_of(order)).astype(order.dtype)
    inverse = scatter_nd(creation.full_like(order, -1), order[:, None], places)
    known = constant_value(inverse)
    if known is not None and (known >= 0).all():  # it stays a constant, for a Transpose
        return inverse
    return checked(inverse, inverse >= 0, "this is no permutation:", order)


@converts("DynamicPartition")
def dynamic_partition(x: Tensor, parts: Tensor, *, num_partitions: int) -> Sequence[Tensor]:
    within = (parts >= 0) & (parts < num_partitions)
    parts = checked(parts, within, f"there are only {num_partitions} partitions, unlike in", parts)
    return [boolean_mask(x, maths.equal(parts, part)) for part in range(num_partitions)]


@converts("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*inputs: Tensor) -> Tensor:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = sizes_of(parts[0])[length_of(sizes_of(indices[0])) :]
    places = [reshape(one, [-1]) for one in indices]
    rows = [reshape(x, concat([sizes_of(at), row])) for at, x in zip(places, parts, strict=True)]
    every = concat(places)
    base = blank(concat([segment_count(every)[None], row]), dtype=parts[0].dtype)
    return scatter_nd(base, every[:, None], concat(rows))
