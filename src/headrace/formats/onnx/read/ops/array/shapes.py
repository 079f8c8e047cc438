"""Ops that read shapes, and that rearrange or repeat elements."""

from __future__ import annotations

import numpy as np

from headrace.formats.common.registry import chosen
from headrace.formats.onnx.read.ops.operands import (
    Ints,
    axis_mask,
    count_of,
    distinct,
    integers,
    shape,
    shaped,
    without,
)
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.values import Value
from headrace.functional.array import manipulation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    broadcast_to,
    ensure_shape,
    expand_dims,
    permute_dims,
)
from headrace.functional.array.reordering import broadcast_shapes
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.sizes import Dim, exact_quotient, lower_bound, product
from headrace.ops.operands import rank_of


@converts("Identity", any_value=True)
def identity(x: Value) -> Value:
    return x


@converts("Shape")
def sizes_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return shape(x) if start == 0 and end is None else shape(x)[start:end]


@converts("Size")
def size(x: Tensor) -> Tensor:
    return reductions.prod(shape(x))


@converts("Reshape")
def reshape(x: Tensor, target: Tensor, *, allowzero: int = 0) -> Tensor:
    """A 0 copies the input's size.

    A product of the input's own sizes is taken as it is. It is 0 only where the input is empty,
    and testing it would hide from the plan which sizes are equal.
    """
    literal = [_is_literal(size, axis, x) for axis, size in enumerate(target.type.contents or ())]
    if allowzero or target.type.static_count == 0 or (literal and all(literal)):
        return manipulation.reshape(x, target)
    count = shape(target)[0]
    own = manipulation.concat([shape(x), broadcast_to(integers(x, 0), [count])])[:count]
    stated = maths.where(np.array(literal), 1, target) if literal else target
    return manipulation.reshape(x, maths.where(maths.equal(stated, 0), own, target))


def _is_literal(size: Dim | None, axis: int, x: Tensor) -> bool:
    """Whether a size of Reshape's target is known not to copy one of an x that has elements."""
    dims = x.type.dims
    if size is None or size == 0:
        return False
    if isinstance(size, int) or lower_bound(size) > 0:
        return True
    if dims is None:
        return False
    runs = (product(dims[i:j]) for j in range(len(dims) + 1) for i in range(j))
    return axis >= len(dims) or size in runs or exact_quotient(product(dims), size) is not None


@converts("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    sizes = shape(x)
    return shaped(x, reductions.prod(sizes[:axis]), reductions.prod(sizes[axis:]))


@converts("Squeeze")
def squeeze(
    x: Tensor, given: Tensor | None = None, *, site: Site, axes: Ints | None = None
) -> Tensor:
    """Empty axes mean all of size 1, as in ONNX Runtime."""
    if given is None or given.shape == (0,) or (axes := site.integers(given)) is not None:
        return manipulation.squeeze(x, distinct(axes, x) if axes else None)
    rank, count = rank_of(x, "axes that are no constants"), count_of(given, "axes")
    mask = axis_mask(given, rank)
    fits = ~mask | maths.equal(shape(x), 1)
    x = checked(x, fits, "the axes to drop must have size 1:", given, shape(x))
    return manipulation.reshape(x, without(shape(x), mask, rank - count))


@converts("Unsqueeze")
def unsqueeze(
    x: Tensor, given: Tensor | None = None, *, site: Site, axes: Ints | None = None
) -> Tensor:
    if given is None or (axes := site.integers(given)) is not None:
        return expand_dims(x, axes or ())
    rank = rank_of(x, "axes that are no constants") + count_of(given, "axes")
    old = ~axis_mask(given, rank)
    places = reductions.sum((np.tri(rank, dtype=bool) & old).astype(INT64), 1)
    return manipulation.reshape(
        x, take(manipulation.concat([[1], shape(x)]), maths.where(old, places, 0))
    )


@converts("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.T if perm is None else permute_dims(x, perm)


@converts("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return manipulation.concat(parts, axis=axis)


@converts("Expand")
def expand(x: Tensor, target: Tensor) -> Tensor:
    """Both broadcast, so a size of 1 in the target keeps the input's."""
    return broadcast_to(x, broadcast_shapes(shape(x), target))


@converts("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return manipulation.tile(x, repeats)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = shape(ensure_shape(x, [None] * 4))
    block, depth = [blocksize] * 2, channels // blocksize**2
    parts: list[Tensor | int]
    if chosen({"DCR": True, "CRD": False}, mode, "mode"):
        parts, order = [*block, depth], (0, 3, 4, 1, 5, 2)
    else:
        parts, order = [depth, *block], (0, 1, 4, 2, 5, 3)
    spread = permute_dims(shaped(x, batch, *parts, height, width), order)
    return shaped(spread, batch, depth, height * blocksize, width * blocksize)


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = shape(ensure_shape(x, [None] * 4))
    rows, columns = height // blocksize, width // blocksize
    blocks = shaped(x, batch, channels, rows, blocksize, columns, blocksize)
    order = chosen({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    stacked = permute_dims(blocks, order)
    return shaped(stacked, batch, channels * blocksize**2, rows, columns)
