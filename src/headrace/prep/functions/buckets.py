"""Quantiles, histograms, and the mappers that put values into buckets."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import reshape, stack
from headrace.functional.array.searching import boolean_mask, searchsorted
from headrace.functional.ragged import length_of
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, REALS, kind_of
from headrace.ops.operands import Operand, is_tensor
from headrace.prep.functions.statistics import NUMERIC, count_per_key
from headrace.prep.functions.structures import (
    KEYS,
    F,
    Feature,
    as_matrix,
    as_type,
    beside,
    flat,
    require_count,
    scope,
    values_of,
    with_values,
)
from headrace.prep.summaries.keyed import Counts
from headrace.prep.summaries.moments import Range
from headrace.prep.summaries.sketch import Quantiles


def quantiles(
    x: Feature,
    num_buckets: int,
    epsilon: float | None = None,
    weights: Feature | None = None,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    *,
    key: Feature | None = None,
) -> Any:
    """Computes the boundaries that divide the whole dataset into equally full buckets.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        num_buckets: The number of buckets, n.
        epsilon: The allowed error in rank, as a fraction of the count. It defaults to `min(1 /
            num_buckets, 0.01)`. Quantiles are exact for up to 16,384 values.
        weights: A feature with a weight for each row or value.
        reduce_instance_dims: Whether to reduce over all dimensions. If false, only the rows are
            reduced.
        name: A name for the result's node.
        key: A feature of strings or integers. The statistic is then computed for each key.

    Returns:
        Values of x, as float32 `[1, n - 1]`, or as `[d, n - 1]` if d columns are kept apart. With
        `key`, a pair of the distinct keys and their boundaries.

    Example:
        >>> def features(row):
        ...     return {"quartiles": hr.prep.quantiles(row["x"], 4)}
        >>> hr.prep.analyze(features, {"x": range(100)}).run({}, "quartiles").tolist()
        [[25.0, 50.0, 75.0]]
    """
    with scope(x, "quantiles", name) as named:
        analyzer = _quantiles(num_buckets, epsilon)
        if not reduce_instance_dims and not is_tensor(x):
            raise GraphError(
                "For a ragged or sparse feature's columns, give their numbers as key=."
            )
        inputs = _weighted(x, weights, not reduce_instance_dims)
        if key is None:
            return named(analyzer(*inputs).astype(FLOAT32))
        keys = beside(x, key, KEYS) if reduce_instance_dims else values_of(key, KEYS)
        known, boundaries = analyzer(*inputs, key=flat(keys))
        return known, named(boundaries.astype(FLOAT32))


def bucketize(
    x: F,
    num_buckets: int,
    epsilon: float | None = None,
    weights: Feature | None = None,
    elementwise: bool = False,
    name: str | None = None,
) -> F:
    """Assigns each value to one of several buckets that are equally full over the whole dataset.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        num_buckets: The number of buckets.
        epsilon: The allowed error in rank, as a fraction of the count. It defaults to `min(1 /
            num_buckets, 0.01)`. Quantiles are exact for up to 16,384 values.
        weights: A feature with a weight for each row or value.
        elementwise: Whether each position within a row gets its own statistics.
        name: A name for the result's node.

    Returns:
        The index of each value's bucket, as int64. A missing value goes in the last bucket.

    Example:
        >>> def features(row):
        ...     return {"quartile": hr.prep.bucketize(row["x"], 4)}
        >>> hr.prep.analyze(features, {"x": range(100)}).run({"x": [3, 50, 999]}, "quartile")
        array([0, 2, 3])
    """
    with scope(x, "bucketize", name) as named:
        analyzer, values = _quantiles(num_buckets, epsilon), _as_floats(values_of(x, REALS))
        if elementwise and not is_tensor(x):
            columns = as_matrix(x).indices[:, 1]
            return with_values(x, named(_buckets_per_key(analyzer, x, columns, weights)))
        boundaries = as_type(analyzer(*_weighted(x, weights, elementwise)), values.dtype)
        if not elementwise:
            return with_values(x, named(_buckets(values, boundaries[0])))
        columns = reshape(values, stack([length_of(values), length_of(boundaries)])).T
        buckets = searchsorted(boundaries, columns, side="right").T
        return with_values(x, named(reshape(buckets, creation.shape(values, dtype=INT64))))


def bucketize_per_key(
    x: F,
    key: Feature,
    num_buckets: int,
    epsilon: float | None = None,
    weights: Feature | None = None,
    name: str | None = None,
) -> F:
    """Applies `bucketize` separately for each key. An unseen key gives -1."""
    with scope(x, "bucketize", name) as named:
        analyzer = _quantiles(num_buckets, epsilon)
        return with_values(x, named(_buckets_per_key(analyzer, x, beside(x, key, KEYS), weights)))


def apply_buckets(x: F, bucket_boundaries: Operand, name: str | None = None) -> F:
    """Returns each value's bucket index for ascending boundaries. NaN goes in the last bucket."""
    with scope(x, "apply_buckets", name) as named:
        return with_values(x, named(_buckets(*_comparable(x, bucket_boundaries))))


def apply_buckets_with_interpolation(
    x: F, bucket_boundaries: Operand, name: str | None = None
) -> F:
    """Maps x to the range 0 to 1 by linear interpolation between bucket boundaries.

    The boundaries map to evenly spaced values. NaN gives 0.5.
    """
    with scope(x, "interpolate", name) as named:
        values, boundaries = _comparable(x, bucket_boundaries)
        boundaries = boolean_mask(boundaries, maths.isfinite(boundaries))
        above, last = _buckets(values, boundaries), length_of(boundaries) - 1
        below = maths.maximum(above - 1, 0)
        wide = as_type(boundaries, FLOAT64)
        low, high = take(wide, below), take(wide, maths.minimum(above, last))
        part = maths.where(low < high, (as_type(values, FLOAT64) - low) / (high - low), 0)
        steps = (below.astype(FLOAT64) + part) / last.astype(FLOAT64)
        share = maths.where(last > 0, steps, above.astype(FLOAT64))
        dtype = FLOAT64 if values_of(x).dtype == FLOAT64 else FLOAT32
        return with_values(x, named(as_type(maths.where(maths.isnan(values), 0.5, share), dtype)))


def histogram(
    x: Feature,
    boundaries: Operand | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Counts the values of the whole dataset in bins, and returns the counts and the boundaries.

    The counts are int64, and k boundaries have the shape `[1, k]`. The outer bins include the
    values beyond them, and missing values are skipped. If `boundaries` is an integer, that many are
    spaced evenly from the minimum to the maximum. The default is 0, 0.1, ..., 1. With
    `categorical`, the results are the counts and the distinct values.
    """
    with scope(x, "histogram", name) as named:
        if categorical:
            keys, counts = count_per_key(x)
            return named(counts), keys
        values = flat(values_of(x, REALS))
        if isinstance(boundaries, int | np.integer):
            steps = np.linspace(0, 1, require_count(boundaries, "boundaries", 2))
            low, high = (as_type(extreme, FLOAT64) for extreme in Range(finite=True)(values))
            boundaries = as_type(low + (high - low) * steps, _as_floats(values).dtype)
        values, edges = _comparable(
            values, np.arange(11) / 10 if boundaries is None else boundaries
        )
        if edges.type.static_count in (0, 1):
            raise GraphError("A histogram needs at least two boundaries.")
        bins = maths.where(maths.isnan(values), -1, _buckets(values, edges[1:-1]))
        counts = Table(*Counts()(bins)).lookup(creation.arange(length_of(edges) - 1), 0)
        return named(counts), edges[None].astype(FLOAT32)


def _quantiles(num_buckets: int, epsilon: float | None) -> Quantiles:
    count = require_count(num_buckets, "num_buckets")
    if epsilon is not None and not 0 < epsilon < 1:
        raise GraphError(f"epsilon is a share of the rows, between 0 and 1, not {epsilon!r}.")
    return Quantiles(min(1 / count, 0.01) if epsilon is None else epsilon, count)


def _weighted(x: Feature, weights: Feature | None, elementwise: bool) -> list[Tensor]:
    inputs = [values_of(x, REALS), *([] if weights is None else [beside(x, weights, NUMERIC)])]
    return inputs if elementwise else list(map(flat, inputs))


def _buckets_per_key(
    analyzer: Quantiles, x: Feature, keys: Tensor, weights: Feature | None
) -> Tensor:
    values = _as_floats(values_of(x, REALS))
    known, boundaries = analyzer(*_weighted(x, weights, False), key=flat(keys))
    places = Table.of_positions(known).lookup(keys, -1)
    own = take(as_type(boundaries[:, 0], values.dtype), places)
    higher = reductions.sum((values[..., None] < own).astype(INT64), -1)
    return maths.where(places < 0, -1, analyzer.buckets - 1 - higher)


def _buckets(values: Tensor, boundaries: Tensor) -> Tensor:
    return searchsorted(boundaries, values, side="right")


def _as_floats(values: Tensor) -> Tensor:
    """A missing integer becomes NaN."""
    return values if kind_of(values.dtype) in FLOATS else values.astype(FLOAT64)


def _comparable(x: Feature, boundaries: Operand) -> tuple[Tensor, Tensor]:
    """The values and a vector of boundaries, in one dtype.

    Boundaries from `quantiles` were rounded, so the values are too: one on a boundary goes up.
    """
    values = _as_floats(values_of(x, REALS))
    if is_tensor(boundaries):
        if boundaries.ndim == 2 and (boundaries.shape or (1,))[0] not in (1, None):
            raise GraphError(f"The boundaries must be one row, not {boundaries.type}.")
        edges = flat(_as_floats(values_of(boundaries, REALS)))
        dtype = min(values.dtype, edges.dtype, key=lambda dtype: dtype.itemsize)
        return as_type(values, dtype), as_type(edges, dtype)
    listed = np.asarray(boundaries, FLOAT64)
    if listed.shape[:-1] not in ((), (1,)) or not (np.diff(listed.ravel()) >= 0).all():
        raise GraphError(f"The boundaries must be one row of ascending numbers, not {listed}.")
    return values, values.graph.constant(listed.ravel(), values.dtype)
