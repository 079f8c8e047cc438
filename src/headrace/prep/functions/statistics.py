"""Analyzers of numbers. Each reduces all axes, or only the rows without `reduce_instance_dims`.

With `key=`, the result is the distinct keys, and a statistic for each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from headrace.errors import GraphError, ShapeError
from headrace.functional.array import creation
from headrace.functional.array.manipulation import ensure_shape, stack
from headrace.functional.ragged import Ragged, Sparse
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOATS, INT64, REALS, DType, kind_of
from headrace.ops.operands import is_tensor
from headrace.prep.functions.structures import (
    KEYS,
    Feature,
    as_matrix,
    as_type,
    beside,
    flat,
    float_dtype,
    require_count,
    scope,
    values_of,
    with_values,
)
from headrace.prep.summaries.analyzer import Analyzer
from headrace.prep.summaries.keyed import Counts, MomentsPerKey, RangePerKey, SumPerKey
from headrace.prep.summaries.moments import Components, Covariance, Moments, Range, Sum

NUMERIC = "b" + REALS
# Each statistic, over all rows and for each key.
SUM, RANGE, MOMENTS = (Sum(), SumPerKey()), (Range(), RangePerKey()), (Moments(), MomentsPerKey())


def size(
    x: Feature, reduce_instance_dims: bool = True, name: str | None = None, *, key: Any = None
) -> Any:
    """Counts the elements in the whole dataset, including missing ones, as int64."""
    with scope(x, "size", name) as named:
        ones = with_values(x, creation.ones_like(values_of(x), dtype=INT64))  # type: ignore[type-var]
        return _statistic(SUM, 0, ones, reduce_instance_dims, key, INT64, named)


def sum(
    x: Feature, reduce_instance_dims: bool = True, name: str | None = None, *, key: Any = None
) -> Any:
    """Sums x over the whole dataset. Integers widen to 64 bits, and a NaN makes the sum NaN."""
    dtype = values_of(x, NUMERIC).dtype
    with scope(x, "sum", name) as named:
        kept = dtype if kind_of(dtype) in FLOATS else None
        return _statistic(SUM, 0, x, reduce_instance_dims, key, kept, named)


def min(
    x: Feature, reduce_instance_dims: bool = True, name: str | None = None, *, key: Any = None
) -> Any:
    """Computes the minimum of x over the whole dataset, skipping missing values.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        reduce_instance_dims: Whether to reduce over all dimensions. If false, only the rows are
            reduced.
        name: A name for the result's node.
        key: A feature of strings or integers. The statistic is then computed for each key.

    Returns:
        The minimum, in the dtype of x. With `key`, a pair of the distinct keys and their minima.

    Example:
        >>> def features(row):
        ...     return {"y": row["x"] - hr.prep.min(row["x"])}
        >>> hr.prep.analyze(features, {"x": [3, 5, None]}).run({"x": 10}, "y")
        array([7])
    """
    with scope(values_of(x, REALS), "min", name) as named:
        return _statistic(RANGE, 0, x, reduce_instance_dims, key, None, named)


def max(
    x: Feature, reduce_instance_dims: bool = True, name: str | None = None, *, key: Any = None
) -> Any:
    """Computes the maximum of x over the whole dataset, skipping missing values.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        reduce_instance_dims: Whether to reduce over all dimensions. If false, only the rows are
            reduced.
        name: A name for the result's node.
        key: A feature of strings or integers. The statistic is then computed for each key.

    Returns:
        The maximum, in the dtype of x. With `key`, a pair of the distinct keys and their maxima.

    Example:
        >>> def features(row):
        ...     return {"y": row["x"] / hr.prep.max(row["x"])}
        >>> hr.prep.analyze(features, {"x": [2.0, 8.0]}).run({"x": 4.0}, "y").tolist()
        [0.5]
    """
    with scope(values_of(x, REALS), "max", name) as named:
        return _statistic(RANGE, 1, x, reduce_instance_dims, key, None, named)


def mean(
    x: Feature,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
    *,
    key: Any = None,
) -> Any:
    """Computes the mean of the finite values of x over the whole dataset.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        reduce_instance_dims: Whether to reduce over all dimensions. If false, only the rows are
            reduced.
        name: A name for the result's node.
        output_dtype: The float dtype of the result. It defaults to x's, or float32 for integers.
        key: A feature of strings or integers. The statistic is then computed for each key.

    Returns:
        The mean. With `key`, a pair of the distinct keys and their means.

    Example:
        >>> def features(row):
        ...     means = hr.Table(*hr.prep.mean(row["fare"], key=row["city"]))
        ...     return {"usual": means.lookup(row["city"], 0)}
        >>> data = {"city": ["Oslo", "Oslo", "Rome"], "fare": [10, 20, 7]}
        >>> hr.prep.analyze(features, data).run({"city": "Oslo"}, "usual").tolist()
        [15.0]
    """
    dtype = float_dtype(values_of(x, NUMERIC), output_dtype)
    with scope(x, "mean", name) as named:
        return _statistic(MOMENTS, 0, x, reduce_instance_dims, key, dtype, named)


def var(
    x: Feature,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
    *,
    key: Any = None,
) -> Any:
    """Computes the variance of the finite values of x over the whole dataset, dividing by n.

    Args:
        x: A dense, ragged or sparse feature of numbers.
        reduce_instance_dims: Whether to reduce over all dimensions. If false, only the rows are
            reduced.
        name: A name for the result's node.
        output_dtype: The float dtype of the result. It defaults to x's, or float32 for integers.
        key: A feature of strings or integers. The statistic is then computed for each key.

    Returns:
        The variance. With `key`, a pair of the distinct keys and their variances.

    Example:
        >>> hr.prep.analyze(lambda row: {"v": hr.prep.var(row["x"])}, {"x": [1, 5]}).run({})
        {'v': array(4., dtype=float32)}
    """
    dtype = float_dtype(values_of(x, NUMERIC), output_dtype)
    with scope(x, "var", name) as named:
        return _statistic(MOMENTS, 1, x, reduce_instance_dims, key, dtype, named)


def count_per_key(key: Feature, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Returns the distinct strings or integers, sorted as text, and the count of each."""
    with scope(key, "count_per_key", name) as named:
        keys, counts = Counts()(flat(values_of(key, KEYS)))
        return keys, named(counts)


def covariance(x: Feature, dtype: DTypeLike = FLOAT32, name: str | None = None) -> Tensor:
    """Computes the `[d, d]` covariance matrix of the columns of x over the whole dataset.

    It divides by n, and skips rows that have a missing value.
    """
    with scope(x, "covariance", name) as named:
        return named(as_type(Covariance()(_dense_matrix(x)), float_dtype(values_of(x), dtype)))


def pca(
    x: Feature, output_dim: int | None = None, dtype: DTypeLike = FLOAT32, name: str | None = None
) -> Tensor:
    """Computes the principal axes as a `[d, output_dim]` matrix, so that `x @ axes` projects x."""
    with scope(x, "pca", name) as named:
        matrix = _dense_matrix(x)
        width = (matrix.shape or [None])[-1]
        if output_dim is not None and require_count(output_dim, "output_dim") > (width or 1 << 62):
            raise GraphError(f"output_dim is {output_dim}, but there are only {width} columns.")
        axes = Components()(matrix)[:, :output_dim]
        return named(as_type(axes, float_dtype(matrix, dtype)))


def for_values(
    analyzers: tuple[Analyzer, Analyzer], x: Feature, key: Feature | None, elementwise: bool
) -> tuple[Tensor | None, list[Tensor]]:
    """The distinct keys if any, and statistics that broadcast with x's values.

    Those of an unseen key are 0.
    """
    if elementwise and not is_tensor(x):
        _require_no_key(key)
        x = as_matrix(x)
        key, x, elementwise = x.indices[:, 1], x.values, False
    if key is None:
        return None, _results(analyzers[0], values_of(x), elementwise)
    keys = flat(values_of(key, KEYS)) if elementwise else beside(x, key, KEYS)
    known, *results = _results(analyzers[1], values_of(x), elementwise, flat(keys))
    return known, [Table(known, result).lookup(keys, 0) for result in results]


def _statistic(
    analyzers: tuple[Analyzer, Analyzer],
    index: int,
    x: Feature,
    reduce_all: bool,
    key: Feature | None,
    dtype: DType | None,
    named: Callable[[Tensor], Tensor],
) -> Any:
    def finished(result: Tensor) -> Tensor:
        return named(as_type(result, dtype or result.dtype))

    if not reduce_all and not is_tensor(x):
        _require_no_key(key)
        return finished(_by_column(analyzers[1], index, as_matrix(x)))
    if key is None:
        return finished(_results(analyzers[0], values_of(x), not reduce_all)[index])
    keys = beside(x, key, KEYS) if reduce_all else values_of(key, KEYS)
    known, *results = _results(analyzers[1], values_of(x), not reduce_all, flat(keys))
    return known, finished(results[index])


def _results(analyzer: Analyzer, values: Tensor, elementwise: bool, *keys: Tensor) -> list[Tensor]:
    results = analyzer(*keys, values if elementwise else flat(values))
    return list(results) if isinstance(results, tuple) else [results]


def _by_column(analyzer: Analyzer, index: int, x: Sparse) -> Tensor:
    """A column without values gets 0, or NaN for the extremes of floats."""
    columns, *results = analyzer(x.indices[:, 1], x.values)
    _, width = Range()(stack([x.dense_shape[1]]))
    is_nan = isinstance(analyzer, RangePerKey) and kind_of(x.values.dtype) in FLOATS
    return Table(columns, results[index]).lookup(
        creation.arange(width), float("nan") if is_nan else 0
    )


def _require_no_key(key: Feature | None) -> None:
    if key is not None:
        raise GraphError(
            "A ragged or sparse feature has statistics for each key or for each element, but not "
            "both. Make it dense with to_dense."
        )


def _dense_matrix(x: Feature) -> Tensor:
    values = values_of(x, NUMERIC)
    if isinstance(x, Ragged) or (x is values and values.ndim not in (2, None)):
        raise ShapeError(
            f"'{values.name}' must be a matrix with a column for each variable. "
            "Join columns with hr.stack(columns, axis=1)."
        )
    return ensure_shape(x.to_dense(), [None, None]) if isinstance(x, Sparse) else values
