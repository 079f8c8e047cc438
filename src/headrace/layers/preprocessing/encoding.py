"""Layers that encode categories as vectors, and the output modes that other layers share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import reshape, size_operand
from headrace.functional.array.searching import searchsorted
from headrace.functional.array.segments import reduce_segments
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from headrace.ir.names import quoted
from headrace.layers.axes import counting, rank, size, sizes
from headrace.layers.core import channels
from headrace.layers.registry import layer
from headrace.layers.site import Site

MODES = ("int", "one_hot", "multi_hot", "count")
SPARSE = ["sparse"]  # a sparse result has the values of the dense one

_OLDER_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def mode_among(given: str, modes: Collection[str]) -> str:
    if (mode := _OLDER_MODES.get(given, given)) not in modes:
        raise GraphError(f"output_mode must be one of {quoted(modes)}, not {given!r}.")
    return mode


def without_unit_axis(x: Tensor) -> Tensor:
    """A column as a vector."""
    return x[..., 0] if rank(x) > 1 and channels(x) == 1 else x


def _with_kept_axis(site: Site, ids: Tensor, mode: str) -> Tensor:
    """Ids for `encoded`. From Keras 3.0 to 3.3, a column's one-hot vectors keep its unit axis."""
    is_column = mode == "one_hot" and rank(ids) > 1 and channels(ids) == 1
    keeps = is_column and site.dialect.keras3 and not site.dialect.since(3, 4)
    return ids[..., None] if keeps else ids


def encoded(
    ids: Tensor, mode: str, depth: int, dtype: DTypeLike | None, weights: Tensor | None = None
) -> Tensor:
    """Integer ids in an output mode. One outside the range of `depth` is in no vector.

    The dtype is by default int64 for "int", and otherwise float32.
    """
    if mode == "int":
        return ids.astype(dtype or INT64)
    if mode == "one_hot":
        return nn.one_hot(without_unit_axis(ids), depth).astype(dtype or FLOAT32)
    if rank(ids) > 2:  # Keras 3 then counts along the axis after the batch
        hot = nn.one_hot(ids, depth)
        counts = reductions.sum(hot if weights is None else hot * weights[..., None], 1)
    elif rank(ids) == 2:
        height = size(ids, 0)
        counts = counts_by_row(ids, counting(ids, height)[:, None], height, depth, weights)
    else:
        counts = counts_by_row(ids, 0, 1, depth, weights)[0]
    return (counts > 0 if mode == "multi_hot" else counts).astype(dtype or FLOAT32)


def counts_by_row(
    ids: Tensor, rows: Tensor | int, height: int | Tensor, depth: int, weights: Tensor | None = None
) -> Tensor:
    """How often each id below `depth` occurs in each row, or the sum of its weights."""
    inside = (ids >= 0) & (ids < depth)
    terms = inside.astype(FLOAT32) if weights is None else maths.where(inside, weights, 0)
    cells = maths.where(inside, ids, 0).astype(INT64) + rows * depth
    count = size_operand(ids.graph, height * depth).astype(INT64)
    totals = reduce_segments("sum", reshape(terms, [-1]), reshape(cells, [-1]), count, 0)
    return reshape(totals, [height, depth])


@layer("CategoryEncoding", casts=False, ignoring=SPARSE)
def category_encoding(
    site: Site,
    ids: Tensor,
    num_tokens: int,
    *,
    output_mode: str = "multi_hot",
    count_weights: Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Encodes integer ids below `num_tokens` as "one_hot", "multi_hot" or "count" vectors."""
    mode, ids = mode_among(output_mode, MODES[1:]), ids.astype(INT64)
    if num_tokens < 1:
        raise GraphError(f"num_tokens must be positive, not {num_tokens}.")
    if count_weights is not None and mode != "count":
        raise GraphError(f"count_weights needs the output_mode 'count', not '{mode}'.")
    if not site.dialect.keras3:
        ids = checked(
            ids, (ids >= 0) & (ids < num_tokens), f"an id is not below {num_tokens}:", ids
        )
    weights = None if count_weights is None else site.floats(count_weights)
    return encoded(_with_kept_axis(site, ids, mode), mode, num_tokens, dtype, weights)


@layer("Discretization", casts=False, ignoring=["num_bins", "epsilon", *SPARSE])
def discretization(
    site: Site,
    x: Tensor,
    bin_boundaries: Sequence[float],
    *,
    output_mode: str = "int",
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Maps each number to the index of its bin.

    The boundaries are float32, and a number equal to a boundary goes into the upper bin.
    """
    mode = mode_among(output_mode, MODES)
    if mode == "int" and dtype is None:
        dtype = INT32
    x = x if x.dtype == FLOAT64 and not site.dialect.keras3 else site.floats(x)
    bins = _with_kept_axis(site, bins_of(x, bin_boundaries), mode)
    return encoded(bins, mode, len(bin_boundaries) + 1, dtype)


def bins_of(x: Tensor, boundaries: Sequence[float]) -> Tensor:
    """How many of the boundaries each float has reached, as int64."""
    edges = np.asarray(boundaries, FLOAT32)
    if edges.ndim != 1 or not (edges[1:] >= edges[:-1]).all():
        raise GraphError(f"The boundaries must be numbers in rising order, not {boundaries}.")
    bins = searchsorted(edges.astype(x.dtype), reshape(x, [-1]), side="right")
    return reshape(bins.astype(INT64), sizes(x))
