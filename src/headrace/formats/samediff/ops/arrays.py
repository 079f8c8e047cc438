"""Shapes, and the ops that make, cut, join and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.ops.arithmetic import alike
from headrace.formats.samediff.registry import Flags, Floats, Ints, converts, filled
from headrace.formats.tensorflow.ops.array import shapes, slicing
from headrace.functional import nn
from headrace.functional.array import creation, manipulation
from headrace.functional.array.indexing import gather_nd, scatter_nd
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, DType
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Operand, apply, rank_of

_ROWS_FIRST, _COLUMNS_FIRST = -ord("c"), -ord("f")


@converts("cast")
def cast(x: Tensor, *, ints: Ints) -> Tensor:
    """Every result is given its declared dtype."""
    return x


@converts("assign")
def assign(old: Tensor, new: Tensor) -> Tensor:
    """Nothing is changed in place."""
    return manipulation.broadcast_to(new, creation.shape(old))


@converts("shape_of")
def shape(x: Tensor, *, ints: Ints) -> Tensor:
    return creation.shape(x, dtype=INT64)


@converts("size")
def size(x: Tensor) -> Tensor:
    return shapes.size(x, out_type=INT64)


@converts("size_at")
def size_at(x: Tensor, *, ints: Ints) -> Tensor:
    (axis,) = ints
    return creation.shape(x, dtype=INT64)[axis]


@converts("rank")
def rank(x: Tensor) -> Tensor:
    return shapes.rank(x)


@converts("zeroslike", "zeros_like", "zeros_as")
def zeros_like(x: Tensor) -> Tensor:
    return creation.zeros_like(x)


@converts("onesas", "ones_as")
def ones_like(x: Tensor) -> Tensor:
    return creation.ones_like(x)


@converts("fill")
def fill(sizes: Tensor, value: Tensor | None = None, *, ints: Ints, floats: Floats) -> Tensor:
    if value is None:
        value = sizes.graph.constant((*floats, *ints)[0], "float64" if floats else INT64)
    return shapes.fill(sizes, manipulation.reshape(value, []))


@converts("range")
def arange(*bounds: Tensor, site: Site, ints: Ints, floats: Floats) -> Tensor:
    stored = (site.graph.constant(n, "float64" if floats else INT64) for n in floats or ints)
    return creation.arange(*alike(*(bounds or stored)))


@converts("reshape")
def reshape(x: Tensor, sizes: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    order = ints[0] if ints[:1] in ((_ROWS_FIRST,), (_COLUMNS_FIRST,)) else None
    if sizes is None:
        sizes = site.graph.constant(ints[1:] if order else ints, INT64)
    return (
        manipulation.reshape(x.T, sizes[::-1]).T
        if order == _COLUMNS_FIRST
        else manipulation.reshape(x, sizes)
    )


@converts("permute", "transpose")
def permute(x: Tensor, order: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    axes = ints if order is None else site.integers(order)
    return manipulation.permute_dims(x, axes) if axes else x.T


@converts("expand_dims")
def expand_dims(x: Tensor, axis: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    return manipulation.expand_dims(x, ints[0] if axis is None else site.integer(axis))


@converts("squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    return manipulation.squeeze(x, (ints if axes is None else site.integers(axes)) or None)


@converts("tile")
def tile(x: Tensor, repeats: Tensor | None = None, *, ints: Ints) -> Tensor:
    return manipulation.tile(x, ints if repeats is None else repeats)


@converts("concat")
def concat(*parts: Tensor, site: Site, ints: Ints, flags: Flags) -> Tensor:
    if filled(flags, False)[0]:
        return manipulation.concat(alike(*parts[:-1]), axis=site.integer(parts[-1]))
    return manipulation.concat(alike(*parts), axis=ints[0])


@converts("stack")
def stack(*parts: Tensor, ints: Ints) -> Tensor:
    return manipulation.stack(alike(*parts), axis=filled(ints, 0)[0])


@converts("unstack")
def unstack(x: Tensor, *, Tout: tuple[DType, ...], ints: Ints) -> Sequence[Tensor]:
    return slicing.unpack(x, num=len(Tout), axis=ints[0])


@converts("split")
def split_equally(*inputs: Tensor, site: Site, ints: Ints) -> Sequence[Tensor]:
    """An axis among the inputs may stand on either side, and the argument wins over it."""
    x, *axis = inputs[::-1] if inputs[1:] and rank_of(inputs[0], "split") == 0 else inputs
    count, along = filled(ints, 1, site.integer(axis[0]) if axis and len(ints) < 2 else 0)
    return manipulation.split(x, count, axis=along)


@converts("reverse", "reverse_v2")
def reverse(x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    along = ints if axes is None else site.integers(axes)
    return manipulation.flip(x, axis=along) if along else x


@converts("reverse_sequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, ints: Ints) -> Tensor:
    steps, batch = ints
    return shapes.reverse_sequence(x, lengths, seq_dim=steps, batch_dim=batch)


@converts("pad")
def pad(
    x: Tensor, widths: Tensor, value: Tensor | None = None, *, ints: Ints, floats: Floats
) -> Tensor:
    modes: dict[int, Literal["reflect", "symmetric"]] = {1: "reflect", 2: "symmetric"}
    if mode := filled(ints, 0)[0]:
        return manipulation.pad(x, widths, mode=modes[mode])
    fill = x.graph.constant(filled(floats, 0.0)[0], "float64") if value is None else value
    return manipulation.pad(x, widths, value=manipulation.reshape(fill, []).astype(x.dtype))


def _vectors(site: Site, given: Sequence[Tensor], stored: Ints, count: int) -> Sequence[Tensor]:
    """So many vectors of integers: the inputs, or else equal parts of the arguments."""
    length = len(stored) // count
    require(given or length * count == len(stored), f"the argument list {list(stored)}")
    parts = (stored[i * length : (i + 1) * length] for i in range(count))
    return given or [site.graph.constant(part, INT64) for part in parts]


@converts("slice")
def sized_slice(x: Tensor, *bounds: Tensor, site: Site, ints: Ints) -> Tensor:
    return slicing.sized_slice(x, *_vectors(site, bounds, ints, 2))


@converts("stridedslice", "strided_slice")
def strided_slice(x: Tensor, *bounds: Tensor, site: Site, ints: Ints) -> Tensor:
    names = ("begin_mask", "ellipsis_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
    masks = dict(zip(names, ints[:5], strict=True))
    begin, end, strides = _vectors(site, bounds, ints[5:], 3)
    return slicing.strided_slice(x, begin, end, strides, site=site, **masks)


@converts("gather")
def gather(
    x: Tensor,
    indices: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    site: Site,
    ints: Ints,
    flags: Flags,
) -> Tensor:
    """The flag asks for the indices to be checked, as they always are."""
    along, *stored = ints or (0,)
    if indices is None:
        indices = site.graph.constant(stored if len(stored) > 1 else stored[0], INT64)
    return apply(Gather(along if axis is None else site.integer(axis)), x, indices.astype(INT64))


@converts("embedding_lookup")
def embedding_lookup(table: Tensor, indices: Tensor, *, ints: Ints) -> Tensor:
    """The argument tells how several tables are partitioned, and only one is read."""
    return apply(Gather(0), table, indices.astype(INT64))


@converts("gather_nd")
def gather_at(x: Tensor, indices: Tensor, *, flags: Flags) -> Tensor:
    return gather_nd(x, indices)


@converts("scatter_nd_update")
def scatter_nd_update(x: Tensor, indices: Tensor, rows: Tensor, *, flags: Flags) -> Tensor:
    return scatter_nd(x, indices, rows.astype(x.dtype))


@converts("onehot")
def one_hot(indices: Tensor, *inputs: Tensor, ints: Ints, floats: Floats) -> Tensor:
    axis, depth = filled(ints, -1, -1)
    values: list[Operand] = [*inputs[1:], *filled(floats, 1.0, 0.0)[len(inputs[1:]) :]]
    on, off = values
    return nn.one_hot(indices, inputs[0] if depth < 0 else depth, on=on, off=off, axis=axis)
